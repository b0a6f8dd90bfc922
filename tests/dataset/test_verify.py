import hashlib
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, cli


@pytest.fixture(autouse=True)
def dataset(corpus):
    build("in", shard_tokens=10_000, export="bin")


def test_an_intact_dataset_passes_and_its_sums_need_no_tokenloom():
    assert "intact" in cli("verify", "out").stdout
    listed = dict(
        line.split("  ")[::-1] for line in Path("out/SHA256SUMS").read_text().splitlines()
    )
    files = {str(f.relative_to("out")): f for f in Path("out").rglob("*") if f.is_file()}
    del files["SHA256SUMS"], files["run.json"]
    assert listed == {name: hashlib.sha256(f.read_bytes()).hexdigest() for name, f in files.items()}


def test_a_flipped_bit_a_missing_file_and_a_truncated_one_are_each_named():
    for name in ("train/00001.tokens.npy", "export/bin/train.bin"):
        data = bytearray(Path("out", name).read_bytes())
        data[5000] ^= 1
        Path("out", name).write_bytes(data)
    Path("out/train/00000.docs.parquet").unlink()
    with open("out/train/00002.tokens.npy", "r+b") as file:
        file.truncate(999)
    assert cli("verify", "out", status=1).stdout.splitlines() == [
        "out/export/bin/train.bin: changed, its checksum does not match.",
        "out/train/00000.docs.parquet: missing.",
        "out/train/00001.tokens.npy: changed, its checksum does not match.",
        "out/train/00002.tokens.npy: truncated, 999 bytes where 10,128 are due.",
    ]


def test_a_change_that_is_covered_up_in_the_list_of_files_still_breaks_the_digest():
    manifest = json.loads(Path("out/manifest.json").read_text())
    table = pq.read_table("out/train/00000.docs.parquet")
    pq.write_table(
        table.set_column(1, "length", pa.array([1] * len(table))), "out/train/00000.docs.parquet"
    )
    Path("out/train/00001.tokens.npy").write_bytes(b"other")
    for name in ("train/00000.docs.parquet", "train/00001.tokens.npy"):
        data = Path("out", name).read_bytes()
        manifest["files"][name] = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    manifest["sources"]["main"]["read"] += 1
    Path("out/manifest.json").write_text(json.dumps(manifest))
    found = cli("verify", "out", status=1).stdout
    assert "00000.docs.parquet: its documents are not the ones" in found
    assert "the digest is not that of the shards" in found
    assert "records read from main" in found
    assert "SHA256SUMS and manifest.json disagree" in found
