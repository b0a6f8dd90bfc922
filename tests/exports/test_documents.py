import json
from pathlib import Path

import datasets
import pytest
from support import build, build_both_ways, texts, write_jsonl

import tokenloom
from tokenloom import Document, TokenloomError
from tokenloom.exports import documents

TEXTS = sorted(set(texts(60)))


def scored(text):
    return Document(text.upper(), columns={"score": len(text) / 2})


@pytest.mark.parametrize("pack", [{}, {"kind": "best_fit", "seq_len": 50}])
def test_each_cleaned_text_comes_once_with_its_columns_and_scores(pack):
    path = write_jsonl("in.jsonl", [{"text": text, "id": n} for n, text in enumerate(TEXTS)])
    source = {"name": "main", "path": path, "keep": ["id"], "steps": [{"map": scored}]}
    build_both_ways([source], export="documents", budget=20_000, pack=pack, shard_tokens=5000)
    rows = datasets.Dataset.from_parquet("out/export/documents/train/*", cache_dir="cache")
    assert sorted(rows, key=lambda row: row["id"]) == [
        {"text": text.upper(), "source": "main", "id": n, "score": len(text) / 2}
        for n, text in enumerate(TEXTS)
    ]


def test_a_dataset_without_its_text_is_decoded_if_that_gives_the_text_back():
    data = build(write_jsonl("in.jsonl", TEXTS), tokenizer="gpt2", shuffle=False)
    tokenloom.export(data, "documents", "text", options={"type": "jsonl", "provenance": True})
    assert list(map(json.loads, Path("text/train/00000.jsonl").read_bytes().splitlines())) == [
        {"text": text, "source": "main", "file": "in.jsonl", "record": n}
        for n, text in enumerate(TEXTS)
    ]
    lossy = build("in.jsonl", tokenizer={"name": "google-bert/bert-base-uncased", "eos": "[SEP]"})
    with pytest.raises(TokenloomError, match="do not give back its text"):
        tokenloom.export(lossy, "documents", "lossy")


def test_texts_are_joined_from_their_tokens_in_each_batch_and_shard(monkeypatch):
    monkeypatch.setattr(documents, "_BATCH_DOCUMENTS", 7)
    monkeypatch.delattr(documents, "_decoded")
    keys = {"tokenizer": {"name": "gpt2", "bos": 0}, "shard_tokens": 640}
    data = build(write_jsonl("in.jsonl", TEXTS), **keys)
    tokenloom.export(data, "documents", "text", options={"type": "jsonl"}, engine="inline")
    lines = b"".join(map(Path.read_bytes, Path("text/train").iterdir())).splitlines()
    assert sorted(json.loads(line)["text"] for line in lines) == TEXTS
