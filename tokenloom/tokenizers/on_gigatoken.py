"""The fast path of BPE: gigatoken."""

import json
import tempfile
from typing import Any

import awkward as ak
import gigatoken
import msgspec
import numpy as np
import psutil
import pyarrow as pa

from tokenloom.arrays import Array, Ints, from_strings
from tokenloom.tokenizers.base import Tokens, UnsupportedError
from tokenloom.tokenizers.on_huggingface import plain_model
from tokenloom.tokenizers.spec import TIKTOKEN_RANKS, TIKTOKEN_RULES, TokenizerSpec

_WINDOW = 2**16
MOST_GROWTH = 224 * 2**20
"""How far a process may grow before gigatoken's cache is emptied. The cache's table doubles, and
this stops it at 256 MiB, which is 3 million words."""
_MEASURE_EVERY = 2**22
"""The bytes of text between two looks at the process's memory."""


class Gigatoken:
    """A tokenizer run by gigatoken. Use it through `Checked`, since it can be wrong by itself."""

    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec = spec
        try:
            self._load()
        except (ValueError, RuntimeError, OSError) as error:
            raise UnsupportedError(str(error).partition("\n")[0]) from None

    def _load(self) -> None:
        spec = self._spec
        self._tokenizer = _huggingface(spec) if spec.kind == "huggingface" else _tiktoken(spec)
        self._least_memory: int | None = None
        self._unmeasured = 0

    def _bound_cache(self) -> None:
        """Load the tokenizer anew if the process has grown by `MOST_GROWTH` since the last time.

        gigatoken caches every distinct word, and can neither trim that cache nor tell its size.
        Growth that has another cause costs only a needless load.
        """
        info = psutil.Process().memory_info()
        memory = info.rss - getattr(info, "shared", 0)  # Only Linux tells mapped files apart.
        self._least_memory = min(self._least_memory or memory, memory)
        self._unmeasured = 0
        if memory - self._least_memory > MOST_GROWTH:
            del self._tokenizer
            self._load()

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        data, offsets = from_strings(texts)
        if self._unmeasured >= _MEASURE_EVERY:
            self._bound_cache()
        self._unmeasured += len(data)
        if len(texts) == 1:  # A step may encode text by text, and a batch costs a millisecond.
            alone = self._tokenizer.encode(data.tobytes())
            return alone, np.array([0, len(alone)])
        strings = ak.contents.ListOffsetArray(
            ak.index.Index64(offsets),
            ak.contents.NumpyArray(data, parameters={"__array__": "char"}),
            parameters={"__array__": "string"},
        )
        ids = self._tokenizer.encode_batch(ak.Array(strings), parallel=False).layout
        return np.asarray(ids.content.data), np.asarray(ids.offsets.data)

    def unreliable(self, texts: pa.LargeStringArray, tokens: Tokens) -> Ints:
        """The indices of the texts whose `tokens` may be wrong, and must come from the reference."""
        ids, cuts = tokens
        rows = np.empty(0, np.int64)
        if self._tokenizer.vocab_size > self._spec.vocab_size:  # See `_add_missing_bytes`.
            rows = np.searchsorted(cuts, np.flatnonzero(ids >= self._spec.vocab_size), "right") - 1
        if self._spec.kind != "tiktoken":
            return rows
        # tiktoken gives up on some runs of a million characters, and then there is no right answer.
        data, offsets = from_strings(texts)
        large = np.flatnonzero(np.diff(offsets) > 8 * _WINDOW)
        has_run = [_has_long_run(data[offsets[n] : offsets[n + 1]]) for n in large]
        return np.union1d(rows, large[has_run])


def _has_long_run(data: Array) -> bool:
    """Whether some window of `_WINDOW` bytes is all whitespace, or has none."""
    spaces = (data[: len(data) - len(data) % _WINDOW] <= ord(" ")).reshape(-1, _WINDOW)
    return bool((spaces.all(axis=1) | ~spaces.any(axis=1)).any())


def _huggingface(spec: TokenizerSpec) -> gigatoken.Tokenizer:
    model = plain_model(spec)
    added = model.get("added_tokens") or []
    model["added_tokens"] = [
        token
        for token in added
        if (spec.special == "parse" or not token["special"]) and token["content"] not in spec.added
    ]
    _split_digits_as_added_tokens(model)
    try:
        return gigatoken.Tokenizer.from_json(msgspec.json.encode(model))
    except (ValueError, RuntimeError):
        if not _add_missing_bytes(model, spec.vocab_size):
            raise
    return gigatoken.Tokenizer.from_json(msgspec.json.encode(model))


def _split_digits_as_added_tokens(model: dict[str, Any]) -> None:
    """Emulate a pre-tokenizer that isolates every digit, as SmolLM's does and gigatoken cannot.

    An added token is cut out of the text in the same way, so each ASCII digit is made one. Other
    digits are found to differ, as any character would be, and go to the reference.
    """
    first, *rest = (model.get("pre_tokenizer") or {}).get("pretokenizers") or [None]
    if first != {"type": "Digits", "individual_digits": True} or len(rest) != 1:
        return
    if rest[0]["type"] != "ByteLevel" or rest[0].get("add_prefix_space") or model.get("normalizer"):
        return
    vocab = _vocab(model)
    # A digit must not be able to cut a longer added token short.
    may_cut = any(token["normalized"] for token in model["added_tokens"])
    if vocab.keys() >= set("0123456789") and not may_cut:
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        model["added_tokens"] += [{"id": vocab[d], "content": d, **flags} for d in "0123456789"]
        model["pre_tokenizer"] = rest[0]


def _add_missing_bytes(model: dict[str, Any], vocab_size: int) -> bool:
    """Give each byte that has no token an id past the vocabulary. Returns whether any lacked one.

    gigatoken needs a token for every byte. A text that yields such an id is sent to the reference.
    """
    from tokenizers.pre_tokenizers import ByteLevel

    if b'"ByteLevel"' not in msgspec.json.encode(model.get("pre_tokenizer")):
        return False
    vocab = _vocab(model)
    missing = sorted(set(ByteLevel.alphabet()) - vocab.keys())
    vocab.update({byte: vocab_size + number for number, byte in enumerate(missing)})
    return bool(missing)


def _vocab(model: dict[str, Any]) -> dict[str, int]:
    inner = model["model"]
    if isinstance(inner["vocab"], msgspec.Raw):
        inner["vocab"] = msgspec.json.decode(inner["vocab"])
    return inner["vocab"]


def _tiktoken(spec: TokenizerSpec) -> gigatoken.Tokenizer:
    from tiktoken_ext.openai_public import r50k_pat_str

    rules = json.loads(spec.files[TIKTOKEN_RULES])
    # gigatoken takes the name of a pattern. tiktoken exports only one of its patterns, so the
    # others are known by the encodings that use them; the start-up probe tests the match.
    named = {"tiktoken:cl100k_base": "gpt4", "tiktoken:o200k_base": "o200k"}
    scheme = "gpt2" if rules["pattern"] == r50k_pat_str else named.get(spec.name)
    if scheme is None:
        raise UnsupportedError("its pattern is not one that gigatoken has")
    with tempfile.NamedTemporaryFile(suffix=".tiktoken") as ranks:
        ranks.write(spec.files[TIKTOKEN_RANKS])
        ranks.flush()
        special = rules["special_tokens"] if spec.special == "parse" else {}
        special = {string: id for string, id in special.items() if string not in spec.added}
        return gigatoken.Tokenizer.from_tiktoken(ranks.name, scheme, special)
