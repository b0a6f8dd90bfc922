"""Turns the job's `tokenizer:` into a spec, with its BOS, EOS and padding settled."""

import json
from dataclasses import replace
from typing import Any

from tokenloom.config.job import TokenizerConfig
from tokenloom.config.values import Token
from tokenloom.errors import JobError
from tokenloom.terminal import some
from tokenloom.tokenizers.base import Reference
from tokenloom.tokenizers.find import CONFIGS, find
from tokenloom.tokenizers.reference import reference_for
from tokenloom.tokenizers.spec import TokenizerSpec

_TIKTOKEN_EOS = "<|endoftext|>"


def resolve(keys: TokenizerConfig) -> TokenizerSpec:
    spec = replace(find(keys), special=keys.special)
    try:
        reference = reference_for(spec)
        vocab_size = reference.vocab_size
        declared = {role: _declared(spec, role) for role in ("bos", "eos")}
    except Exception as error:
        raise JobError(f"tokenizer: {keys.name} is not a valid tokenizer: {error}.") from None

    def settle(role: str, choice: Token, found: list[Any]) -> int | None:
        if choice is None or choice is True:
            if len(found) != 1:
                problem = (
                    f"has several ({some(list(map(str, found)))})" if found else "defines none"
                )
                raise JobError(
                    f"tokenizer.{role}: {keys.name} {problem}. Name a token or an id, as in "
                    f"--set 'tokenizer.{role}=TOKEN', or set it to false.{_candidates(reference)}"
                )
            choice = found[0]
        return None if choice is False else _token_id(reference, role, choice)

    added = reference.added_before()
    bos = settle("bos", bool(added) if keys.bos is None else keys.bos, added or declared["bos"])
    eos = settle("eos", keys.eos, declared["eos"])
    pad = eos if keys.pad is None else settle("pad", keys.pad, [])
    return replace(spec, vocab_size=vocab_size, bos=bos, eos=eos, pad=pad)


def named_tokens(keys: TokenizerConfig, spec: TokenizerSpec) -> dict[str, str]:
    """`bos_token` and the like, for a chat template. The job's own choice comes first."""
    reference, named = reference_for(spec), {}
    for role in ("bos", "eos", "pad", "unk", "sep", "cls", "mask"):
        chosen = [] if (own := getattr(spec, role, None)) is None else [own]
        declared = _declared(spec, role)
        insists = getattr(keys, role, None) is not None
        for token in (chosen + declared if insists else declared + chosen)[:1]:
            named[f"{role}_token"] = token if isinstance(token, str) else reference.decode([token])
    return named


def _declared(spec: TokenizerSpec, role: str) -> list[Any]:
    """The tokens or ids that the tokenizer's own files give this role."""
    if spec.kind != "huggingface":
        return [0 if spec.kind == "bytes" else _TIKTOKEN_EOS] if role == "eos" else []
    for name in CONFIGS:
        config = json.loads(spec.files.get(name, b"{}"))
        value = config.get(f"{role}_token") or config.get(f"{role}_token_id")
        if value is not None:
            values = value if isinstance(value, list) else [value]
            return [item["content"] if isinstance(item, dict) else item for item in values]
    return []


def _token_id(reference: Reference, role: str, token: int | str) -> int:
    found = reference.token_id(token) if isinstance(token, str) else token
    if found is None or not 0 <= found < reference.vocab_size:
        raise JobError(
            f"tokenizer.{role}: {token!r} is not in the vocabulary.{_candidates(reference)}"
        )
    return found


def _candidates(reference: Reference) -> str:
    names = reference.special_tokens()
    return f" Its special tokens are {some(names, 6)}." if names else ""
