"""The four web steps against slow, obvious versions of their rules."""

import re
import unicodedata
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build

from tokenloom.errors import JobError
from tokenloom.kernels.words import words_of
from tokenloom.steps.builtin.c4 import C4
from tokenloom.steps.builtin.fineweb import FineWeb
from tokenloom.steps.builtin.gopher_quality import GopherQuality
from tokenloom.steps.builtin.gopher_repetition import GopherRepetition

ENDS = tuple(".!?‼‽⁇⁈⁉。｡．！？։؟۔।॥။።፧។")
TITLES = ("Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Inc", "Ltd", "Co", "Corp", "vs")
BITS = [
    *("the ", "of ", "loom ", "Weave ", "слово ", "日本。", "a", "B", "7", "Mr.", "it's", "x@y"),
    *(" ", "\u2003", "\n", "\n\n", "\r\n", "\x85", ".\n", ". ", "...", *".,-/#…•!'{🙂"),
    *("[1]", "[edit]", "Lorem ipsum", "JavaScript", "uses cookies", "one two three four five. "),
]
PIECES = st.lists(st.sampled_from(BITS) | st.characters(codec="utf-8"), max_size=12).map("".join)
TEXTS = st.lists(PIECES, min_size=1, max_size=4).flatmap(
    lambda some: st.lists(st.lists(st.sampled_from(some), max_size=8).map("".join), max_size=8)
)


def column(texts):
    return pa.array(["before", *texts, "after"], pa.large_string())[1:-1]


def separates(before, sign, after):
    return (
        sign == "…"
        or (sign in ".-" and sign in (before, after))
        or (sign == "." and before.islower() and after.isupper())
        or (sign == "," and before.isalpha() and after.isalpha())
        or (sign == "-" and before.isdecimal() and after.isdecimal())
        or (sign in "-–—~:/<>=" and before.isalnum() and after.isalpha())
    )


def words(text):
    found = []
    for run in text.split():
        plain = [n for n, one in enumerate(run) if unicodedata.category(one)[0] not in "PS"]
        first, last = (plain[0], plain[-1] + 1) if plain else (0, 0)
        core = run[first:last]
        short = core in TITLES or re.search(r"(^|\.)[A-Za-z]$", core)
        last += bool(short and re.match(r"\.(?!\.)", run[last:]))
        marked = ""
        for n, one in enumerate(run):
            inside = first < n < last - 1 and "@" not in core and "//" not in core
            if not first <= n < last or (inside and separates(*run[n - 1 : n + 2])):
                marked += f" {one} "
            elif inside and one in "'’" and (run[n - 1] + run[n + 1]).isalpha():
                marked += f" {one}"
            else:
                marked += one
        found += re.sub(r"(?<= ([.-]))  (?=\1 )", "", marked).split()
    return found


def share(part, whole):
    return part / max(whole, 1)


def repeats(pieces):
    return [piece for n, piece in enumerate(pieces) if piece in pieces[:n]]


def check_each_rule(kind, texts, measure, **fixed):
    """Each rule alone, with its limit at a text's own measure and a hair to the strict side."""
    measures = [measure(text) for text in texts]
    for own in measures[:3]:
        off = {key: None for key, _ in own}
        for rule, value in own.items():
            key, reason = rule
            sign = 1 if key.startswith("max") else -1
            for limit in (value, value - sign * (1 if isinstance(value, int) else 1e-9)):
                if limit < 0 or (isinstance(value, float) and limit > 1):
                    continue
                expected = [reason if sign * m[rule] > sign * limit else None for m in measures]
                assert kind(**off | fixed | {key: limit})(column(texts)) == expected, key


@given(TEXTS)
def test_words_are_cut_as_documented(texts):
    found, expected = words_of(column(texts)), [words(text) for text in texts]
    flat = [word for own in expected for word in own]
    assert (found.offsets[1:] - found.offsets[:-1]).tolist() == list(map(len, expected))
    assert found.lengths.tolist() == list(map(len, flat))
    assert (
        len(set(found.hashes)) == len(set(flat)) == len(set(zip(flat, found.hashes, strict=True)))
    )


@given(TEXTS)
def test_gopher_quality_measures_what_the_slow_version_does(texts):
    def measure(text):
        every, lines = words(text), [line.strip() for line in text.splitlines()]
        proper = [word for word in every if any(map(str.isalnum, word))]
        mean = share(len("".join(proper)), len(proper))
        alphabetic = sum(any(map(str.isalpha, word)) for word in every)
        bullets = sum(line.startswith(("•", "-")) for line in lines)
        cut_off = sum(line.endswith(("...", "…")) for line in lines)
        return {
            ("min_words", "too_short"): len(proper),
            ("max_words", "too_long"): len(proper),
            ("min_word_length", "short_words"): mean,
            ("max_word_length", "long_words"): mean,
            ("max_hashes", "hashes"): share(text.count("#"), len(every)),
            ("max_ellipses", "ellipses"): share(text.count("...") + text.count("…"), len(every)),
            ("max_bullet_lines", "bullet_lines"): share(bullets, len(lines)),
            ("max_ellipsis_lines", "ellipsis_lines"): share(cut_off, len(lines)),
            ("min_alphabetic_words", "few_alphabetic_words"): share(alphabetic, len(every)),
            ("min_stop_words", "few_stop_words"): len({"the", "of", "слово"} & set(every)),
        }

    check_each_rule(GopherQuality, texts, measure, stop_words=["the", "of", "слово", "absent"])


@given(TEXTS)
def test_gopher_repetition_measures_what_the_slow_version_does(texts):
    def measure(text):
        found, every = {}, words(text)
        emptied = re.sub(r"(?<=\n)[ \r\u2003]+(?=\n)", "", text)
        paragraphs = re.split(r"\n\n(?:[ \r\u2003]*\n)*", text.strip())
        cuts = {"paragraph": paragraphs, "line": re.split("\n+", emptied)}
        for name, pieces in cuts.items():
            found[f"repeated_{name}s"] = share(len(repeats(pieces)), len(pieces))
            found[f"repeated_{name}_chars"] = share(len("".join(repeats(pieces))), len(text))
        for n in range(2, 11):
            grams = [tuple(every[at : at + n]) for at in range(len(every) - n + 1)]
            if n < 5:
                top, count = Counter(grams).most_common(1)[0] if grams else ((), 0)
                found[f"top_{n}_gram"] = share(len(" ".join(top)) * count, len(text))
                continue
            seen, at, size = set(), 0, 0
            while at < len(grams):
                again = grams[at] in seen
                seen.add(grams[at])
                size, at = (size + len("".join(grams[at])), at + n) if again else (size, at + 1)
            found[f"repeated_{n}_grams"] = share(size, len(text))
        return {(f"max_{name}", name): value for name, value in found.items()}

    check_each_rule(GopherRepetition, texts, measure)


@given(TEXTS)
def test_fineweb_measures_what_the_slow_version_does(texts):
    def measure(text):
        lines, newlines = [line for line in text.split("\n") if line.strip()], text.count("\n")
        ended, short = (
            sum(one.endswith(ENDS) for one in lines),
            sum(len(one) <= 30 for one in lines),
        )
        repeated = share(len("".join(repeats(lines))), len(text) - newlines)
        return {
            ("min_punctuated_lines", "few_punctuated_lines"): share(ended, len(lines)),
            ("max_short_lines", "short_lines"): share(short, len(lines)),
            ("max_repeated_line_chars", "repeated_line_chars"): repeated,
            ("max_newlines_per_word", "list"): share(newlines, len(words(text))),
        }

    check_each_rule(FineWeb, [text for text in texts if text.strip()], measure)
    assert FineWeb()(column([" \n", ""])) == ["blank", "blank"]


@given(TEXTS, st.integers(1, 5), st.booleans())
def test_c4_keeps_the_lines_and_pages_that_the_slow_version_does(texts, least, punctuated):
    def clean(text):
        lines = [line.strip() for line in text.splitlines()]
        lines = [one for one in lines if len(one.split()) >= 3 and max(map(len, one.split())) <= 12]
        lines = [re.sub(r"\[(\d*|edit|citation needed)\]", "", line) for line in lines]
        if punctuated:
            lines = [one for one in lines if one.endswith(tuple(".?!\"'")) and one[-3:] != "..."]
        if any("lorem ipsum" in line.lower() for line in lines):
            return text, "lorem_ipsum"
        lines = [line for line in lines if "javascript" not in line.lower()]
        if any("{" in line for line in lines):
            return text, "curly_bracket"
        lines = [line for line in lines if "uses cookies" not in line.lower()]
        shapes = [
            "".join("." if w in ENDS else "w" * any(map(str.isalnum, w)) for w in words(line))
            for line in lines
        ]
        if sum(1 + shape.count(".w") for shape in shapes) < least:
            return text, "few_sentences"
        return "\n".join(lines).strip(), None

    step = C4(max_word_length=12, min_sentences=least, remove_unpunctuated_lines=punctuated)
    made = step(column(texts))
    assert list(zip(made.text.to_pylist(), made.drop, strict=True)) == list(map(clean, texts))


@pytest.mark.parametrize(
    "step",
    [
        {"use": "gopher_quality", "min_words": 9, "max_words": 8},
        {"use": "gopher_repetition", "max_top_2_gram": 20},
        {"use": "c4", "min_sentences": "five"},
        {"use": "fineweb", "max_short_lines": True},
    ],
)
def test_a_wrong_parameter_is_named(corpus, step):
    with pytest.raises(JobError, match=list(step)[1]):
        build("in", source={"steps": [step]})
