"""Adds a job's own special tokens to its tokenizer, in files that transformers loads with the same ids."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokenloom.arrays import to_strings
from tokenloom.errors import JobError
from tokenloom.tokenizers.on_huggingface import BYTE_OF, added_tokens, adding
from tokenloom.tokenizers.spec import MODEL, TIKTOKEN_RANKS, TIKTOKEN_RULES, TokenizerSpec
from tokenloom.tokenizers.tokenizer import reference_for

_CONFIG = "tokenizer_config.json"
_FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
_GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}


def with_added_tokens(spec: TokenizerSpec, strings: Sequence[str]) -> TokenizerSpec:
    """The spec, in which each string is a special token that no text gives. New ones get the next ids."""
    if not strings:
        return spec
    if spec.kind == "bytes":
        model = _byte_level_model({bytes([byte]): byte for byte in range(256)}, {}, None)
        config = json.dumps(_GENERIC | {"eos_token_id": 0}).encode()
        spec = replace(spec, kind="huggingface", files={MODEL: model, _CONFIG: config})
    spec = _in_tiktoken(spec, strings) if spec.kind == "tiktoken" else _in_model(spec, strings)
    spec = replace(spec, added=tuple(strings))
    reference = reference_for(spec)
    ids, offsets = reference.encode(to_strings([string.encode() for string in strings]))
    for string, start, stop in zip(strings, offsets, offsets[1:], strict=False):
        if reference.token_id(string) in ids[start:stop]:
            raise _ordinary(spec, string)
    return spec


def _ordinary(spec: TokenizerSpec, string: str) -> JobError:
    return JobError(
        f'tokenizer.add: "{string}" is an ordinary token of {spec.name} already, which any document '
        "can hold. Choose a string that it lacks, such as <|name|>."
    )


def _in_model(spec: TokenizerSpec, strings: Sequence[str]) -> TokenizerSpec:
    reference = reference_for(spec)
    had = {token["content"] for token in added_tokens(spec)}
    for string in strings:
        # A Unigram model may have it as a piece of its own that is meant as a control token.
        if string not in had and string[0] not in "<[" and reference.token_id(string) is not None:
            raise _ordinary(spec, string)
    spec = adding(spec, [{"content": string, **_FLAGS} for string in strings])
    config = json.loads(spec.files.get(_CONFIG, b"{}"))
    if not config and "config.json" not in spec.files:
        config = dict(_GENERIC)
    # transformers takes the added tokens from here, if the configuration lists any.
    config["added_tokens_decoder"] = {str(token.pop("id")): token for token in added_tokens(spec)}
    return replace(spec, files=spec.files | {_CONFIG: json.dumps(config, indent=2).encode()})


def _in_tiktoken(spec: TokenizerSpec, strings: Sequence[str]) -> TokenizerSpec:
    """tiktoken still encodes. The tokenizer.json beside its files is for transformers."""
    rules = json.loads(spec.files[TIKTOKEN_RULES])
    lines = map(bytes.split, spec.files[TIKTOKEN_RANKS].splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    special = rules["special_tokens"]
    for string in strings:
        if string.encode() in ranks:
            raise _ordinary(spec, string)
        special.setdefault(string, max([*special.values(), *ranks.values()]) + 1)
    config = dict(_GENERIC)
    if "<|endoftext|>" in special:
        config["eos_token"] = "<|endoftext|>"
    files = {
        TIKTOKEN_RULES: json.dumps(rules, sort_keys=True).encode(),
        MODEL: _byte_level_model(ranks, special, rules["pattern"]),
        _CONFIG: json.dumps(config).encode(),
    }
    return replace(spec, files=spec.files | files)


def _byte_level_model(
    ranks: Mapping[bytes, int], special: Mapping[str, int], pattern: str | None
) -> bytes:
    """A tokenizer.json that encodes as tiktoken does with these ranks."""
    alphabet = {byte: character for character, byte in BYTE_OF.items()}
    vocab = {token.decode("latin-1").translate(alphabet): rank for token, rank in ranks.items()}
    # tiktoken merges any two tokens that make a third, and the third with the lowest rank first.
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(vocab, key=vocab.__getitem__)
        for cut in range(1, len(token))
        if token[:cut] in vocab and token[cut:] in vocab
    ]
    cutting: dict[str, Any] = _BYTE_LEVEL | {"use_regex": not pattern}
    if pattern:
        # The two libraries' regular expressions give these other meanings.
        regex = pattern.replace("{1,3}+", "{1,3}").replace("+$", r"+\z")
        split = {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}
        cutting = {"type": "Sequence", "pretokenizers": [split | {"invert": False}, cutting]}
    by_id = sorted((id, string) for string, id in special.items())
    model = {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": string, **_FLAGS} for id, string in by_id],
        "pre_tokenizer": cutting,
        "decoder": _BYTE_LEVEL,
        "model": {
            "type": "BPE",
            "ignore_merges": bool(merges),
            "vocab": vocab | dict(special),
            "merges": merges,
        },
    }
    return json.dumps(model, ensure_ascii=False).encode()
