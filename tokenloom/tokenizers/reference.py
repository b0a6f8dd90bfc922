"""Each kind of tokenizer on its own library, which defines the right tokens."""

import base64
import itertools
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache, partial
from typing import Any, Protocol, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, from_strings, offsets_of
from tokenloom.errors import TokenloomError
from tokenloom.tokenizers.spec import TokenizerSpec

T = TypeVar("T")

MODEL = "tokenizer.json"
TIKTOKEN_RANKS = "ranks.tiktoken"
TIKTOKEN_RULES = "encoding.json"

Tokens = tuple[Array, Ints]
"""The ids of several texts end to end, and the offsets of each text's."""
Located = tuple[Array, Ints, Ints]
"""One text's ids, and the characters at which each token starts and ends."""
BREAK = "\ufdd0\ufdef"
"""Two noncharacters. Put inside a special token's string, they make it ordinary text."""


class MismatchError(TokenloomError):
    """The fast path gave other tokens than the reference."""

    @classmethod
    def on(cls, what: str) -> "MismatchError":
        return cls(
            f"The fast tokenizer and the reference give different tokens for {what}. "
            "Run with --set tokenizer.backend=reference."
        )


class NoTokensError(TokenloomError):
    """The tokenizer's own library fails on a text."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


def _each(encode: Callable[[str], T], text: str) -> T:
    try:
        return encode(text)
    except BaseException as error:
        # A panic in Rust arrives as an exception that is not an Exception. A lack of memory is
        # the machine's fault, and must not decide which records are kept.
        failed = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if not failed or isinstance(error, MemoryError):
            raise
        raise NoTokensError(f"the tokenizer fails on it ({str(error)[:200]})", text) from None


class Reference(Protocol):
    @property
    def vocab_size(self) -> int: ...

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        """The texts' own tokens, with nothing added around them."""

    def locate(self, text: str) -> Located:
        """Every `BREAK` is passed over, though the offsets count it."""

    @property
    def sizes(self) -> Ints | None:
        """Each token's bytes, if tokens are plain runs of a text's bytes."""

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
    small = {key: msgspec.json.decode(value) for key, value in inner.items() if len(value) < 1000}
    model["model"] = inner | small | ({"dropout": None} if "dropout" in inner else {})
    model["truncation"] = model["padding"] = None
    for token in model.get("added_tokens") or []:
        token["special"] = token.get("special") or token["id"] in (spec.bos, spec.eos)
    return model


def _hide_special_pieces(model: dict[str, Any]) -> bool:
    """A Unigram model has its special tokens among its pieces, and so finds them in any text.

    They are respelt with a space, which no word holds by the time that it reaches the model.
    """
    inner = model["model"]
    if inner.get("type", "Unigram" if "unk_id" in inner else None) != "Unigram":
        return False
    pieces = inner["vocab"] = msgspec.json.decode(msgspec.json.encode(inner["vocab"]))
    added = model.get("added_tokens") or []
    hidden = [token for token in added if token["special"] and token["id"] < len(pieces)]
    for token in hidden:
        pieces[token["id"]][0] = f" \0{token['id']}"
    model["added_tokens"] = [token for token in added if token not in hidden]
    return bool(hidden)


@lru_cache(maxsize=1)
def _loaded(model: bytes, special_is_text: bool) -> Any:
    """Planning, the probe and the inline engine ask for the same one in turn."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_buffer(model)
    tokenizer.encode_special_tokens = special_is_text
    return tokenizer


class _HuggingFace:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec = spec

    def _load(self, model: dict[str, Any]) -> Any:
        return _loaded(msgspec.json.encode(model), self._spec.special == "text")

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load(plain_model(self._spec))

    @cached_property
    def _encoder(self) -> Any:
        model = plain_model(self._spec)
        guarded = self._spec.special == "text" and _hide_special_pieces(model)
        return self._load(model) if guarded else self._tokenizer

    @property
    def vocab_size(self) -> int:
        return self._spec.vocab_size or max(self._tokenizer.get_vocab().values()) + 1

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        encode = partial(self._encoder.encode_batch_fast, add_special_tokens=False)
        strings = texts.to_pylist()
        try:
            encodings = _each(encode, strings)
        except NoTokensError:
            encodings = [_each(lambda text: encode([text])[0], text) for text in strings]
        offsets = offsets_of([len(encoding) for encoding in encodings])
        ids = itertools.chain.from_iterable(encoding.ids for encoding in encodings)
        return np.fromiter(ids, np.uint32, offsets[-1]), offsets

    def locate(self, text: str) -> Located:
        tokenizer = (
            self._breaking if BREAK in text and self._spec.special == "parse" else self._encoder
        )
        encoding = _each(partial(tokenizer.encode, add_special_tokens=False), text)
        starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        return np.array(encoding.ids, np.uint32), starts, ends

    @cached_property
    def _breaking(self) -> Any:
        """Looks for the special tokens first, and only then takes the breaks out."""
        model = plain_model(self._spec)
        for token in model.get("added_tokens") or []:
            token["normalized"] = token["normalized"] and not token["special"]
        remove = {"type": "Replace", "pattern": {"String": BREAK}, "content": ""}
        both = filter(None, [remove, model.get("normalizer")])
        return self._load(model | {"normalizer": {"type": "Sequence", "normalizers": list(both)}})

    @cached_property
    def sizes(self) -> Ints | None:
        if type(self._tokenizer.decoder).__name__ != "ByteLevel":
            return None
        sizes, vocab = np.zeros(self.vocab_size, np.int64), self._tokenizer.get_vocab()
        sizes[list(vocab.values())] = list(map(len, vocab))
        for id, token in self._tokenizer.get_added_tokens_decoder().items():
            sizes[id] = len(token.content.encode())
        return sizes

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
        options = {"allowed_special": self._allowed, "disallowed_special": ()}
        encode = partial(_each, partial(self._encoding.encode_to_numpy, **options))  # type: ignore[arg-type]
        strings = texts.to_pylist()
        # The same switch as for Hugging Face's: an actor has one core, and the inline engine all.
        if len(strings) < 2 or os.environ.get("TOKENIZERS_PARALLELISM") == "false":
            each = list(map(encode, strings))
        else:
            runs = [strings[start : start + 16] for start in range(0, len(strings), 16)]
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                each = [
                    ids
                    for run in threads.map(lambda run: list(map(encode, run)), runs)
                    for ids in run
                ]
        return np.concatenate([np.empty(0, np.uint32), *each]), offsets_of(list(map(len, each)))

    def locate(self, text: str) -> Located:
        return _locate_between_breaks(self, text)

    @cached_property
    def sizes(self) -> Ints:
        sizes = np.zeros(self.vocab_size, np.int64)
        for token in (*self._encoding.token_byte_values(), *map(str.encode, self._special)):
            sizes[self._encoding.encode_single_token(token)] = len(token)
        return sizes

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
    sizes = np.ones(256, np.int64)

    def locate(self, text: str) -> Located:
        return _locate_between_breaks(self, text)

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


def _locate_between_breaks(reference: "_Tiktoken | _Bytes", text: str) -> Located:
    found, start = [], 0
    for piece in text.split(BREAK):
        ids = reference.encode(pa.array([piece], pa.large_string()))[0]
        starts, ends = characters_of(np.frombuffer(piece.encode(), np.uint8), reference.sizes[ids])
        found.append((ids, starts + start, ends + start))
        start += len(piece) + len(BREAK)
    ids, starts, ends = map(np.concatenate, zip(*found, strict=True))
    return ids, starts, ends


def characters_of(data: Array, sizes: Ints) -> tuple[Ints, Ints]:
    """Where runs of UTF-8 bytes start and end, in characters. Two runs may share one."""
    before, cuts = offsets_of(data & 0xC0 != 0x80), offsets_of(sizes)
    return before[cuts[:-1] + 1] - 1, before[cuts[1:]]
