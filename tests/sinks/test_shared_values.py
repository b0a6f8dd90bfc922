"""The pieces of a record share the kept columns that they inherit, until the shards are written."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, write_jsonl

from tokenloom import Document


def paragraphs(text):
    return [Document(word, columns={"raw": "own"} if word == "b" else {}) for word in text.split()]


@pytest.mark.parametrize(("tuning", "later"), [({}, []), ({"gather_bytes": 1}, ["dedup"])])
def test_each_piece_gets_its_records_kept_value_and_the_parts_hold_few_copies(tuning, later):
    raws = ["x" * 20_000, None, "y" * 20_000]
    words = [f"w{n}" for n in range(100)]
    texts = [" ".join(["a", "b", *words]), "c d", "e f"]
    path = write_jsonl(
        "in.jsonl", [{"text": t, "raw": r} for t, r in zip(texts, raws, strict=True)]
    )
    source = {"keep": "raw", "steps": [{"map": paragraphs}, *later]}
    build(path, source=source, shuffle=False, tuning=tuning, parts="parts")
    table = pa.concat_tables(map(pq.read_table, sorted(Path("out/train").glob("*.parquet"))))
    assert table["raw"].to_pylist() == [
        raws[0],
        "own",
        *[raws[0]] * 100,
        None,
        None,
        *[raws[2]] * 2,
    ]
    stored = sum(file.stat().st_size for file in Path("parts").rglob("*") if file.is_file())
    assert 40_000 < stored < 400_000
