"""Each Python example of the manual and `examples/steps.py` runs, and does what it says."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from support import ROOT, build, counts, reference_ids, stored, write_jsonl
from support.manual import EXAMPLES, example
from support.trainers import MOSAIC, masked_by_case, reader

import tokenloom

RUN_ELSEWHERE = {
    "test_manual.py": [
        'tokenloom.open("clean")',
        "# where a document came from",
        'output="out/python"',
        "sysconfig",
        "def commented",
        "print(len(train.rows)",
    ],
    "corpus/test_custom.py": ["class Newest"],
    "jobs/test_dpo.py": ["trl.DPOTrainer"],
    "jobs/test_quality.py": ['Loader("out/quality"'],
    "loader/test_changes.py": ['"new:train": 0.25'],
    "loader/test_changes_in_training.py": ["loader.attach(trainer)"],
    "loader/test_manuals_loops.py": [
        'state=checkpoint.get("data")',
        "default_data_collator",
        "accelerator.prepare",
        "lightning.Trainer",
        "fabric.setup",
        "trl.SFTTrainer",
    ],
    "loader/test_trainers.py": ["For TorchTrainer"],
}
"""Words of the examples that other test files run."""
RUN_HERE = []
STEPS = ROOT / "examples/steps.py"


def runs(words):
    """Gives a test the example with these words, as its argument `code`."""
    RUN_HERE.append(words)
    return pytest.mark.parametrize("code", [words], indirect=True, ids=["example"])


@pytest.fixture
def code(request):
    """The example, which is also saved as example.py."""
    Path("example.py").write_text(example(request.param))
    return example(request.param)


def executed(code, **names):
    exec(code, names)
    return names


def with_step(step, records, **source):
    path = write_jsonl("in.jsonl", records)
    return build(path, source={"steps": [step], **source}, shuffle=False)


def trained_on(data):
    arrays = data["train"].documents[0].arrays
    return bytes(arrays["input_ids"][arrays["loss_mask"] > 0])


def test_every_example_has_a_test_that_runs_it():
    assert all((ROOT / "tests" / file).exists() for file in RUN_ELSEWHERE)
    elsewhere = [words for listed in RUN_ELSEWHERE.values() for words in listed]
    tested = {example(words) for words in RUN_HERE + elsewhere}
    assert [code for code in EXAMPLES if code not in tested] == []


@runs("def no_placeholders")
def test_the_first_filter_drops_with_its_reason(code):
    data = with_step({"filter": "example.py:no_placeholders"}, ["Real.", "Lorem Ipsum dolor"])
    assert counts(data) == (2, 1, {"no_placeholders.placeholder": 1})


@runs("def english")
def test_a_filter_gets_a_column_and_a_parameter(code):
    records = [{"text": str(score), "language_score": score} for score in (0.5, 0.7, 0.9)]
    assert stored(with_step({"filter": "example.py:english"}, records)) == ["0.7", "0.9"]
    assert stored(with_step({"filter": "example.py:english", "least": 0.8}, records)) == ["0.9"]


@runs("def answer_only")
def test_a_map_masks_all_but_the_answer(code):
    data = with_step({"map": "example.py:answer_only"}, [{"text": "2+2=", "answer": "4"}])
    assert stored(data) == ["2+2=4"]
    assert trained_on(data) == b"4\0"


def test_a_map_masks_by_offsets():
    assert trained_on(with_step({"map": f"{STEPS}:after_the_colon"}, ["Née: yes"])) == b" yes"


@runs("class Blocked")
def test_a_class_loads_its_file(code):
    Path("words.txt").write_text("spam eggs")
    data = with_step({"use": "example.py:Blocked", "path": "words.txt"}, ["ham", "more spam"])
    assert stored(data) == ["ham"]


@runs("def long_enough")
def test_a_batch_filter_counts_characters(code):
    data = with_step({"filter": "example.py:long_enough", "batch": True}, ["é" * 199, "e" * 200])
    assert stored(data) == ["e" * 200]


def test_a_map_makes_a_chat():
    source = {"messages": "messages", "steps": [{"map": f"{STEPS}:as_chat"}]}
    path = write_jsonl("in.jsonl", [{"question": "Why?", "answer": "So."}])
    (document,) = build(path, source=source, tokenizer=None)["train"].documents
    assert [turn["content"] for turn in document.messages] == ["Why?", "So."]


def test_a_map_makes_a_pair():
    record = {"prompt": "Q", "first": "a", "second": "b", "first_score": 1, "second_score": 2}
    keys = {name: name for name in ("prompt", "chosen", "rejected")}
    pair = with_step({"map": f"{STEPS}:by_score"}, [record], **keys)["train"].documents[0].arrays
    assert (bytes(pair["chosen_ids"]), bytes(pair["rejected_ids"])) == (b"b\0", b"a\0")


@runs('pair["prompt_ids"]')
def test_a_pair_has_three_arrays(code):
    path = write_jsonl("in.jsonl", [{"prompt": "Q", "chosen": "b", "rejected": "a"}])
    build(path, source={name: name for name in ("prompt", "chosen", "rejected")})
    assert bytes(executed(code)["pair"]["prompt_ids"]) == b"Q"


@runs('"data": table')
def test_a_table_is_a_source(code):
    executed(code, tokenloom=tokenloom, table=pa.table({"text": ["One row."]}))
    assert tokenloom.open("out")["train"].tokens[:-1].tolist() == reference_ids("One row.")


@runs("class Tables")
def test_a_source_reads_a_database(code):
    with contextlib.closing(sqlite3.connect("site.db")) as database, database:
        for table in ("articles", "comments"):
            database.execute(f"create table {table} as select 1 as id, 'Of {table}.' as body")
    data = build("site.db", source={"use": "example.py:Tables", "keep": ["id"]}, shuffle=False)
    assert stored(data) == ["Of articles.", "Of comments."]


@runs("class Lengths")
def test_an_exporter_writes_its_file(code):
    data = build(write_jsonl("in.jsonl", ["a", "bcd"]), shuffle=False)
    tokenloom.export(data, "example.py:Lengths", "data")
    assert Path("data/lengths.txt").read_text() == "2\n4\n"


def test_an_exporter_extends_litgpt():
    path = write_jsonl("in.jsonl", ["Over one thread and under the next. " * 9])
    build(path, tokenizer="gpt2", pack={"seq_len": 8}, export=f"{STEPS}:WithTokenizer")
    assert Path("out/export/litgpt/tokenizer.json").exists()
    assert list(Path("out/export/litgpt").rglob("*.bin"))


@runs("manifest.json")
def test_the_shards_are_read_and_the_digest_recomputed_without_tokenloom(code, corpus):
    data = build("in", "out/web", shuffle=False, shard_tokens=9000)
    names = executed(code)
    assert names["digest"] == data.digest
    arrays = names["arrays"]
    assert len(arrays) > 1
    assert b"".join(map(bytes, arrays)).decode() == "".join(f"{text}\0" for text in corpus)


def test_the_fineweb_job_runs_from_python():
    write_jsonl("in/0.jsonl", ["Only this page."])
    Path("jobs").mkdir()
    job = Path(shutil.copy(ROOT / "jobs/fineweb.yaml", "jobs"))
    local = job.read_text().replace("hf://datasets/HuggingFaceFW/fineweb", str(Path.cwd() / "in"))
    job.write_text(local)
    tokens = tokenloom.run("jobs/fineweb.yaml")["train"].tokens
    assert tokens[:-1].tolist() == reference_ids("Only this page.")


@runs("# mixed")
def test_a_loader_takes_streams_in_turn_or_mixed(code):
    names = ["stable", "anneal", "web", "code"]
    sources = [
        {"name": name, "path": write_jsonl(f"{name}.jsonl", [name * 200]), "stream": name}
        for name in names
    ]
    build(None, sources=sources, pack={"seq_len": 8})
    loader = executed(code, tokenloom=tokenloom)["loader"]
    assert set(loader[0].streams) == {"train/web", "train/code"}


@pytest.mark.slow
def test_olmo_core_reads_the_export_with_a_packed_config(monkeypatch):
    monkeypatch.setenv("OLMO_DATA_PREP_WORKERS", "1")
    data = masked_by_case(["ASK so", "ASK yes"], pack={"kind": "best_fit", "seq_len": 4096})
    tokenloom.export(data, "olmo", "data")
    olmo = reader("olmo_core.data")
    config = olmo.NumpyPackedFSLDatasetConfig.glob(
        "data/train/token_ids_*.npy",
        tokenizer=olmo.TokenizerConfig(vocab_size=256, eos_token_id=0, pad_token_id=0),
        sequence_length=4096,
        label_mask_paths=["data/train/labels_mask_*.npy"],
        use_array_if_local=False,
        long_doc_strategy="fragment",
        generate_doc_lengths=True,
    )
    config.work_dir = "work"
    dataset = config.build()
    dataset.prepare()
    assert sorted(dataset[0]["input_ids"][dataset[0]["label_mask"]].tolist()) == sorted(b"soyes")


@pytest.mark.slow
def test_mosaic_streaming_gives_a_model_its_batches():
    if not MOSAIC.exists():
        pytest.skip("needs Mosaic Streaming: see `make test-readers`")
    data = masked_by_case(["ASK so"] * 16, pack={"kind": "pad", "seq_len": 8})
    tokenloom.export(data, "mds", "data")
    # It has its own versions of some libraries. Its ready-made datasets would import torchvision.
    program = f"""
import sys, types
sys.path.insert(0, {str(MOSAIC)!r})
sys.modules["streaming.vision"] = sys.modules["streaming.text"] = types.ModuleType("unused")
import streaming
def model(input_ids, labels, position_ids, use_cache):
    print(list(labels.shape))
    return types.SimpleNamespace(loss=0)
dataset = streaming.StreamingDataset(local="data/train", batch_size=8, shuffle=True)
for batch in streaming.StreamingDataLoader(dataset, batch_size=8):
    loss = model(**batch, use_cache=False).loss
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "[8, 8]\n" * 2
