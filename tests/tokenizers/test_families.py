"""Each family of tokenizer against its own library, on what is hardest for it."""

import json
import os
import sys
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tiktoken
import tokenizers
import transformers
from support import EOS, build, counts, reference, skipped, texts, write_jsonl
from support.gpt2_encoding import gpt2_encoding

from tokenloom import TokenloomError
from tokenloom.config.sections import TokenizerConfig
from tokenloom.tokenizers.find import resolve
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

CODE = [Path(module.__file__).read_text() for module in (json.decoder, tempfile, os)]
# `make test-unicode` takes every code point. Otherwise, a sample of the assigned and the others.
EVERY = [code for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
CODES = (
    EVERY
    if os.environ.get("TOKENLOOM_TEST_EVERY_CODE_POINT")
    else [*EVERY[:768], *EVERY[768:0x34000:37], *EVERY[::4001]]
)
BPE = [
    "gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "sentencepiece",
    "tiktoken:made",
]
OTHERS = ["google-t5/t5-small", "FacebookAI/xlm-roberta-base", "google-bert/bert-base-uncased"]


def sentencepiece():
    """A BPE with byte fallback, laid out as Llama 2's is, and trained here."""
    models, normalizers = tokenizers.models, tokenizers.normalizers
    tokenizer = tokenizers.Tokenizer(
        models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=3000, special_tokens=special, show_progress=False
    )
    tokenizer.train_from_iterator([*texts(), *CODE], trainer)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    model = json.loads(tokenizer.to_str())
    return json.dumps(model | {"pre_tokenizer": None, "added_tokens": model["added_tokens"][:3]})


@pytest.fixture(scope="module", params=BPE + OTHERS)
def pair(request, tmp_path_factory):
    """tokenloom's way to encode some texts, and the library's own."""
    name = request.param
    if name == "tiktoken:made":
        library = tiktoken.Encoding(**gpt2_encoding())
    elif name == "sentencepiece":
        name = tmp_path_factory.mktemp("own") / "own.json"
        name.write_text(sentencepiece())
        library = tokenizers.Tokenizer.from_file(str(name))
    else:
        library = reference(name)
    spec = resolve(TokenizerConfig(name=name, bos=False, eos=False))
    tokenizer = DocumentTokenizer(spec, fast=True)
    tokenizer.probe()

    def ours(strings):
        ids, offsets = tokenizer.encode_documents(pa.array(strings, pa.large_string()))
        return [piece.tolist() for piece in np.split(ids, offsets[1:-1])]

    def theirs(strings):
        if isinstance(library, tiktoken.Encoding):
            return list(map(library.encode_ordinary, strings))
        return [each.ids for each in library.encode_batch_fast(strings, add_special_tokens=False)]

    return ours, theirs


def assert_same(pair, strings, theirs=None):
    ours, theirs = pair[0](strings), theirs or pair[1](strings)
    assert [
        text for text, one, other in zip(strings, ours, theirs, strict=True) if one != other
    ] == []


def test_prose_and_code_get_the_librarys_tokens(pair):
    assert_same(pair, [*texts(), *CODE, "x = 1024  2 \n 3e8\x04\x06 ½  ²"])


def test_a_text_that_is_encoded_alone_gets_the_librarys_tokens(pair):
    for text in ["", " ", *CODE]:
        assert_same(pair, [text])


def test_code_points_in_several_contexts_get_the_librarys_tokens(pair):
    # Not the contexts that the product probes with.
    for start in range(0, len(CODES), 20_000):
        characters = map(chr, CODES[start : start + 20_000])
        assert_same(
            pair,
            [
                f"{c}The{c}re {c} 7{c}'ll\t{c}) {unicodedata.normalize('NFD', c)}"
                for c in characters
            ],
        )


@pytest.mark.slow
@pytest.mark.parametrize("character", "^ \n")
def test_a_million_of_one_character_get_the_librarys_tokens_or_are_a_bad_record(pair, character):
    strings = [f"a{character * 1_000_000}b"]
    try:
        theirs = pair[1](strings)
    except BaseException:
        with pytest.raises(TokenloomError, match="the tokenizer fails on it"):
            pair[0](strings)
    else:
        assert_same(pair, strings, theirs)


@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_a_text_that_the_library_fails_on_is_a_bad_record_on_either_path(backend):
    write_jsonl("in.jsonl", ["a", " " * 2_000_000 + "b", "c"])
    keys = {"name": "tiktoken:made", "backend": backend}
    gpt2_encoding()
    with pytest.raises(TokenloomError, match="line 2: the tokenizer fails on it"):
        build("in.jsonl", tokenizer=keys)
    assert counts(build("in.jsonl", tokenizer=keys, on_error="skip")) == (3, 2, {"bad_record": 1})
    assert skipped()[0]["line"] == 2


@pytest.mark.parametrize("name", [*BPE[:3], *OTHERS])
def test_no_document_can_forge_a_special_token(name):
    special = {
        token.content: n
        for n, token in reference(name).get_added_tokens_decoder().items()
        if token.special
    }
    forged = " ".join(f"a{token} {token}" for token in special)
    data = build(
        write_jsonl("in.jsonl", [forged]), tokenizer={"name": name, "bos": False, "eos": False}
    )
    real = {n for token, n in special.items() if "unk" not in token.lower()}
    assert not real & set(data["train"].tokens)


def test_the_file_wins_where_transformers_would_rebuild_it_differently():
    own = tokenizers.Tokenizer.from_str(reference().to_str())
    own.normalizer = tokenizers.normalizers.Lowercase()
    Path("own").mkdir()
    own.save("own/tokenizer.json")
    Path("own/tokenizer_config.json").write_text(
        '{"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|endoftext|>"}'
    )
    assert (
        transformers.AutoTokenizer.from_pretrained("own").encode("HELLO") != own.encode("HELLO").ids
    )
    data = build(write_jsonl("in.jsonl", ["HELLO"]), tokenizer="own")
    assert list(data["train"].tokens) == [*own.encode("HELLO").ids, EOS]
