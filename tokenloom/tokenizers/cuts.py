"""Finds where a text can be cut without changing what a tokenizer.json makes of it.

Hugging Face's library needs about 200 bytes for each byte of a text, so a long one is given to it
in pieces, which `Cutter` finds. The fast path of Unigram and WordPiece cuts at each word, by `WordRules`.
A cut is safe if none of the library's phases acts across it: matching added tokens, normalising,
splitting into words, and merging. A component that is not listed here allows no cut.
"""

import string
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from typing import Any

from tokenloom.tokenizers.base import NoTokensError, explaining

PIECE = 2**15
"""The characters from one attempt at a cut to the next."""
REACH = 2**9
"""The places that one attempt tries."""
CONTEXT = 2
"""The characters on each side of a cut that decide whether it is safe."""

# These change a plain character without regard to any other, or only at the ends of a text.
_NORMALIZERS = {
    *("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt"),
    *("BertNormalizer", "Precompiled", "Prepend", "Strip"),
}
_SPACES = ({"String": " "}, {"Regex": " {2,}"}, {"Regex": r"\s+"})
_QUOTES = [
    {"type": "Replace", "pattern": {"String": pair}, "content": '"'} for pair in ("``", "''")
]
"""ALBERT's and XLNet's normalisers, which act across a cut only within a run of punctuation."""

_SUFFIX = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
# None of these patterns looks behind, and in each a match ends where `_ends_word` says.
_WORD_PATTERNS = {
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",  # GPT-2
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|" + _WHITESPACE,  # DeepSeek V3
    *(  # GPT-4 and GPT-4o, and their variants in Llama 3, Qwen, OLMo and Mistral's Tekken
        f"{letters}|{digits}| ?{symbols}|{_WHITESPACE}"
        for letters in (
            _SUFFIX + "|" + _PREFIX + r"\p{L}+",
            _SUFFIX + "|" + _PREFIX + r"[\p{L}\p{M}]+",
            f"{_PREFIX}{_UPPER}*{_LOWER}+|{_PREFIX}{_UPPER}+{_LOWER}*",
            f"{_PREFIX}{_UPPER}*{_LOWER}+{_SUFFIX}?|{_PREFIX}{_UPPER}+{_LOWER}*{_SUFFIX}?",
        )
        for digits in (r"\p{N}", r"\p{N}{1,3}")
        for symbols in (
            r"[^\s\p{L}\p{N}]+[\r\n]*",
            r"[^\s\p{L}\p{N}]+[\r\n/]*",
            r"[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
        )
    ),
}
_RUN_PATTERNS = {" ", r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+"}
"""Patterns that match a run of one class of characters, and leave the rest to a later stage."""
_KINDS = {"Lu": "letter", "Ll": "letter", "Lo": "letter", "Nd": "digit"}
_KINDS |= dict.fromkeys(("Pc", "Pd", "Ps", "Pe", "Po"), "punctuation")
_DROPS_SPACES = ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")


class _Phases:
    """What decides the cuts of one tokenizer, given as its parsed tokenizer.json and as loaded."""

    def __init__(self, model: dict[str, Any], tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._model = model["model"]
        self._stages = members(model.get("pre_tokenizer"), "pretokenizers")
        self._normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
        normalizers = members(model.get("normalizer"), "normalizers")
        self._joins_quotes = any(each in _QUOTES for each in normalizers)
        normalizers = [each for each in normalizers if each not in _QUOTES]
        self._can_cut = all(
            each["type"] in _NORMALIZERS
            or (each.get("pattern") in _SPACES and each["content"] in (" ", "▁"))
            for each in normalizers
        )
        self._for_spaces = {each["content"] for each in normalizers if "pattern" in each}
        """What the normalisers put in place of spaces."""
        self.may_drift = any(each["type"] == "Precompiled" for each in normalizers)
        """Whether a character that is removed from a text's start shifts all the offsets after it."""
        added = [token["content"] for token in model.get("added_tokens") or []]
        added += map(self._normalize, tuple(added))
        self._added = added
        self._in_added = _pairs(added)
        self._ends_added = {token[-1:] for token in added}

    def _has_tokens(self, context: str) -> bool:
        """The offsets of a text's first token are special, so the context must supply that token."""
        encode = partial(self._tokenizer.encode, add_special_tokens=False)
        try:
            return len(explaining(encode, context)) > 0
        except NoTokensError:  # Half a word, and the tokenizer has no token for unknown ones.
            return False


class Cutter(_Phases):
    """Cuts a long text into pieces."""

    def pieces(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Yield each piece as three offsets: where its context starts, and its own start and stop.

        The text's tokens are those of each `text[context:stop]`, less as many at the front as
        `text[context:start]` has. The context takes whatever is done only to the start of a text.
        """
        context = start = 0
        can_cut = self._can_cut and not self._joins_quotes
        for first in range(PIECE, len(text), PIECE) if can_cut else ():
            for at in range(max(first, start + CONTEXT), min(first + REACH, len(text) - 1)):
                if self._is_safe(text[at - CONTEXT : at], text[at : at + CONTEXT]):
                    yield context, start, at
                    context, start = at - CONTEXT, at
                    break
        yield context, start, len(text)

    def _is_safe(self, before: str, after: str) -> bool:
        if before[-1].isspace() or not all(map(_kind, before + after)):
            return False
        head = self._normalize(before)
        whole = self._normalize(before + after)
        if not head or not whole.startswith(head) or len(whole) < len(head) + CONTEXT:
            return False
        left, right = head[-1], whole[len(head)]
        return (
            self._in_added.isdisjoint((before[-1] + after[0], left + right))
            and self._ends_added.isdisjoint((before[-1], left))
            and self._separates(left, right)
            and self._has_tokens(before)
        )

    def _separates(self, left: str, right: str) -> bool:
        """Whether no token can hold both of these neighbours in the normalised text."""
        for stage in self._stages:
            if _splits(stage, left, right):
                return True
            if stage["type"] == "Metaspace":
                left, right = (c.replace(" ", stage["replacement"]) for c in (left, right))
            elif not _leaves_to_later_stages(stage, left, right):
                return False
        # They may be in one word, as all of a text is for Llama 2. But BPE makes only known tokens.
        options = ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
        return (
            "merges" in self._model
            and not any(map(self._model.get, options))
            and None not in map(self._tokenizer.model.token_to_id, (left, right))
            and left + right not in self._in_vocabulary
        )

    @cached_property
    def _in_vocabulary(self) -> set[str]:
        return _pairs(self._tokenizer.get_vocab())


class WordRules(_Phases):
    """Where the tokens after a cut are the same whatever stands before it, character by character.

    Such a cut lies between a character that `ends_word` and one that `starts_word`. No character that
    `attaches` may follow the latter. The former may be one, if the rule holds for its predecessor too.
    """

    def __init__(self, model: dict[str, Any], tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self._spaces = {" ", "▁", *(stage.get("replacement", " ") for stage in self._stages)}
        before_space = {pair[0] for pair in self._in_added if pair[1] == " "}
        self._never_ends = self._ends_added | before_space
        self._never_starts = {token[:1] for token in self._added}
        self._never_starts |= {pair[1] for pair in self._in_added if pair[1] != " "}
        has_normalized = any(token.get("normalized") for token in model.get("added_tokens") or [])
        # Metaspace knows a text's first word by its offset, which a drift can give to a later word.
        can_mistake_first = (
            self.may_drift
            and any(stage.get("prepend_scheme") == "first" for stage in self._stages)
            and (len(self._stages) > 1 or has_normalized)
        )
        first_stage = self._stages[0]["type"] if self._stages else None
        self._can_cut &= first_stage in ("Metaspace", *_DROPS_SPACES) and not can_mistake_first
        if self._joins_quotes and (first_stage == "BertPreTokenizer" or '"' in self._never_ends):
            self._can_cut = False
        self._ignores_spaces = (
            first_stage in _DROPS_SPACES
            and not self._for_spaces
            and not any(map(str.isspace, "".join(self._added)))
        )

    def plain_words(self) -> list[str]:
        """Letters that may stand before any cut, rare ones first. None may, if no cut is safe."""
        # Without a token for unknown characters, the library would fail on the checks' own texts.
        if (
            not self._can_cut
            or not self.starts_word(" ")
            or not all(_splits(self._stages[0], "a", each) for each in self._for_spaces)
            or not self._has_tokens("\u2603 \U00013000")
        ):
            return []
        return list(filter(self.ends_word, "QZXJYKVWqzxjykvw" + string.ascii_letters))

    def attaches(self, character: str) -> bool:
        """Whether a character may combine with the one before it, or vanish from between two."""
        if _kind(character) is None:
            base = unicodedata.normalize("NFKD", character)[0]
            categories = set(map(unicodedata.category, (character, base)))
            if "\u1160" <= base <= "\u11ff" or any(c[0] in "MC" or c == "Sk" for c in categories):
                return True
        return self._normalize(f"a{character}a") == self._normalize("aa")

    def starts_word(self, character: str) -> bool:
        if _kind(character) is None or character in self._never_starts:
            return False
        at = len(self._normalize("a"))
        # A normaliser may treat one space and several differently.
        rights = [self._normalize(f"a{character}{rest}")[at : at + 1] for rest in ("a", " a")]
        return all(
            right and right not in self._never_starts and _splits(self._stages[0], "a", right)
            for right in rights
        )

    def ends_word(self, character: str) -> bool:
        head = self._normalize(f"a{character}")
        space = self._normalize("a a").removeprefix(self._normalize("a"))
        is_stripped = self._normalize(f"a{character}a") != f"{head}a"
        swallows_space = self._normalize(f"a{character} a") != head + space
        if character.isspace() or not head or is_stripped or swallows_space:
            return False
        ends_in_space = head[-1].isspace() or head[-1] in self._spaces  # As BERT's ideographs do.
        if ends_in_space and not self._ignores_spaces:
            return False
        # What a mark makes of the letter before it is not known here, but is never ASCII.
        if self.attaches(character) and not "".join(self._never_ends).isascii():
            return False
        return self._never_ends.isdisjoint((character, head[-1]))


def _splits(stage: dict[str, Any], left: str, right: str) -> bool:
    """Whether a pre-tokenizer ends a word between two characters, whatever is around them."""
    match stage["type"]:
        case "ByteLevel":
            return stage.get("use_regex", True) and _ends_word(left, right)
        case "Split":
            keeps_matches = stage["behavior"] == ("Removed" if stage["invert"] else "Isolated")
            pattern = stage["pattern"].get("Regex", "").replace("\r\n", r"\r\n")
            return keeps_matches and pattern in _WORD_PATTERNS and _ends_word(left, right)
        case "Metaspace":
            return stage.get("split") is not False and right in (" ", stage["replacement"])
        case "Whitespace" | "WhitespaceSplit":
            return _kind(right) == "space"
        case "BertPreTokenizer":
            return _kind(right) in ("space", "punctuation")
        case "Digits":
            return stage["individual_digits"] and _kind(right) == "digit"
    return False


def _ends_word(left: str, right: str) -> bool:
    """Whether GPT-2's pattern and its successors all end a match between two characters."""
    match _kind(left), _kind(right):
        case ("letter", "space" | "digit" | "punctuation") | ("digit", "space" | "punctuation"):
            return right != "'"  # GPT-4o keeps "it's" together.
        case "punctuation", "space":
            return right == " "  # GPT-4 keeps a line break with the punctuation before it.
    return False


def _leaves_to_later_stages(stage: dict[str, Any], left: str, right: str) -> bool:
    """Whether a pre-tokenizer changes no character, and decides here by these two alone."""
    if stage["type"] == "Split":
        in_number = left.isnumeric() and right.isnumeric()  # Digits are counted off in threes.
        return not in_number and _RUN_PATTERNS.issuperset(stage["pattern"].values())
    return stage["type"] in ("Digits", "Punctuation")


@cache
def _kind(character: str) -> str | None:
    """A plain character's kind: "letter", "digit", "punctuation" or "space". None for the others.

    A plain character never combines with the one before it, and has been of its kind since Unicode
    3.2, so every library agrees on it.
    """
    if character in " \t\n\r":
        return "space"
    if character in string.punctuation:
        return "punctuation"
    base = unicodedata.normalize("NFKD", character)[0]
    if "\u1160" <= base <= "\u11ff":  # Hangul's vowels and final consonants do combine.
        return None
    versions = (unicodedata.category, unicodedata.ucd_3_2_0.category)
    kinds = {_KINDS.get(category(each)) for category in versions for each in (character, base)}
    return kinds.pop() if len(kinds) == 1 else None


def members(component: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """The normalisers or pre-tokenizers that `component` consists of, in order."""
    if not component:
        return []
    if key not in component:
        return [{"type": None} | component]
    return [member for each in component[key] for member in members(each, key)]


def _pairs(tokens: Iterable[str]) -> set[str]:
    """Every two characters that are neighbours in one of the tokens."""
    return {token[n : n + 2] for token in tokens for n in range(len(token) - 1)}
