"""Runs Unigram and WordPiece in kernels, on text that the reference has normalised.

Normalising is a tenth of the library's time. The library also says how each character splits words.
"""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, offsets_of, to_arrow
from tokenloom.kernels import subwords
from tokenloom.tokenizers.base import Reference, Tokens, explaining, replace_rows
from tokenloom.tokenizers.cuts import members
from tokenloom.tokenizers.on_huggingface import LONG, HuggingFace

_UNKNOWN_PENALTY = 10.0
"""How far Unigram scores an unknown character below its rarest token."""
_NOTHING = r"\A(?!)"
"""A pattern that no text matches."""
_PRE_TOKENIZERS = (
    ["BertPreTokenizer"],
    ["WhitespaceSplit"],
    ["Metaspace"],
    ["WhitespaceSplit", "Metaspace"],
)
"""These treat each character by itself."""


def fastest_for(reference: HuggingFace) -> "Subwords | Reference":
    """`Subwords` if the kernels can run this tokenizer, or else the reference."""
    library = reference.encoder
    stages = members(_state(library.pre_tokenizer), "pretokenizers")
    can_run = (
        type(library.model).__name__ in _MODELS
        and [stage["type"] for stage in stages] in _PRE_TOKENIZERS
        and stages[-1].get("split", True)
        and (len(stages) == 1 or stages[-1]["prepend_scheme"] != "first")
    )
    model = _MODELS[type(library.model).__name__](library) if can_run else None
    return Subwords(reference, model, stages) if model else reference


class _Model(NamedTuple):
    encode: Callable[[Array, Ints], Tokens]
    """Tokenizes words, given as code points and offsets."""
    stand_in: int | None = None
    """The token that it gives where the library spells out bytes."""


class Subwords:
    """Tokenizes whole texts, and leaves to the reference those that need more of it."""

    def __init__(self, reference: HuggingFace, model: _Model, stages: list[dict[str, Any]]) -> None:
        library = reference.encoder
        self._reference = reference
        self._normalize = library.normalizer.normalize_str if library.normalizer else str
        self._pre_tokenize = library.pre_tokenizer.pre_tokenize_str
        self._classes = np.zeros(sys.maxunicode + 1, np.uint8)
        self._scheme = stages[-1].get("prepend_scheme", "never")
        self._marker = subwords.NONE
        if stages[-1]["type"] == "Metaspace":
            self._marker = ord(stages[-1]["replacement"])
            self._classes[self._marker] = subwords.MARKER
        if stages[0]["type"] == "Metaspace":
            self._classes[ord(" ")] = subwords.MARKER
        self._model = model
        added = [
            self._normalize(token.content) if token.normalized else token.content
            for token in library.get_added_tokens_decoder().values()
            if not (token.special and library.encode_special_tokens)
        ]
        self._find_added = re.compile("|".join(map(re.escape, added)) if added else _NOTHING).search

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        normalized = list(map(self._normalized, texts.to_pylist()))
        codes, offsets = _code_points([text or "" for text in normalized])
        for code in np.unique(codes[self._classes[codes] == 0]).tolist():
            self._classes[code] = self._class_of(chr(code))
        letters, cuts, firsts = subwords.split_words(
            codes, offsets, self._classes, self._marker, self._scheme != "never"
        )
        ids, word_offsets = self._model.encode(letters, cuts)
        offsets = word_offsets[firsts]
        is_left = np.array([text is None for text in normalized], bool)
        if self._model.stand_in is not None:
            unknowns = np.flatnonzero(ids == self._model.stand_in)
            is_left[offsets.searchsorted(unknowns, "right") - 1] = True
        if not is_left.any():
            return ids, offsets
        rows = np.flatnonzero(is_left)
        others = self._reference.encode(texts.take(to_arrow(rows)))
        return replace_rows((ids, offsets), rows, others)

    def _normalized(self, text: str) -> str | None:
        """The text as the pre-tokenizer gets it, or None if it is one for the reference."""
        if len(text) > LONG or self._find_added(text):
            return None
        # The first word gets no marker if the normaliser has removed what stood before it.
        if self._scheme == "first" and not (text[:1].isascii() and text[:1].isalnum()):
            return None
        normalized = explaining(self._normalize, text)
        return None if self._find_added(normalized) else normalized

    def _class_of(self, character: str) -> int:
        by_words = {1: subwords.LETTER, 2: subwords.SPACE, 3: subwords.PUNCTUATION}
        return by_words[len(self._pre_tokenize(f"a{character}a"))]


def _unigram(library: Any) -> _Model | None:
    # The library reads some scores a bit off, which decides ties. So they are taken from it.
    model = _state(library.model)
    if model["unk_id"] is None:
        return None
    pieces = [piece for piece, _ in model["vocab"]]
    scores = np.array([score for _, score in model["vocab"]], np.float64)
    encode = partial(
        subwords.unigram,
        trie=subwords.trie_of(*_code_points(pieces), np.arange(len(pieces))),
        scores=scores,
        unknown=model["unk_id"],
        unknown_score=scores.min() - _UNKNOWN_PENALTY,
    )
    return _Model(encode, model["unk_id"] if model["byte_fallback"] else None)


def _wordpiece(library: Any) -> _Model | None:
    model = library.model
    vocab = library.get_vocab(with_added_tokens=False)
    if model.unk_token not in vocab:
        return None
    encode = partial(
        subwords.wordpiece,
        trie=subwords.trie_of(*_code_points(list(vocab)), np.array(list(vocab.values()), np.int64)),
        prefix=_code_points([model.continuing_subword_prefix])[0],
        unknown=vocab[model.unk_token],
        longest=min(model.max_input_chars_per_word, sys.maxsize),
    )
    return _Model(encode)


_MODELS = {"Unigram": _unigram, "WordPiece": _wordpiece}
"""Each gives None for a model without a token for unknown words, on which the library fails."""


def _state(component: Any) -> dict[str, Any]:
    """A part of a tokenizer as the library holds it, with every default filled in."""
    return msgspec.json.decode(component.__getstate__())


def _code_points(strings: Sequence[str]) -> tuple[Array, Ints]:
    """The strings joined, and their offsets."""
    codes = np.frombuffer("".join(strings).encode("utf-32-le"), "<u4")
    return codes, offsets_of(list(map(len, strings)))
