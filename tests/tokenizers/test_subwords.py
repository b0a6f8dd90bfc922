"""Unigram and WordPiece in kernels, against the library, with small vocabularies full of ties."""

import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import reference
from tokenizers import AddedToken, Tokenizer, models
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tokenloom.tokenizers.on_huggingface import HuggingFace
from tokenloom.tokenizers.spec import MODEL, TokenizerSpec
from tokenloom.tokenizers.subwords import Subwords, fastest_for

LETTERS = "aab▁#,é日😀"
ATOMS = [*LETTERS, *"    \n\t\xa0\0AEz\u0301", "<unk>", "##", "ab"]
PRE_TOKENIZERS = [
    pre.BertPreTokenizer(),
    pre.WhitespaceSplit(),
    pre.Metaspace(replacement="#"),
    *(pre.Metaspace(prepend_scheme=scheme) for scheme in ("always", "first", "never")),
    pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
    pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="never")]),
]
NORMALIZERS = [None, norm.NFC(), norm.Strip(), norm.BertNormalizer(), norm.Prepend("▁")]
ADDED = [AddedToken("ea"), AddedToken("AE", normalized=False), AddedToken("z,", lstrip=True)]


def pieces(draw):
    return ["".join(draw.choices(LETTERS, k=draw.choice([1, 2, 2, 3]))) for _ in range(40)]


def unigram(draw):
    has_bytes = draw.random() < 0.3
    strings = [*pieces(draw), "<unk>z", "<unk><unk>"]  # Some are there twice.
    if has_bytes:
        strings += [f"<0x{byte:02X}>" for byte in range(240)]
    scores = [-1.0, -2.0, -3.0, -0.1, -0.2, -0.3, -draw.random(), -30.0]
    vocabulary = [("<unk>", 0.0), *((string, draw.choice(scores)) for string in strings)]
    return models.Unigram(vocabulary, 0, has_bytes)


def wordpiece(draw):
    prefix = draw.choice(["##", "", "@"])
    strings = dict.fromkeys(["<unk>", *pieces(draw), *(prefix + each for each in pieces(draw))])
    return models.WordPiece(
        {string: id for id, string in enumerate(strings)},
        unk_token="<unk>",
        continuing_subword_prefix=draw.choice([prefix, prefix, "none"]),
        max_input_chars_per_word=draw.choice([3, 100]),
    )


def ours_for(library, special="parse"):
    spec = TokenizerSpec("huggingface", "test", {MODEL: library.to_str().encode()}, special)
    return fastest_for(HuggingFace(spec))


def encoded(ours, strings):
    ids, offsets = ours.encode(pa.array(strings, pa.large_string()))
    return [each.tolist() for each in np.split(ids, offsets[1:-1])]


@pytest.mark.parametrize("model", [unigram, wordpiece])
@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_the_kernels_give_the_librarys_tokens(model, seed):
    draw = random.Random(seed)
    library = Tokenizer(model(draw))
    library.normalizer = draw.choice(NORMALIZERS)
    library.pre_tokenizer = draw.choice(PRE_TOKENIZERS)
    library.add_tokens(draw.sample(ADDED, draw.randrange(3)))
    ours = ours_for(library)
    assert isinstance(ours, Subwords)
    strings = ["".join(draw.choices(ATOMS, k=draw.randrange(12))) for _ in range(60)]
    expected = Tokenizer.from_str(library.to_str()).encode_batch_fast(strings)
    assert encoded(ours, strings) == [each.ids for each in expected]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google-bert/bert-base-uncased"])
def test_plain_text_needs_only_the_librarys_normaliser(name, monkeypatch):
    strings = ["Übergröße, 日本語のテキスト\n\nहिन्दी 0.0000000 ......... aaaaaaaaaaa"]
    expected = reference(name).encode(strings[0], add_special_tokens=False).ids
    ours = ours_for(reference(name), "text")
    monkeypatch.delattr(HuggingFace, "encode")
    assert encoded(ours, strings) == [expected]


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        pre.Whitespace(),
        pre.Metaspace(split=False),
        pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")]),
    ],
)
def test_another_pre_tokenizer_is_left_to_the_library(pre_tokenizer):
    library = Tokenizer(unigram(random.Random(0)))
    library.pre_tokenizer = pre_tokenizer
    assert isinstance(ours_for(library), HuggingFace)
