import json
import random
import re
import string
from collections import Counter
from pathlib import Path

import pytest
import tokenizers
from support import build, cli, reference_ids, run_record, source, write_job, write_jsonl
from support.chat_server import serving

import tokenloom
from tokenloom import Document, Token
from tokenloom.errors import JobError, TokenloomError
from tokenloom.tools.bpe import train as module
from tokenloom.tools.bpe.train import train

SHOUT = """
def shout(text):
    with open("calls.log", "a") as log:
        log.write(".")
    return text.upper()
"""


def documents(mark, count, words=10):
    """Each word begins with the mark, and the first says which document it is."""
    draw = random.Random(mark)
    vocabulary = [mark + "".join(draw.choices(string.ascii_lowercase, k=5)) for _ in range(200)]
    return [" ".join([f"{mark}{n}", *draw.choices(vocabulary, k=words)]) for n in range(count)]


@pytest.fixture
def sample(monkeypatch):
    """The texts that the library is given."""
    given = []
    fit = module.fit

    def watched(batches, *arguments):
        given[:] = [text for batch in batches for text in batch]
        return fit(iter([given]), *arguments)

    monkeypatch.setattr(module, "fit", watched)
    return given


@pytest.fixture(params=[10**8, 60_000], ids=["whole", "probes"])
def size(request, monkeypatch):
    monkeypatch.setattr(module, "SAMPLE_BYTES", request.param)
    return request.param


def trained(job, output="tok"):
    return train(job, output, 400, quiet=True)


def texts_in_train(job):
    data = tokenloom.run(job, output="out", quiet=True)
    return [document.text for document in data["train"].documents]


def shares(sample, measure=len):
    sizes = Counter()
    for text in sample:
        sizes[text.lstrip()[0]] += measure(text)
    return {mark: size / sizes.total() for mark, size in sizes.items()}


def test_the_command_writes_a_folder_for_transformers_and_the_fast_path():
    from transformers import AutoTokenizer

    held_out = documents("a", 20, words=9)
    sources = [source("web", documents("a", 300)), source("check", held_out, split="valid")]
    job = write_job({"tokenizer": "gpt2", "sources": sources})
    said = cli(
        "train-tokenizer", job, "--vocab-size", 600, "-o", "tok", "--special", "<sep>"
    ).stdout

    loaded = AutoTokenizer.from_pretrained("tok")
    assert len(loaded) == 600
    assert loaded.all_special_tokens == ["<|endoftext|>", "<sep>"]
    assert loaded.encode("<sep>") == [1]
    text = "Übung 日本語 हिन्दी\t x = 12345 ;\r\n\x00 it 's"
    assert loaded.decode(loaded.encode(text)) == text
    data = build(write_jsonl("in.jsonl", [text]), tokenizer={"name": "./tok", "backend": "fast"})
    assert run_record()["backend"] == "fast"
    assert data["train"].documents[0].tokens.tolist() == [*loaded.encode(text), loaded.eos_token_id]

    size = len("".join(held_out))
    new = sum(len(loaded.encode(each)) for each in held_out)
    present = sum(len(reference_ids(each)) for each in held_out)
    assert re.search(rf"check .* {size / new:.2f} +{size / present:.2f}\n", said)


def test_the_same_job_and_seed_give_the_same_file(size):
    job = {"sources": [source("web", documents("a", 3000))]}
    for output, seed in (("one", 0), ("same", 0), ("other", 1)):
        trained(job | {"seed": seed}, output)
    one, same, other = (
        Path(name, "tokenizer.json").read_bytes() for name in ("one", "same", "other")
    )
    assert one == same != other


def test_the_sample_is_of_train_after_the_steps_with_nothing_held_out_or_excluded(sample, size):
    texts = documents("a", 3000)
    Path("out.txt").write_text("\n".join(texts[600:900]))
    job = {
        "sources": [
            source("web", texts),
            source("test", texts[:300], split="test"),
            source("old", texts[300:600], reference=True),
            source(
                "first",
                documents("b", 2000),
                take="first",
                quota={"valid": "500 documents", "train": "500 documents"},
            ),
        ],
        "steps": [{"use": "regex", "drop": r"^a\d*7 "}, {"map": lambda text: text + "!"}],
        "splits": {"valid": 0.3},
        "dedup": "exact",
        "exclude": [{"passages": "out.txt"}],
    }
    trained(job)
    in_train = texts_in_train(job)
    assert len(sample) > 100
    assert set(sample) <= set(in_train)


def test_a_chat_whose_prompt_is_held_out_is_not_in_the_sample(sample, size):
    chats = [
        {
            "messages": [
                {"role": "user", "content": f"Ask {n % 500}"},
                {"role": "assistant", "content": text},
            ]
        }
        for n, text in enumerate(documents("a", 2000))
    ]
    job = {"sources": [source("chats", chats, messages="messages")], "splits": {"valid": 0.5}}
    trained(job)
    assert set(sample) <= set(texts_in_train(job))


def test_the_sample_has_the_weights_of_sources_in_tokens_at_any_scale(sample, size):
    long_words = [re.sub(r"(?<= )\w+", "international", text) for text in documents("b", 800)]
    sources = [
        source("a", documents("a", 4000), weight=1),
        source("b", long_words, weight=3),
        source("c", documents("c", 50), weight=0),
    ]
    result = trained({"tokenizer": "gpt2", "sources": sources, "scale": 0.01})
    in_tokens = shares(sample, lambda text: len(reference_ids(text)))
    assert in_tokens == pytest.approx({"a": 0.25, "b": 0.75}, abs=0.05)
    assert result.sources["b"].trained == sum(len(text) for text in sample if text[0] == "b")
    assert result.sources["c"].tokens


def test_the_sample_has_the_shares_of_cells_over_all_phases(sample, size):
    records = [
        {"text": text, "topic": mark}
        for mark, count in (("a", 3000), ("b", 1500), ("c", 500))
        for text in documents(mark, count)
    ]
    phases = [
        {"name": "main", "budget": "120 kB", "weights": {"a": 1, "b": 2}},
        {"name": "end", "budget": "40 kB", "weights": {"b": 1}},
    ]
    trained({"sources": [source("web", records)], "mix": {"by": "topic"}, "phases": phases})
    assert shares(sample) == pytest.approx({"a": 0.25, "b": 0.75}, abs=0.05)


def test_without_a_held_out_split_some_text_is_kept_back_to_measure_with(sample):
    texts = documents("a", 400)
    result = trained({"sources": [source("web", texts)]}).sources["web"]
    unseen = set(texts) - set(sample)
    assert len(sample) == len(set(sample))
    assert result.measured == len("".join(unseen)) > 0
    tokenizer = tokenizers.Tokenizer.from_file("tok/tokenizer.json")
    assert result.tokens == sum(len(tokenizer.encode(text)) for text in unseen)


def test_a_huge_document_without_spaces_is_cut_and_ends_the_sample_early(sample, monkeypatch):
    monkeypatch.setattr(module, "MOST_DISTINCT", 100_000)
    text = "".join(random.Random(0).choices("的一是不了人我在有他😀", k=400_000))
    result = trained({"sources": [source("han", [text])]})
    assert result.ended_early
    assert 100_000 < len("".join(sample).encode()) < 400_000
    assert all(len(piece.encode()) < 260 and piece in text for piece in sample)


def test_words_that_repeat_do_not_end_the_sample(monkeypatch):
    monkeypatch.setattr(module, "MOST_DISTINCT", 10_000)
    assert not trained({"sources": [source("web", documents("a", 4000))]}).ended_early


def test_what_cannot_give_a_sound_tokenizer_is_refused():
    job = {"sources": [source("web", ["hello"] + [f"hello {n}" for n in range(50)])]}
    with pytest.raises(JobError, match="alone take 258 ids"):
        train(job, "tok", 257, ["<a>"])
    with pytest.raises(JobError, match='plain text would give the token "hello"'):
        train(job, "tok", 400, ["hello"])
    with pytest.raises(JobError, match="leave no documents"):
        trained(job | {"steps": [{"use": "length", "min_words": 9}]})
    with pytest.raises(JobError, match="too little text in train"):
        trained({"sources": [source("check", ["a b", "c d"], split="valid")]})
    assert not Path("tok").exists()

    trained(job)
    with pytest.raises(JobError, match="pass --overwrite"):
        trained(job)
    train(job, "tok", 260, overwrite=True)
    assert len(json.loads(Path("tok/tokenizer.json").read_text())["model"]["vocab"]) == 260
    with pytest.raises(JobError, match="holds other files"):
        train(job, ".", 400, overwrite=True)


def test_replies_are_paid_for_once_by_it_and_the_run_together():
    texts = documents("a", 30)
    with serving() as server:
        step = {"use": "generate", "url": server.url, "model": "m", "prompt": "{text}"}
        job = {"sources": [source("web", texts)], "steps": [step]}
        with pytest.raises(JobError, match="keeps their replies beside the output"):
            trained(job)
        trained(job | {"output": "out"})
        assert sorted(texts_in_train(job)) == sorted(map(str.upper, texts))
        trained(job | {"output": "out"}, "again")
    assert sorted(server.prompts) == sorted(texts)


def test_max_calls_holds_for_all_of_its_draws_together(monkeypatch):
    monkeypatch.setattr(module, "SAMPLE_BYTES", 20_000)
    with serving() as server:
        step = {"use": "generate", "url": server.url, "model": "m", "prompt": "{text}"}
        job = {"sources": [source("web", documents("a", 3000))], "output": "out"}
        with pytest.raises(TokenloomError, match="max_calls"):
            trained(job | {"steps": [step | {"max_calls": 60}]})
    assert len(server.prompts) == 60


def test_results_that_a_run_cached_are_not_computed_again():
    Path("own.py").write_text(SHOUT)
    steps = [{"map": "own.py:shout", "cache": True}]
    job = {"sources": [source("web", documents("a", 30))], "steps": steps, "output": "out"}
    texts_in_train(job)
    Path("calls.log").write_text("")
    trained(job)
    assert len(Path("calls.log").read_text()) < 10  # A few are called again, to check the cache.


def test_placed_tokens_are_not_learned_as_text_and_the_jobs_added_ones_are_kept(sample):
    added = ["<fim_prefix>", "<fim_middle>", "<fim_suffix>", "<file_sep>"]
    texts = documents("a", 100)
    steps = [{"use": "fim", "rate": 1}, {"map": lambda text: Document([Token(added[3]), text])}]
    job = {"sources": [source("web", texts)], "steps": steps}
    trained(job | {"tokenizer": {"name": "bytes", "add": added}})
    assert set(sample) <= set(texts)
    data = tokenloom.run(job | {"tokenizer": "tok"}, output="out", quiet=True)
    assert data["train"].documents[0].tokens[:2].tolist() == [4, 1]
