"""A tokenizer.json, run by Hugging Face's `tokenizers`, and the tokens that are added to it."""

import itertools
import json
import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, offsets_of
from tokenloom.tokenizers.base import (
    BREAK,
    Located,
    NoTokensError,
    Reference,
    Tokens,
    explaining,
    joined,
    replace_rows,
)
from tokenloom.tokenizers.cuts import Cutter, WordRules
from tokenloom.tokenizers.spec import MODEL, TokenizerSpec

LONG = 2**18
"""A text of more characters than this is tokenized in pieces."""
_PIECES_AT_ONCE = 16
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), 256))
"""A byte-level vocabulary writes each of the other bytes as a character from U+0100 on."""
_BYTE_TOKEN = re.compile("<0x([89A-F][0-9A-F])>")
LEGACY = "added_tokens.json"
"""Where older tokenizers list their added tokens."""
ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_LISTS = ("additional_special_tokens", "extra_special_tokens")
_UNGUESSABLE = uuid.uuid4().hex
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@lru_cache(maxsize=2)
def _raw_values(file: bytes) -> tuple[dict[str, msgspec.Raw], dict[str, msgspec.Raw]]:
    """A tokenizer.json's keys, and those under "model". Cached, since a job asks several times."""
    raw = msgspec.json.decode(file, type=dict[str, msgspec.Raw])
    return raw, msgspec.json.decode(raw.pop("model"), type=dict[str, msgspec.Raw])


def _parsed(file: bytes) -> dict[str, Any]:
    """The large values under "model" are left as raw JSON, since every worker does this at startup."""
    raw, inner = _raw_values(file)
    model = {key: msgspec.json.decode(value) for key, value in raw.items()}
    small = {key: msgspec.json.decode(value) for key, value in inner.items() if len(value) < 1000}
    return model | {"model": inner | small}


def plain_model(spec: TokenizerSpec) -> dict[str, Any]:
    """The parsed tokenizer.json, with truncation, padding and dropout turned off."""
    model = _parsed(spec.files[MODEL])
    if "dropout" in model["model"]:
        model["model"]["dropout"] = None
    model["truncation"] = model["padding"] = None
    for token in model.get("added_tokens") or []:
        token["special"] = token.get("special") or token["id"] in (spec.bos, spec.eos)
        # Matched after Llama 2's normaliser, `</s>` would be found only where a space precedes it.
        if token["special"] and spec.special == "parse":
            token["normalized"] = token["single_word"] = False
    return model


class _Piece(msgspec.Struct, array_like=True, gc=False):
    """An entry of a Unigram vocabulary."""

    content: str
    score: msgspec.Raw


def _hide_special_pieces(
    model: dict[str, Any], only: Collection[str] | None = None
) -> dict[str, int]:
    """Stop a Unigram model from matching special tokens in text. Returns the ids of those it had.

    Its special tokens are ordinary pieces of its vocabulary. They are renamed to contain a space,
    which no word has by the time that it reaches the model.
    """
    inner = model["model"]
    if inner.get("type", "Unigram" if "unk_id" in inner else None) != "Unigram":
        return {}
    added = model.get("added_tokens") or []
    special = {token["content"] for token in added if token["special"]}
    if only is not None:
        special.intersection_update(only)
    pieces = msgspec.json.decode(msgspec.json.encode(inner["vocab"]), type=list[_Piece])
    hidden = {}
    for id, piece in enumerate(pieces):
        if piece.content in special:
            hidden[piece.content] = id
            piece.content = f" \0{id}"
    if hidden:
        inner["vocab"] = pieces
        model["added_tokens"] = [token for token in added if token["content"] not in hidden]
    return hidden


@lru_cache(maxsize=1)
def _with_hidden_pieces(plain: bytes) -> tuple[bytes, dict[str, int]]:
    """A tokenizer.json after `_hide_special_pieces`, and their ids. Cached like `_loaded`."""
    model = _parsed(plain)
    hidden = _hide_special_pieces(model)
    return msgspec.json.encode(model) if hidden else plain, hidden


@lru_cache(maxsize=2)
def _loaded(model: bytes, special_is_text: bool) -> Any:
    """Load a tokenizer. Cached, since planning and encoding ask for the same one, or two for chats."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_buffer(model)
    tokenizer.encode_special_tokens = special_is_text
    return tokenizer


@lru_cache(maxsize=2)
def _vocab_size(tokenizer: Any) -> int:
    """Cached, like `_token_sizes`, because listing a vocabulary takes a tenth of a second."""
    if type(tokenizer.model).__name__ == "Unigram":  # Its ids have no gaps.
        last = tokenizer.get_vocab_size(with_added_tokens=False) - 1
        return max([last, *tokenizer.get_added_tokens_decoder()]) + 1
    return max(tokenizer.get_vocab().values()) + 1


@lru_cache(maxsize=2)
def _token_sizes(tokenizer: Any, vocab_size: int) -> Ints:
    vocab = tokenizer.get_vocab()
    sizes = np.zeros(vocab_size, np.int64)
    sizes[list(vocab.values())] = list(map(len, vocab))
    for id, token in tokenizer.get_added_tokens_decoder().items():
        sizes[id] = len(token.content.encode())
    return sizes


def _located(tokenizer: Any, text: str) -> Located:
    encoding = tokenizer.encode(text, add_special_tokens=False)
    starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
    return np.array(encoding.ids, np.uint32), starts, ends


class HuggingFace(Reference):
    """The `Reference` for a tokenizer.json."""

    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec = spec

    def _load(self, model: dict[str, Any]) -> Any:
        return _loaded(msgspec.json.encode(model), self._spec.special == "text")

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load(plain_model(self._spec))

    @cached_property
    def encoder(self) -> Any:
        """The tokenizer to encode with, which honours `special: text` for Unigram models too."""
        if self._spec.special == "parse":
            return self._load(self._parsing_model()) if self._spec.added else self._tokenizer
        return self._known[0]

    @cached_property
    def _known(self) -> tuple[Any, dict[str, int]]:
        """A tokenizer that knows all tokens but some special ones, and the ids of those.

        It is the `encoder` where it can be, so a job that decodes nothing loads only that.
        """
        if self._spec.special == "parse":
            return self._tokenizer, {}
        model, hidden = _with_hidden_pieces(msgspec.json.encode(plain_model(self._spec)))
        return _loaded(model, True), hidden

    def _parsing_model(self) -> dict[str, Any]:
        """The model for `special: parse`, in which no text matches one of the spec's `added`."""
        model = plain_model(self._spec)
        if not self._spec.added:
            return model
        _hide_special_pieces(model, self._spec.added)
        kept = []
        for token in model["added_tokens"]:
            if token["content"] not in self._spec.added:
                kept.append(token)
            elif self._tokenizer.model.token_to_id(token["content"]) is None:
                # The library numbers these in their order, so each must keep its place.
                kept.append(token | {"content": f"<{_UNGUESSABLE}{token['id']}>"})
        return model | {"added_tokens": kept}

    @cached_property
    def vocab_size(self) -> int:  # type: ignore[override]
        return self._spec.vocab_size or _vocab_size(self._known[0])

    @cached_property
    def _cutter(self) -> Cutter:
        return Cutter(plain_model(self._spec), self._known[0])

    @cached_property
    def is_bpe(self) -> bool:
        return "merges" in plain_model(self._spec)["model"]

    def word_rules(self) -> WordRules:
        return WordRules(plain_model(self._spec), self._known[0])

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        strings = texts.to_pylist()
        long = [row for row, text in enumerate(strings) if len(text) > LONG]
        tokens = self._encode_whole(["" if len(text) > LONG else text for text in strings])
        if not long:
            return tokens
        each = [explaining(self._encode_in_pieces, strings[row]) for row in long]
        offsets = offsets_of(list(map(len, each)))
        return replace_rows(tokens, np.array(long), (np.concatenate(each), offsets))

    def _encode_whole(self, strings: list[str]) -> Tokens:
        encode = partial(self.encoder.encode_batch_fast, add_special_tokens=False)
        try:
            encodings = explaining(lambda _: encode(strings), "")
        except NoTokensError:
            encodings = [explaining(lambda text: encode([text])[0], text) for text in strings]
        offsets = offsets_of([len(encoding) for encoding in encodings])
        ids = itertools.chain.from_iterable(encoding.ids for encoding in encodings)
        return np.fromiter(ids, np.uint32, offsets[-1]), offsets

    def _encode_in_pieces(self, text: str) -> Array:
        encode = partial(self.encoder.encode_batch_fast, add_special_tokens=False)
        pieces = self._cutter.pieces(text)
        ids = []
        while batch := list(itertools.islice(pieces, _PIECES_AT_ONCE)):
            contexts = encode([text[context:start] for context, start, _ in batch])
            encodings = encode([text[context:stop] for context, _, stop in batch])
            for skipped, encoding in zip(contexts, encodings, strict=True):
                ids.append(np.array(encoding.ids[len(skipped) :], np.uint32))
        return np.concatenate(ids)

    def locate(self, text: str) -> Located:
        has_break = BREAK in text and self._spec.special == "parse"
        locate = self._locate_in_pieces if len(text) > LONG else _located
        tokenizer = self._break_remover if has_break else self.encoder
        return explaining(partial(locate, tokenizer), text)

    def _locate_in_pieces(self, tokenizer: Any, text: str) -> Located:
        pieces = []
        for context, start, stop in self._cutter.pieces(text):
            skipped = len(tokenizer.encode(text[context:start], add_special_tokens=False))
            ids, starts, ends = (each[skipped:] for each in _located(tokenizer, text[context:stop]))
            # The library's shifted offsets would run on past the cut, and only it can repeat them.
            if self._cutter.may_drift and stop < len(text) and ends[-1:].sum() != stop - context:
                return _located(tokenizer, text)
            pieces.append((ids, starts + context, ends + context))
        return joined(pieces)

    @cached_property
    def _break_remover(self) -> Any:
        """A variant that removes each `BREAK`, but only after it has matched special tokens."""
        model = self._parsing_model()
        remove = {"type": "Replace", "pattern": {"String": BREAK}, "content": ""}
        both = filter(None, [remove, model.get("normalizer")])
        return self._load(model | {"normalizer": {"type": "Sequence", "normalizers": list(both)}})

    @cached_property
    def sizes(self) -> Ints | None:
        is_byte_level = type(self._known[0].decoder).__name__ == "ByteLevel"
        return _token_sizes(self._tokenizer, self.vocab_size) if is_byte_level else None

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def spellings(self) -> tuple[list[bytes], list[bytes]]:
        tokenizer = self._tokenizer
        decoder = type(tokenizer.decoder).__name__
        if decoder != "ByteLevel":
            return _spell_by_decoding(tokenizer, self.vocab_size, decoder == "BPEDecoder")
        each = [b""] * self.vocab_size
        for token, id in tokenizer.get_vocab().items():
            each[id] = token.translate(BYTE_OF).encode("latin-1", "replace")
        for id, added in tokenizer.get_added_tokens_decoder().items():
            each[id] = added.content.encode()
        return each, each

    def token_id(self, token: str) -> int | None:
        tokenizer, hidden = self._known
        return hidden.get(token, tokenizer.token_to_id(token))

    def special_tokens(self) -> list[str]:
        tokenizer, hidden = self._known
        added = tokenizer.get_added_tokens_decoder()
        ids = {token.content: id for id, token in added.items() if token.special} | hidden
        return sorted(ids, key=ids.__getitem__)

    def added_around(self) -> tuple[list[int], list[int]]:
        encoding = self._known[0].encode("a")
        are_added = encoding.special_tokens_mask
        start = sum(itertools.takewhile(bool, are_added))
        stop = len(are_added) - sum(itertools.takewhile(bool, reversed(are_added[start:])))
        return encoding.ids[:start], encoding.ids[stop:]


def _spell_by_decoding(
    tokenizer: Any, vocab_size: int, spaces_follow: bool
) -> tuple[list[bytes], list[bytes]]:
    """Decodes each token alone, and between two others, since decoders treat a text's ends apart."""

    def decoded(lists: list[list[int]]) -> list[bytes]:
        return list(map(str.encode, tokenizer.decode_batch(lists, skip_special_tokens=False)))

    other = tokenizer.encode("a", add_special_tokens=False).ids[-1]
    one, two = map(len, decoded([[other], [other, other]]))
    before, after = (two - one, one) if spaces_follow else (one, two - one)
    between = decoded([[other, id, other] for id in range(vocab_size)])
    inside = [text[before : len(text) - after] for text in between]
    first = decoded([[id] for id in range(vocab_size)])
    undecodable = [id for id, text in enumerate(first) if text == "\ufffd".encode()]
    for id in undecodable:
        if byte := _BYTE_TOKEN.fullmatch(tokenizer.id_to_token(id)):
            inside[id] = first[id] = bytes.fromhex(byte[1])
    return inside, first


class _Added(msgspec.Struct):
    """The few keys of a tokenizer.json that show whether it needs a change."""

    added_tokens: list[dict[str, Any]] | None = None
    normalizer: Any = None


def with_configured_tokens(spec: TokenizerSpec) -> TokenizerSpec:
    """The spec, with the tokens that its configuration adds put in tokenizer.json, as transformers does."""
    if spec.kind != "huggingface":
        return spec
    had = {token["content"] for token in added_tokens(spec)}
    missing = [token for token in _configured(spec.files) if token["content"] not in had]
    return adding(spec, missing)


def with_exact_tokens(spec: TokenizerSpec, strings: Collection[str]) -> TokenizerSpec:
    """The spec, changed so that each of these strings of its vocabulary is its token wherever it stands."""
    if spec.kind != "huggingface":
        return spec
    model = msgspec.json.decode(spec.files[MODEL], type=_Added)
    had = {token["content"]: token for token in model.added_tokens or []}
    changed = []
    for string in strings:
        token = had.get(string, {"content": string, "special": True})
        if string not in had or token["single_word"] or (token["normalized"] and model.normalizer):
            changed.append(token | {"single_word": False, "normalized": False})
    return adding(spec, changed)


def without_first_space(spec: TokenizerSpec) -> TokenizerSpec:
    """The spec for text that follows a token, before which no space may be put as at a text's start."""
    if spec.kind != "huggingface":
        return spec
    model = plain_model(spec)
    if "merges" not in model["model"]:  # Unigram and WordPiece do not keep spaces anyway.
        return spec
    before = msgspec.json.encode(model)
    normalizer = model.get("normalizer") or {}
    if "normalizers" in normalizer:
        normalizer["normalizers"] = [n for n in normalizer["normalizers"] if n["type"] != "Prepend"]
    cutting = model.get("pre_tokenizer") or {}
    for each in cutting.get("pretokenizers") or [cutting]:
        if each.get("type") == "Metaspace" and each is cutting:
            each.pop("add_prefix_space", None)
            each["prepend_scheme"] = "never"
        elif each.get("type") == "ByteLevel":
            each["add_prefix_space"] = False
    after = msgspec.json.encode(model)
    return spec if after == before else replace(spec, files=spec.files | {MODEL: after})


def added_tokens(spec: TokenizerSpec) -> list[dict[str, Any]]:
    """The entries of `added_tokens` in a spec's tokenizer.json, if it has one."""
    return msgspec.json.decode(spec.files.get(MODEL, b"{}"), type=_Added).added_tokens or []


def adding(spec: TokenizerSpec, tokens: list[dict[str, Any]]) -> TokenizerSpec:
    """Adds tokens to tokenizer.json. One that is there already keeps its id, with the new flags."""
    if not tokens:
        return spec
    from tokenizers import AddedToken, Tokenizer

    tokenizer = Tokenizer.from_buffer(spec.files[MODEL])
    firsts = {token["content"]: token for token in reversed(tokens)}
    added = []
    for content in dict.fromkeys(token["content"] for token in tokens):
        flags = {flag: firsts[content][flag] for flag in _FLAGS if flag in firsts[content]}
        added.append(AddedToken(content, **flags))
    tokenizer.add_tokens(added)  # In one call, since each call indexes all the added tokens again.
    return replace(spec, files=spec.files | {MODEL: tokenizer.to_str().encode()})


def _configured(files: Mapping[str, bytes]) -> Iterator[dict[str, Any]]:
    """The tokens that a tokenizer's configuration names, in the order that they get their ids."""
    config = json.loads(files.get("tokenizer_config.json", b"{}"))
    if "added_tokens_decoder" in config:
        numbered = {int(id): token for id, token in config["added_tokens_decoder"].items()}
    else:
        config |= json.loads(files.get("special_tokens_map.json", b"{}"))
        numbered = {id: {"content": s} for s, id in json.loads(files.get(LEGACY, b"{}")).items()}
    named = [config.get(f"{role}_token") for role in ROLES]
    for listed in filter(None, map(config.get, _LISTS)):
        named += listed.values() if isinstance(listed, dict) else listed
    special = [
        (token if isinstance(token, dict) else {"content": token}) | {"special": True}
        for token in named
        if token and isinstance(token, str | dict)
    ]
    strings = {token["content"] for token in special}
    for _, token in sorted(numbered.items()):
        yield token | ({"special": True} if token["content"] in strings else {})
    yield from special
