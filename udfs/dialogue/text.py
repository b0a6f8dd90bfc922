"""The steps that normalise a conversation, and make its variants."""

import itertools
import re
import unicodedata
from collections.abc import Iterator

from numpy.random import Generator

from tokenloom import Document

from .names import NAMES, Names, names_in
from .turns import TAG, Turn, parse, tagged

_NUMBERED = re.compile(r"speaker ?(\d+)", re.IGNORECASE)
_NAME_PART = re.compile(r"[^\s'’.-]+")
_NOTE = re.compile(r" ?\[[^\[\]]*\]([,.]?)")
_LETTER = re.compile(r"[^\W\d_]")
# Unicode counts % & # and @ as punctuation, but they stand for spoken words.
_MARKS = {c for c in map(chr, range(2**16)) if unicodedata.category(c)[0] == "P"} - set("%&#@")
_PUNCTUATION = re.compile(
    rf"(?!(?<=\w)['’-]\w|(?<=\d)[.,:]\d)[{re.escape(''.join(sorted(_MARKS)))}]"
)


def normalise(text: str, language: str, rng: Generator) -> Document:
    """Tidies the speakers' tags, as in `[Speaker 1:]`, and joins one speaker's consecutive turns.

    `[PII]` becomes a random first name. Other notes in brackets, and turns without letters, are removed.
    """
    if not TAG.match(text):
        return Document(drop="no_tag")
    names = names_in(language) or NAMES["en"]
    turns = []
    for speaker, speech in parse(text):
        said = re.sub(r"\[PII\]", lambda _: names.first[rng.integers(len(names.first))], speech)
        said = _NOTE.sub(lambda note: note[1] or " ", said)
        if _LETTER.search(said):
            turns.append(Turn(_speaker(speaker, names), " ".join(said.split())))
    joined = [
        Turn(speaker, " ".join(turn.speech for turn in run))
        for speaker, run in itertools.groupby(turns, key=lambda turn: turn.speaker)
    ]
    if not joined:
        return Document(drop="no_letters")
    return Document(tagged(joined), notes=[] if names_in(language) else ["english_names"])


def _speaker(name: str, names: Names) -> str:
    if numbered := _NUMBERED.fullmatch(name):
        return f"{names.anonymous} {int(numbered[1])}"
    return _NAME_PART.sub(lambda part: _capitalised(part[0]), name)


def _capitalised(word: str) -> str:
    if word.isupper():
        return word if len(word) <= 2 else word.capitalize()
    return word[0].upper() + word[1:]


def variants(
    text: str,
    language: str,
    spontaneous: bool,
    is_test: bool,
    rng: Generator,
    of_spontaneous: int = 8,
    of_others: int = 1,
) -> Iterator[Document]:
    """The normalised text as variant 0, then distinct others.

    A variant combines one form of the tags with lower case, no punctuation, both or neither. Test
    conversations get no variants.
    """
    wanted = of_spontaneous if spontaneous else of_others
    yield Document(text, {"variant": 0, "has_tags": True})
    turns = parse(text)
    seen = {text}
    forms = _tags(turns, names_in(language) or NAMES["en"], rng)
    choices = list(itertools.product(forms, (False, True), (False, True)))
    for choice in rng.permutation(len(choices)):
        if is_test or len(seen) > wanted:
            return
        tags, is_lower, is_bare = choices[choice]
        speech = "\n".join(turn.speech for turn in turns)
        speech = speech.lower() if is_lower else speech
        speech = _PUNCTUATION.sub(" ", speech) if is_bare else speech
        made = "\n".join(
            tags[turn.speaker] + " ".join(line.split())
            for turn, line in zip(turns, speech.split("\n"), strict=True)
        )
        if made not in seen:
            yield Document(made, {"variant": len(seen), "has_tags": any(tags.values())})
            seen.add(made)


def _tags(turns: list[Turn], names: Names, rng: Generator) -> list[dict[str, str]]:
    """The ways to open each speaker's turns."""
    speakers = list(dict.fromkeys(turn.speaker for turn in turns))
    anonymous = [s for s in speakers if re.fullmatch(rf"{names.anonymous} \d+", s)]
    renamings: list[dict[str, str]] = [{}]
    if len(anonymous) < len(speakers):
        renamings.append({s: f"{names.anonymous} {n}" for n, s in enumerate(speakers, 1)})
    if anonymous:
        pool = names.first
        if len(speakers) > len(pool) or rng.random() < 0.5:
            pool = [f"{first} {last}" for first in names.first for last in names.last]
        drawn = (pool[n] for n in rng.permutation(len(pool)) if pool[n] not in speakers)
        renamings.append(dict(zip(anonymous, drawn, strict=False)))
    forms = [{s: f"[{renamed.get(s, s)}:] " for s in speakers} for renamed in renamings]
    if len(speakers) <= 2:
        forms.append(dict.fromkeys(speakers, "- " if len(speakers) == 2 else ""))
    return forms
