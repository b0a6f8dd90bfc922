"""One large compressed file is shared among workers."""

import dataclasses
import gzip
import json
import pickle
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, cli, run_record, skipped, stored, texts

import tokenloom
from tokenloom.config.source import FormatConfig
from tokenloom.readers.fields import Fields
from tokenloom.readers.file import InputFile, stat
from tokenloom.readers.formats.streams import zstd
from tokenloom.readers.spans import FileSpan, RecordSpan, cut_by_records
from tokenloom.storage.location import Location

SMALL_UNITS = {"unit_bytes": 4000}


def lines_of(made):
    return "".join(json.dumps({"text": text}) + "\n" for text in made).encode()


def spans_of(path, unit_bytes):
    file, request = stat(Location.of(path)), Fields("text", ()).request(300, FormatConfig())
    return cut_by_records(FileSpan(file, 0, file.size), unit_bytes, request), request


def read(span, request):
    return [text for records in span.read(request) for text in records.text.to_pylist()]


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst", "a.json.gz", "a.csv.gz"])
def test_it_gives_the_plain_files_dataset_and_provenance(name):
    made = texts()
    content = {
        "jsonl": lines_of(made),
        "json": json.dumps([{"text": text} for text in made], indent=1).encode(),
        "csv": "".join(f'"{text}"\n' for text in ["text", *made]).encode(),
    }[name.split(".")[1]]
    Path("plain.jsonl").write_bytes(lines_of(made))
    Path(name).write_bytes((gzip if name.endswith("gz") else zstd).compress(content))

    data = build(name, tuning=SMALL_UNITS)

    assert run_record()["parts"]["made"] > 4
    plain = build("plain.jsonl", "plain")
    assert data.digest == plain.digest
    assert [d.record for d in data["train"].documents] == [
        d.record for d in plain["train"].documents
    ]
    cli("verify", "out", "--sources")


@given(st.lists(st.integers(0, 31), max_size=12))
def test_spans_have_the_same_records_in_whatever_order_they_are_read(order):
    made = texts(100)
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines_of(made)))
    spans, request = spans_of("a.jsonl.gz", 1)

    for number in order:
        assert read(spans[number], request) == made[100 * number // 32 : 100 * (number + 1) // 32]


def test_a_worker_opens_the_file_once_for_all_its_spans(monkeypatch):
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines_of(texts())))
    spans, request = spans_of("a.jsonl.gz", 1)
    opened, real = [], InputFile.open
    monkeypatch.setattr(InputFile, "open", lambda *a, **k: opened.append(1) or real(*a, **k))

    assert all(read(span, request) for span in spans[::2])
    assert len(opened) == 1


def test_a_file_whose_start_misleads_is_still_shared_and_whole(monkeypatch):
    monkeypatch.setattr("tokenloom.readers.spans._SAMPLE_BYTES", 200_000)
    draw = random.Random(0)
    made = [draw.randbytes(1000).hex() for _ in range(400)] + [f"short {n}" for n in range(2000)]
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines_of(made)))
    spans, request = spans_of("a.jsonl.gz", 200_000)

    each = [read(span, request) for span in spans]

    assert [text for some in each for text in some] == made
    assert max(map(len, each)) < len(made) / 4


def test_a_bad_record_is_named_by_its_line_in_the_whole_file():
    lines = lines_of(texts()).splitlines(keepends=True)
    lines[250:250] = [b"\n", b"{broken\n"]
    Path("a.jsonl.gz").write_bytes(gzip.compress(b"".join(lines)))

    with pytest.raises(tokenloom.TokenloomError, match=r"a\.jsonl\.gz, line 252: not valid JSON"):
        build("a.jsonl.gz", tuning=SMALL_UNITS)
    data = build("a.jsonl.gz", tuning=SMALL_UNITS, on_error="skip")

    assert [(each["line"], each["record"]) for each in skipped()] == [(252, 250)]
    assert len(stored(data)) == 300


def test_a_file_that_stops_halfway_is_an_error():
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines_of(texts(3000)))[:-2000])

    with pytest.raises(tokenloom.TokenloomError, match="stops halfway"):
        build("a.jsonl.gz", tuning=SMALL_UNITS)


def test_a_span_is_sent_to_a_worker_with_every_field():
    values = {"content": b"x", "has_ranges": False, "partition": {"year": 1}, "format": "any"}
    file = InputFile(Location("/a", {"key": 1}, "/here"), 9, "version", **values)
    for span in (FileSpan(file, 1, 2, "/"), RecordSpan(file, 1, 2, "/", first=3, end=4)):
        sent = pickle.loads(pickle.dumps(span))
        assert (type(sent), dataclasses.asdict(sent)) == (type(span), dataclasses.asdict(span))
    assert len(dataclasses.fields(file)) == 3 + len(values)


def test_a_file_that_is_half_of_the_text_is_shared_though_it_is_few_of_the_bytes():
    draw = random.Random(0)
    made = lines_of(draw.randbytes(50).hex() * 2 for _ in range(400))
    Path("in").mkdir()
    Path("in/a.jsonl").write_bytes(made)
    Path("in/b.jsonl.gz").write_bytes(gzip.compress(made))
    assert 2 * Path("in/b.jsonl.gz").stat().st_size < len(made)

    build("in", tuning={"unit_bytes": len(made) // 8})

    assert run_record()["parts"]["made"] >= 16
