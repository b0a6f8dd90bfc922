"""gigatoken, set up to do what the reference does. `checked.py` decides how far to trust it."""

import json
import tempfile

import awkward as ak
import gigatoken
import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.arrays import from_strings
from tokenloom.tokenizers.reference import TIKTOKEN_RANKS, TIKTOKEN_RULES, Tokens, plain_model
from tokenloom.tokenizers.spec import TokenizerSpec


class UnsupportedError(Exception):
    """gigatoken cannot run this tokenizer."""


class Fast:
    def __init__(self, spec: TokenizerSpec) -> None:
        try:
            self._tokenizer = _huggingface(spec) if spec.kind == "huggingface" else _tiktoken(spec)
        except (ValueError, RuntimeError, OSError) as error:
            raise UnsupportedError(str(error).partition("\n")[0]) from None

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        data, offsets = from_strings(texts)
        strings = ak.contents.ListOffsetArray(
            ak.index.Index64(offsets),
            ak.contents.NumpyArray(data, parameters={"__array__": "char"}),
            parameters={"__array__": "string"},
        )
        ids = self._tokenizer.encode_batch(ak.Array(strings), parallel=False).layout
        return np.asarray(ids.content.data), np.asarray(ids.offsets.data)


def _huggingface(spec: TokenizerSpec) -> gigatoken.Tokenizer:
    model = plain_model(spec)
    if (kind := model["model"].get("type", "BPE")) != "BPE" or "merges" not in model["model"]:
        raise UnsupportedError(f"it is not BPE{f' but {kind}' if kind != 'BPE' else ''}")
    if spec.special == "text":
        model["added_tokens"] = [t for t in model.get("added_tokens") or [] if not t["special"]]
    return gigatoken.Tokenizer.from_json(msgspec.json.encode(model))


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
        return gigatoken.Tokenizer.from_tiktoken(ranks.name, scheme, special)
