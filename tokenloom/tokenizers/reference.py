"""Each kind of tokenizer on its own library, which defines the right tokens."""

import base64
import itertools
import json
from typing import Any, Protocol

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, from_strings, offsets_of
from tokenloom.tokenizers.spec import TokenizerSpec

MODEL = "tokenizer.json"
TIKTOKEN_RANKS = "ranks.tiktoken"
TIKTOKEN_RULES = "encoding.json"

Tokens = tuple[Array, Ints]
"""The ids of several texts end to end, and the offsets of each text's."""


class Reference(Protocol):
    vocab_size: int

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        """The texts' own tokens, with nothing added around them."""

    def decode(self, ids: list[int]) -> str: ...

    def token_id(self, token: str) -> int | None: ...

    def special_tokens(self) -> list[str]: ...

    def added_before(self) -> list[int]:
        """What the tokenizer itself puts in front of a text."""


def reference_for(spec: TokenizerSpec) -> Reference:
    if spec.kind == "bytes":
        return _Bytes()
    return _HuggingFace(spec) if spec.kind == "huggingface" else _Tiktoken(spec)


def plain_model(spec: TokenizerSpec) -> dict[str, Any]:
    """The tokenizer.json without what would cut, pad or randomise a text.

    The large values under "model" are left as JSON, since every actor does this as it starts.
    """
    raw = msgspec.json.decode(spec.files[MODEL], type=dict[str, msgspec.Raw])
    inner = msgspec.json.decode(raw.pop("model"), type=dict[str, msgspec.Raw])
    model = {key: msgspec.json.decode(value) for key, value in raw.items()}
    model["model"] = {
        key: None
        if key == "dropout"
        else value
        if len(value) > 1000
        else msgspec.json.decode(value)
        for key, value in inner.items()
    }
    model["truncation"] = model["padding"] = None
    for token in model.get("added_tokens") or []:
        token["special"] = token.get("special") or token["id"] in (spec.bos, spec.eos)
    return model


class _HuggingFace:
    def __init__(self, spec: TokenizerSpec) -> None:
        import tokenizers

        self._tokenizer = tokenizers.Tokenizer.from_buffer(msgspec.json.encode(plain_model(spec)))
        self._tokenizer.encode_special_tokens = spec.special == "text"
        self.vocab_size = spec.vocab_size or max(self._tokenizer.get_vocab().values()) + 1

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        encodings = self._tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)
        offsets = offsets_of([len(encoding) for encoding in encodings])
        ids = itertools.chain.from_iterable(encoding.ids for encoding in encodings)
        return np.fromiter(ids, np.uint32, offsets[-1]), offsets

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def token_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def special_tokens(self) -> list[str]:
        added = sorted(self._tokenizer.get_added_tokens_decoder().items())
        return [token.content for _, token in added if token.special]

    def added_before(self) -> list[int]:
        encoding = self._tokenizer.encode("a")
        added = itertools.takewhile(bool, encoding.special_tokens_mask)
        return encoding.ids[: sum(added)]


class _Tiktoken:
    def __init__(self, spec: TokenizerSpec) -> None:
        import tiktoken

        rules = json.loads(spec.files[TIKTOKEN_RULES])
        lines = map(bytes.split, spec.files[TIKTOKEN_RANKS].splitlines())
        self._special: dict[str, int] = rules["special_tokens"]
        self._allowed = set(self._special) if spec.special == "parse" else set()
        self._encoding = tiktoken.Encoding(
            spec.name,
            pat_str=rules["pattern"],
            mergeable_ranks={base64.b64decode(token): int(rank) for token, rank in lines},
            special_tokens=self._special,
        )
        self.vocab_size = self._encoding.n_vocab

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        each = [
            self._encoding.encode_to_numpy(
                text, allowed_special=self._allowed, disallowed_special=()
            )
            for text in texts.to_pylist()
        ]
        return np.concatenate([np.empty(0, np.uint32), *each]), offsets_of(list(map(len, each)))

    def decode(self, ids: list[int]) -> str:
        return self._encoding.decode(ids)

    def token_id(self, token: str) -> int | None:
        try:
            return self._encoding.encode_single_token(token)
        except KeyError:
            return None

    def special_tokens(self) -> list[str]:
        return list(self._special)

    def added_before(self) -> list[int]:
        return []


class _Bytes:
    vocab_size = 256

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        return from_strings(texts)

    def decode(self, ids: list[int]) -> str:
        return bytes(ids).decode(errors="replace")

    def token_id(self, token: str) -> int | None:
        return ord(token) if len(token.encode()) == 1 else None

    def special_tokens(self) -> list[str]:
        return []

    def added_before(self) -> list[int]:
        return []
