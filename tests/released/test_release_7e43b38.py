"""Datasets that the release 7e43b38 made of `records.jsonl`, with "host" as the machine's name.

`NAME-removed` is what its `remove NAME --containing shuttle` wrote, and `cached/store` is what it
cached for `cached/job.yaml`. Change none of them.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import ROOT, cli
from support.published import leaks

import tokenloom

STORED = ROOT / "tests/released/release-7e43b38"
RECORDS = [json.loads(line) for line in (STORED / "records.jsonl").read_text("utf-8").splitlines()]
SHUTTLE = 3
KEPT = {
    "tokens": range(8),  # Record 8 is a duplicate, and record 9 is too short.
    "tokens-removed": [number for number in range(8) if number != SHUTTLE],
    "completions": range(10),
    "pairs": range(10),
    "pairs-removed": [number for number in range(10) if number != SHUTTLE],
    "documents": range(10),
}
"""The records in each dataset."""


def expected(name, number):
    """What a dataset holds of a record: its arrays as lists, or its texts."""
    record = RECORDS[number]
    if name == "documents":
        return {
            "prompt": record["question"],
            "chosen": record["answer"],
            "rejected": record["wrong"],
        }
    question, answer, wrong = (record[key].encode() for key in ("question", "answer", "wrong"))
    if name.startswith("pairs"):
        return {"prompt_ids": [*question], "chosen_ids": [*answer, 0], "rejected_ids": [*wrong, 0]}
    if name == "completions":
        mask = [0] * len(question) + [1] * (len(answer) + 1)
        return {"input_ids": [*question, *answer, 0], "loss_mask": mask}
    return {"input_ids": [*question, 0]}


def expected_in_order(name):
    documents = tokenloom.open(STORED / name)["train"].documents
    return [expected(name, document.record) for document in documents]


@pytest.mark.parametrize("name", KEPT)
def test_a_dataset_opens_whole_and_verifies(name):
    data = tokenloom.open(STORED / name)
    documents = data["train"].documents
    assert sorted(document.record for document in documents) == list(KEPT[name])
    for document in documents:
        if name == "documents":
            held = {key: getattr(document, key) for key in ("prompt", "chosen", "rejected")}
        else:
            held = {key: array.tolist() for key, array in document.arrays.items()}
        assert held == expected(name, document.record)
        assert (document.file, document.columns) == ("records.jsonl", {"id": document.record})
    assert data.search("shuttle")["count"] == (SHUTTLE in KEPT[name])
    assert data.digest in cli("verify", STORED / name).stdout


@pytest.mark.parametrize("name", KEPT)
def test_a_dataset_names_no_folder_or_machine(name):
    assert leaks(STORED / name, ['"/', "/tmp", "/home", "/work"]) == {}
    assert json.loads((STORED / name / "run.json").read_text())["hosts"] == ["host"]


@pytest.mark.parametrize("name", ["tokens", "tokens-removed", "completions"])
def test_a_loader_trains_on_each_token_once(name):
    pytest.importorskip("torch")
    batches = tokenloom.Loader(STORED / name, batch_size=2)
    labels = [label for batch in batches for label in batch["labels"].ravel().tolist()]
    due = []
    for arrays in expected_in_order(name):
        ids = arrays["input_ids"]
        mask = arrays.get("loss_mask", [1] * len(ids))
        due += [token for token, is_trained in zip(ids, mask, strict=True) if is_trained]
    assert sorted(label for label in labels if label != -100) == sorted(due)


@pytest.mark.parametrize("name", ["pairs", "pairs-removed"])
def test_pairs_load_and_export_as_three_lists(name):
    pytest.importorskip("torch")
    assert list(tokenloom.open(STORED / name)["train"].to_torch()) == expected_in_order(name)
    tokenloom.export(STORED / name, "parquet", "export")
    assert pq.read_table("export/train").to_pylist() == expected_in_order(name)


@pytest.mark.parametrize("name", ["tokens", "tokens-removed"])
def test_tokens_export_without_their_holes(name):
    tokenloom.export(STORED / name, "text", "export")
    due = b"".join(bytes(arrays["input_ids"]) for arrays in expected_in_order(name))
    assert Path("export/train/main.bin").read_bytes() == due


def test_completions_export_with_their_labels():
    tokenloom.export(STORED / "completions", "parquet", "export")
    rows = pq.read_table("export/train")["labels"].to_pylist()
    trained = bytes(label for row in rows for label in row if label != -100)
    assert sorted(trained.decode().split("\0")[:-1]) == sorted(each["answer"] for each in RECORDS)


def test_documents_export_with_both_sides():
    tokenloom.export(STORED / "documents", "documents", "export")
    rows = pq.read_table("export/train").select(["prompt", "chosen", "rejected"])
    assert rows.to_pylist() == expected_in_order("documents")


@pytest.mark.parametrize("name", ["tokens", "completions", "pairs", "documents"])
def test_a_job_gives_its_digest_again(name):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    assert tokenloom.run(f"{name}.yaml", output="again").digest == tokenloom.open(name).digest


@pytest.mark.parametrize("name", ["tokens", "pairs"])
def test_a_removal_gives_its_digest_again(name):
    cli("remove", STORED / name, "-o", "again", "--containing", "shuttle")
    assert tokenloom.open("again").digest == tokenloom.open(STORED / f"{name}-removed").digest


def test_an_index_has_the_bytes_that_it_wrote_so_its_own_still_open():
    shutil.copytree(STORED / "tokens", "out")
    cli("index", "out")
    files = sorted(Path("out/.index/train").iterdir())
    sums = [hashlib.sha256(file.read_bytes()).hexdigest()[:16] for file in files]
    assert sums == ["77ddf22bd8558f9a", "198575f1bb1024b5"]


@pytest.mark.parametrize("name", ["records.jsonl", "renamed.jsonl"])
def test_its_cached_results_are_found(name, monkeypatch):
    shutil.copytree(STORED / "cached", ".", dirs_exist_ok=True)
    shutil.copy(STORED / "records.jsonl", name)
    monkeypatch.setenv("TOKENLOOM_TEST_NO_CALLS", "1")
    data = tokenloom.run("job.yaml", output="out", overrides=[f"sources.main.path={name}"])
    found = {each.record: (each.text, each.columns["score"]) for each in data["train"].documents}
    questions = [record["question"] for record in RECORDS]
    assert found == {n: (text.upper(), len(text) + n) for n, text in enumerate(questions)}


def test_an_estimate_reads_the_cache_that_it_kept_in_an_output(monkeypatch):
    shutil.copytree(STORED / "cached", ".", dirs_exist_ok=True)
    shutil.copy(STORED / "records.jsonl", ".")
    Path("out").mkdir()
    Path("store").rename("out/.parts")
    monkeypatch.setenv("TOKENLOOM_TEST_NO_CALLS", "1")
    cli("estimate", "job.yaml", "--set", "parts=null", "--set", "output=out")
