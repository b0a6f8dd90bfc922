"""Tokens that are gathered word by word, against the library on the whole text."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, reference, run_record, texts, write_jsonl
from tokenizers import AddedToken, Regex, Tokenizer, models
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tokenloom import Document, Token
from tokenloom.tokenizers import words
from tokenloom.tokenizers.base import NoTokensError, UnsupportedError
from tokenloom.tokenizers.on_huggingface import HuggingFace
from tokenloom.tokenizers.spec import MODEL, TokenizerSpec

T5, BERT = "google-t5/t5-small", "google-bert/bert-base-uncased"
ATOMS = [
    *"aAbeqzsB17.,'`=/<>[]_#      \n\n\r\t",
    *"\xa0\x85\x0b\x0c\x1c\u2003\u2028\u3000\u200b\u200c\u200d\ufeff\xad\x00\x01\x7f\ufffd",
    *"\u0301\u0323\u0338\u093f\u0e33\u0600\u0d4e\uff9e\ufe0f\U0001f3fb¨éİßΣक日本の。，“”",
    *"한\u1100\u1161\u11a8٣½ﬁ\ufdfa▁😀\U00010940",
    *("the", " the", " q", " Q", "it's", "12345", "  ", ".\n", "a b", "tok", "é", "x" * 101),
    *("<s>", "</s>", "<mask>", "<unk>", "<extra_id_0>", "[SEP]", "[MASK]", "[sep]"),
]
SPACE_RUNS = Regex(" {2,}")
QUOTES = [norm.Replace("``", '"'), norm.Replace("''", '"')]
ADDED = [
    AddedToken("<mask>", lstrip=True, rstrip=True, special=True),
    AddedToken("tok", rstrip=True),
    AddedToken("a b"),
    AddedToken("Σ", single_word=True),
    AddedToken("#=", single_word=True, normalized=False),
]


def layouts():
    """Normalisers, pre-tokenizers and added tokens, by what they resemble."""
    charsmap = reference(T5).normalizer
    return {
        "flan-t5": ([charsmap, norm.Replace(SPACE_RUNS, " ")], pre.Metaspace(), ADDED[:1]),
        "mt5": (
            [charsmap, norm.Strip(left=False), norm.Replace(SPACE_RUNS, "▁")],
            pre.Metaspace(prepend_scheme="first"),
            [],
        ),
        "nfkc": ([norm.Nmt(), norm.NFKC(), norm.Strip()], pre.Metaspace(), ADDED),
        "albert": (
            [*QUOTES, norm.NFKD(), norm.StripAccents(), norm.Lowercase(), charsmap],
            pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
            [],
        ),
        "raw": ([], pre.Metaspace(prepend_scheme="never"), ADDED),
        "composing bert": (
            [norm.BertNormalizer(lowercase=False), norm.NFC()],
            pre.BertPreTokenizer(),
            [],
        ),
        "bert with tokens": ([norm.BertNormalizer()], pre.BertPreTokenizer(), ADDED),
        "accented token": ([norm.NFC()], pre.Metaspace(), [AddedToken("é", rstrip=True)]),
        "words": ([norm.NFKD(), norm.StripAccents(), norm.Lowercase()], pre.Whitespace(), ADDED),
    }


def unigram(normalizers, pre_tokenizer, added=()):
    """A small model with pieces across any place where a word may not end."""
    draw = random.Random(0)
    atoms = [atom.replace(" ", "▁") for atom in ATOMS[:-9]]
    pieces = {
        *"".join(atoms),
        "▁Q",
        "▁q",
        "Q",
        *("".join(draw.choices(atoms, k=2)) for _ in range(3000)),
    }
    vocabulary = [("<unk>", 0.0), *((piece, -1 - draw.random()) for piece in sorted(pieces))]
    library = Tokenizer(models.Unigram(vocabulary, unk_id=0))
    library.normalizer = norm.Sequence(normalizers)
    library.pre_tokenizer = pre_tokenizer
    library.add_tokens(list(added))
    return Tokenizer.from_str(library.to_str())  # Reading rounds the scores, which decide ties.


def cache_for(library, special="parse"):
    spec = TokenizerSpec("huggingface", "test", {MODEL: library.to_str().encode()}, special)
    return words.WordCache(HuggingFace(spec))


@cache
def pair(name):
    """The cache without `Checked`, which would hide its faults, and the library."""
    if name in (T5, BERT):
        library = Tokenizer.from_str(reference(name).to_str())
    else:
        library = unigram(*layouts()[name])
    return cache_for(library), library


def assert_same(ours, library, strings):
    ids, offsets = ours.encode(pa.array(strings, pa.large_string()))
    expected = library.encode_batch_fast(strings, add_special_tokens=False)
    for text, own, whole in zip(strings, np.split(ids, offsets[1:-1]), expected, strict=True):
        assert own.tolist() == whole.ids, ascii(text)


NAMES = [
    T5,
    BERT,
    "flan-t5",
    "mt5",
    "nfkc",
    "albert",
    "raw",
    "composing bert",
    "bert with tokens",
    "accented token",
    "words",
]


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=10)
@given(st.text(max_size=3), st.integers(0, 2**32))
def test_gathered_tokens_are_those_of_the_whole_text(name, extra, seed):
    draw = random.Random(seed)
    strings = []
    for _ in range(10):  # Of few atoms each, so that rare neighbours meet.
        atoms = [*draw.sample(ATOMS, 6), extra, " ", "a"]
        strings += ["".join(draw.choices(atoms, k=draw.randrange(25))) for _ in range(10)]
    assert_same(*pair(name), strings)


def test_a_character_that_becomes_a_space_and_is_stripped_ends_no_word():
    normalizers = [norm.Nmt(), norm.Replace(SPACE_RUNS, " "), norm.Strip()]
    library = unigram(normalizers, pre.Metaspace(prepend_scheme="never"))
    assert_same(cache_for(library), library, ["\ufffd a b", "a \ufffd b", "a\ufffd b"])


@pytest.mark.parametrize("name", [T5, BERT, "flan-t5"])
def test_a_repeated_word_is_tokenized_once(name, monkeypatch):
    ours, library = pair(name)
    given_bytes = []
    encode = ours._encoder._encode
    monkeypatch.setattr(
        ours._encoder, "_encode", lambda s: given_bytes.append(s.nbytes) or encode(s)
    )
    assert_same(ours, library, ["One “word”, नमस्ते दुनिया\nand another. " * 1000])
    assert 0 < sum(given_bytes) < 300


@pytest.mark.parametrize("limit", ["MOST_WORDS", "MOST_BYTES", "MOST_TOKENS"])
def test_a_full_cache_starts_again_and_long_words_pass_it_by(monkeypatch, limit):
    monkeypatch.setattr(words, "SLICE", 64)
    monkeypatch.setattr(words, limit, 128)
    library = pair(T5)[1]
    ours = cache_for(library)
    never_repeated = " ".join(map(str, range(2000)))
    strings = [
        "",
        "日本" * 200,
        never_repeated,
        "",
        f"a {'b' * 500} c",
        "\ufdfa" * 20,
        *texts(5),
        "",
    ]
    assert_same(ours, library, strings)
    assert ours._count <= 128


def test_threads_may_share_the_cache():
    strings = [[" ".join(f"w{n}x{m}" for m in range(500))] for n in range(8)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda some: assert_same(*pair(BERT), some), strings))


def test_a_failure_of_the_library_names_the_text_and_spoils_no_later_one(monkeypatch):
    encode = HuggingFace.encode

    def failing(self, strings):
        for text in strings.to_pylist():
            if "poison" in text:
                raise NoTokensError("it fails", text)
        return encode(self, strings)

    ours, library = pair(BERT)
    monkeypatch.setattr(HuggingFace, "encode", failing)
    monkeypatch.setattr(ours._encoder, "_encode", ours._reference.encode)
    with pytest.raises(NoTokensError) as error:
        ours.encode(pa.array(["an unseen phrase", "some poison here"], pa.large_string()))
    assert error.value.text == "some poison here"
    assert_same(ours, library, ["an unseen phrase"])


@pytest.mark.parametrize(
    "layout",
    [
        ([], None),
        ([], pre.Metaspace(split=False)),
        ([], pre.Split(Regex(r"\S+ \S+"), "isolated")),
        ([norm.Replace("e l", "x")], pre.Whitespace()),
        ([norm.Replace(SPACE_RUNS, "▁")], pre.WhitespaceSplit()),
        (
            [norm.Replace(SPACE_RUNS, " "), norm.Nmt(), norm.Replace(SPACE_RUNS, "▁")],
            pre.WhitespaceSplit(),
        ),
        (QUOTES, pre.BertPreTokenizer()),
        ([], pre.Metaspace(), [AddedToken("  ", single_word=True)]),
    ],
)
def test_a_tokenizer_whose_words_depend_on_each_other_is_refused(layout):
    with pytest.raises(UnsupportedError):
        cache_for(unigram(*layout))


def test_a_tokenizer_that_fails_on_unknown_words_is_refused():
    library = Tokenizer(models.WordLevel({"q": 0, "a": 1}))
    library.pre_tokenizer = pre.Whitespace()
    with pytest.raises(UnsupportedError):
        cache_for(library)


@pytest.mark.parametrize(("name", "token"), [(T5, "<extra_id_0>"), (BERT, "[MASK]")])
def test_a_job_with_placed_and_spelled_tokens_has_the_references_digest(name, token):
    def place(text):
        return Document(text=[text[:30], Token(token), f" {token} {text[30:]}"])

    def built(backend):
        keys = {"name": name, "backend": backend}
        return build("in.jsonl", backend, source={"steps": [{"map": place}]}, tokenizer=keys)

    write_jsonl("in.jsonl", texts(20))
    assert built("fast").digest == built("reference").digest
    assert run_record("fast")["backend"] == "fast"
