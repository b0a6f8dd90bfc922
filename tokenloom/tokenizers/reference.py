"""Chooses the reference implementation for a tokenizer."""

from tokenloom.tokenizers.base import Reference
from tokenloom.tokenizers.on_bytes import Bytes
from tokenloom.tokenizers.on_huggingface import HuggingFace
from tokenloom.tokenizers.on_tiktoken import Tiktoken
from tokenloom.tokenizers.spec import TokenizerSpec


def reference_for(spec: TokenizerSpec) -> Reference:
    if spec.kind == "bytes":
        return Bytes()
    return HuggingFace(spec) if spec.kind == "huggingface" else Tiktoken(spec)
