import pickle

import datasets
import pytest
import torch
from support import build, texts, write_jsonl

import tokenloom
from tokenloom import Document, JobError
from tokenloom.loader import tables


def vowels(text):
    mask = [character in "aeiou" for character in text]
    return Document(arrays={"input_ids": list(text.encode()), "loss_mask": mask})


def masked(made, **keys):
    source = {"steps": [{"map": vowels}]}
    return build(write_jsonl("in.jsonl", made), source=source, shuffle=False, **keys)["train"]


def test_both_kinds_of_dataset_have_the_rows_with_their_labels_and_positions(monkeypatch):
    monkeypatch.setattr(tables, "_TABLE_TOKENS", 8)
    train = masked(["abe", "io", "tutu"], pack={"seq_len": 4}, shard_tokens=4)
    columns = {
        "input_ids": [list(b"abei"), list(b"otut"), list(b"u\0\0\0")],
        "labels": [[97, -100, 101, 105], [111, -100, 117, -100], [117, -100, -100, -100]],
        "position_ids": [[0, 1, 2, 0], [0, 0, 1, 2], [0, 0, 1, 2]],
    }
    rows = pickle.loads(pickle.dumps(train.to_torch()))
    assert {name: [row[name].tolist() for row in rows] for name in rows[-1]} == columns
    assert {tensor.dtype for tensor in rows[0].values()} == {torch.int64}
    assert train.to_datasets().to_dict() == columns
    assert train.to_datasets(9)[0]["input_ids"] == list(b"abeiotutu")
    assert train.to_torch(9)[0]["input_ids"].tolist() == list(b"abeiotutu")


def test_without_rows_each_document_is_whole_though_it_outlasts_shards(monkeypatch):
    monkeypatch.setattr(tables, "_TABLE_TOKENS", 4)
    train = masked(made := ["weave", "a", "the loom " * 9, "thread", "it"], shard_tokens=16)
    assert train.to_datasets().to_dict() == {
        "input_ids": [list(text.encode()) for text in made],
        "labels": [[ord(c) if c in "aeiou" else -100 for c in text] for text in made],
    }
    with pytest.raises(JobError, match="Give the length of a window"):
        train.to_torch()


def test_documents_are_what_load_dataset_reads_and_other_columns_are_not_served_from_the_cache():
    for score in (1, 2):
        chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        sources = [
            {"name": "a", "path": "a.jsonl", "keep": ["score"]},
            {"name": "b", "path": write_jsonl("b.jsonl", [{"m": chat}]), "messages": "m"},
        ]
        write_jsonl("a.jsonl", [{"text": text, "score": score} for text in texts(20)])
        train = tokenloom.run({"sources": sources}, output=f"out{score}", engine="inline")["train"]
        expected = datasets.load_dataset(f"out{score}", split="train", cache_dir="c")
        assert train.to_datasets().to_list() == expected.to_list()
        assert set(train.to_datasets()["score"]) == {score, None}
    with pytest.raises(JobError, match="tokenizer"):
        train.to_datasets(seq_len=8)
