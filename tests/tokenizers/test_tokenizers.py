import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tiktoken
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from support import EOS, build, reference, reference_ids, run_record, texts, write_jsonl
from support.gpt2_encoding import gpt2_encoding

from tokenloom import JobError, TokenloomError
from tokenloom.config.sections import TokenizerConfig
from tokenloom.tokenizers import on_gigatoken
from tokenloom.tokenizers.find import resolve
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

SAMPLES = [
    *texts(40),
    "  two  spaces\r\n\ttab ",
    "a <|endoftext|> b",
    Path(json.__file__).read_text(),
]


def documents(records, tokenizer):
    data = build(write_jsonl("in.jsonl", records), tokenizer=tokenizer, shuffle=False)
    return [document.tokens.tolist() for document in data["train"].documents]


def gpt2_folder(config=None):
    model = json.loads(Path(hf_hub_download("gpt2", "tokenizer.json")).read_text())
    Path("own").mkdir()
    Path("own/tokenizer.json").write_text(json.dumps(model))
    Path("own/config.json").write_text(json.dumps(config or {"eos_token_id": EOS}))
    return "own"


@pytest.mark.parametrize(
    ("keys", "before", "after", "backend"),
    [
        ({"name": "gpt2"}, [], [EOS], "fast"),
        ({"name": "gpt2", "backend": "reference"}, [], [EOS], "reference"),
        ({"name": "gpt2", "bos": "<|endoftext|>", "eos": False}, [EOS], [], "fast"),
        ({"name": "FacebookAI/roberta-base"}, [0], [2], "fast"),
        ({"name": "FacebookAI/roberta-base", "bos": False, "eos": 3}, [], [3], "fast"),
        ({"name": "FacebookAI/xlm-roberta-base"}, [0], [2], "fast"),
        ({"name": "google-t5/t5-small"}, [], [1], "fast"),
        ({"name": "google-bert/bert-base-uncased"}, [101], [102], "fast"),
        ({"name": "HuggingFaceTB/SmolLM2-135M-Instruct"}, [], [2], "fast"),
    ],
    ids=str,
)
def test_documents_have_their_own_librarys_tokens(keys, before, after, backend):
    samples = [text for text in SAMPLES if "<|" not in text or keys["name"] == "gpt2"]
    expected = [[*before, *reference_ids(text, keys["name"]), *after] for text in samples]
    assert documents(samples, keys) == expected
    assert run_record()["backend"] == backend


@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_a_tiktoken_encoding_gives_encode_ordinary(backend):
    encoding = tiktoken.Encoding(**gpt2_encoding())
    expected = [[*encoding.encode_ordinary(text), EOS] for text in SAMPLES]
    assert documents(SAMPLES, {"name": "tiktoken:made", "backend": backend}) == expected
    assert documents(SAMPLES, "gpt2") == expected


@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_a_special_string_is_text_unless_the_job_says_otherwise(backend):
    keys = {"name": "gpt2", "backend": backend}
    assert documents(["a<|endoftext|>"], keys)[0].count(EOS) == 1
    assert documents(["<|endoftext|>a"], keys | {"special": "parse"}) == [[EOS, 64, EOS]]


@pytest.fixture(scope="module")
def fast_gpt2():
    return DocumentTokenizer(resolve(TokenizerConfig(name="gpt2")), fast=True)


def encode_each(tokenizer, strings):
    ids, offsets = tokenizer.encode_documents(pa.array(strings, pa.large_string()))
    return [piece.tolist()[:-1] for piece in np.split(ids, offsets[1:-1])]


@given(st.lists(st.text(), min_size=1))
def test_the_fast_path_gives_the_references_tokens_for_any_text(fast_gpt2, strings):
    assert encode_each(fast_gpt2, strings) == list(map(reference_ids, strings))


def test_code_points_on_which_the_libraries_differ_get_the_references_tokens(fast_gpt2):
    # The blocks in which the latest versions of Unicode put new letters and digits.
    codes = [*range(0x10900, 0x12000), *range(0x16D00, 0x16F00), *range(0x32300, 0x33500, 16)]
    strings = [f"It{chr(code)}'s here" for code in codes]
    assert encode_each(fast_gpt2, strings) == list(map(reference_ids, strings))


def sabotage(monkeypatch, wrong_id):
    encode = on_gigatoken.Gigatoken.encode

    def wrong(self, strings):
        ids, offsets = encode(self, strings)
        return np.where(ids == wrong_id, 0, ids).astype(ids.dtype), offsets

    monkeypatch.setattr(on_gigatoken.Gigatoken, "encode", wrong)


def test_a_fast_path_that_errs_on_one_character_is_bypassed_for_it(monkeypatch):
    sabotage(monkeypatch, reference_ids("λ")[0])
    strings = ["a", "b λ c", "é"]
    assert documents(strings, "gpt2") == [[*reference_ids(text), EOS] for text in strings]


def test_the_probe_stops_a_fast_path_that_errs_on_common_text(monkeypatch):
    sabotage(monkeypatch, reference_ids(" quick")[0])
    with pytest.raises(TokenloomError, match=r"test text.*--set tokenizer\.backend=reference"):
        documents(["a"], "gpt2")


def test_the_sample_stops_a_fast_path_that_errs_on_the_jobs_text(monkeypatch):
    sabotage(monkeypatch, reference_ids(" zebra")[-1])
    with pytest.raises(TokenloomError, match=r"in\.jsonl, line \d+.*tokenizer\.backend=reference"):
        documents([f"{n} zebra" for n in range(20_000)], "gpt2")


def test_a_tokenizer_that_the_fast_path_refuses_says_so_in_one_line(capsys):
    gpt2_folder()
    model = json.loads(reference("google-t5/t5-small").to_str())
    Path("own/tokenizer.json").write_text(json.dumps(model | {"pre_tokenizer": None}))
    keys = {"name": "own/tokenizer.json", "eos": "</s>"}
    documents(["a" + " word" * 20_000], keys)
    assert capsys.readouterr().err.count("The fast path cannot run") == 1
    with pytest.raises(JobError, match="The fast path cannot run"):
        documents(["b"], keys | {"backend": "fast"})


def test_ids_above_65535_are_stored_as_uint32_even_if_only_added_tokens_have_them():
    tokenizer = type(reference()).from_str(reference().to_str())
    tokenizer.add_tokens([f"<extra{n}>" for n in range(16_000)])
    gpt2_folder()
    tokenizer.save("own/tokenizer.json")
    assert documents(["<extra15999>"], "own") == [[EOS + 16_000, EOS]]
    assert np.load("out/train/00000.tokens.npy").dtype == np.uint32


@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_saved_truncation_and_padding_are_turned_off(backend):
    tokenizer = type(reference()).from_str(reference().to_str())
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=50)
    gpt2_folder()
    tokenizer.save("own/tokenizer.json")
    text = "one two three four five six"
    assert documents([text], {"name": "own/tokenizer.json", "backend": backend}) == [
        [*reference_ids(text), EOS]
    ]


def test_a_folder_without_a_tokenizer_json_is_converted():
    Path("own").mkdir()
    reference().model.save("own")
    Path("own/tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    assert documents(["Hello there"], "own") == [[*reference_ids("Hello there"), EOS]]


def test_the_output_holds_a_tokenizer_that_makes_the_same_dataset(corpus):
    first = build("in", tokenizer="FacebookAI/roberta-base")
    shutil.copytree("out/tokenizer", "copy")
    assert build("in", "again", tokenizer="copy").digest == first.digest


def test_a_tokenizer_without_an_end_token_asks_for_one():
    with pytest.raises(JobError, match=r"tokenizer\.eos: own defines none"):
        documents(["a"], gpt2_folder(config={"model_type": "gpt2"}))


def test_several_end_tokens_are_never_guessed_between():
    with pytest.raises(JobError, match=r"tokenizer\.eos: own has several \(1, 2\)"):
        documents(["a"], gpt2_folder(config={"eos_token_id": [1, 2]}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "gpt2", "eos": "<eos>"}, "'<eos>' is not in the vocabulary"),
        ({"name": "gpt2", "pad": 60_000}, "tokenizer.pad: 60000 is not in the vocabulary"),
        ("./nope", "there is no tokenizer at ./nope"),
        ("in.jsonl", "in.jsonl is not a valid tokenizer"),
        ("no-such-owner/no-such-name", 'cannot get "no-such-owner/no-such-name"'),
        ("tiktoken:cl100k", 'Did you mean "cl100k_base"?'),
    ],
)
def test_a_wrong_tokenizer_is_explained(keys, message):
    with pytest.raises(JobError) as error:
        documents(["a"], keys)
    assert message in str(error.value)


@pytest.mark.parametrize(("growth", "loads"), [(2**40, 1), (-1, 2)])
def test_the_fast_path_starts_a_new_cache_only_when_memory_has_grown(monkeypatch, growth, loads):
    loaded, load = [], on_gigatoken._huggingface
    monkeypatch.setattr(
        on_gigatoken, "_huggingface", lambda spec: loaded.append(spec) or load(spec)
    )
    monkeypatch.setattr(on_gigatoken, "MOST_GROWTH", growth)
    tokenizer = DocumentTokenizer(resolve(TokenizerConfig(name="gpt2")), fast=True)
    tokenizer.encode("word " * 2**20)
    assert encode_each(tokenizer, SAMPLES) == list(map(reference_ids, SAMPLES))
    assert len(loaded) == loads


def small_unigram(pieces, special):
    library = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 0))
    library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    library.add_special_tokens(special)
    library.save("tokenizer.json")
    return library


@pytest.mark.parametrize(("add", "loads"), [([], 1), (["<new>"], 2)])
def test_a_unigram_tokenizer_is_loaded_once_and_once_more_to_add_tokens(monkeypatch, add, loads):
    library = small_unigram(["<unk>", "▁", "</s>", "▁Q", f"own{loads}"], ["</s>", "<far>", "<unk>"])
    library.add_special_tokens(add)
    loaded = []
    load = tokenizers.Tokenizer.from_buffer
    monkeypatch.setattr(tokenizers.Tokenizer, "from_buffer", lambda b: loaded.append(b) or load(b))
    spec = resolve(TokenizerConfig(name="tokenizer.json", eos="</s>", add=add))
    tokenizer = DocumentTokenizer(spec, fast=True)
    tokenizer.probe()
    special = ["<unk>", "</s>", "<far>", *add]
    assert tokenizer.special_ids == {token: library.token_to_id(token) for token in special}
    assert spec.vocab_size == library.get_vocab_size()
    assert tokenizer.encode("Q </s>").tolist() == [3, 1, 0]
    assert len(loaded) == loads


def test_a_special_piece_is_text_even_if_the_file_gives_it_a_stale_id():
    model = json.loads(small_unigram(["<unk>", "▁", "a", "</s>"], ["</s>"]).to_str())
    model["added_tokens"][0]["id"] = 2
    Path("tokenizer.json").write_text(json.dumps(model))
    tokenizer = DocumentTokenizer(resolve(TokenizerConfig(name="tokenizer.json", eos="</s>")))
    assert (tokenizer.eos, tokenizer.encode("a</s>").tolist()) == (3, [1, 2, 0])
