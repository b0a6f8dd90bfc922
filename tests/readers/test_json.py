import bz2
import gzip
import json
import lzma
from pathlib import Path

import pyarrow as pa
import pytest
from support import build, counts, run_record, stored, texts, write_jsonl

from tokenloom import TokenloomError
from tokenloom.readers.formats.streams import zstd

TEXTS = [*texts(40), "raw \u2028 \u0085 \f \r separators"]
LINES = [json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n" for text in TEXTS]
RECORDS = [{"a": [{"b": '],}"\\'}, []], "text": text} for text in TEXTS]
CLEAN = b"".join(LINES)


def long_window(data):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return packer.compress(data) + packer.flush()


FORMS = {
    "clean.jsonl": CLEAN,
    "upper.JSONL": CLEAN,
    "other.ndjson": CLEAN,
    "lines.json": CLEAN,
    "bom.jsonl": b"\xef\xbb\xbf" + CLEAN,
    "crlf.jsonl": CLEAN.replace(b"\n", b"\r\n"),
    "blank.jsonl": b"\n" + b" \r\n\n".join(LINES),
    "unended.jsonl": CLEAN[:-1],
    "little.jsonl": CLEAN.decode().encode("utf-16"),
    "big.jsonl": b"\xfe\xff" + CLEAN.decode().encode("utf-16-be"),
    "a.jsonl.gz": gzip.compress(CLEAN),
    "members.jsonl.gz": b"".join(map(gzip.compress, LINES)),
    "unnamed.jsonl": gzip.compress(CLEAN),
    "a.jsonl.zst": pa.compress(CLEAN, "zstd", asbytes=True),
    "frames.jsonl.zst": b"".join(pa.compress(line, "zstd", asbytes=True) for line in LINES),
    "long.jsonl.zst": long_window(CLEAN),
    "array.json": json.dumps(RECORDS, ensure_ascii=False).encode(),
    "pretty.json": b"\xef\xbb\xbf\n " + json.dumps(RECORDS, indent=2).encode() + b"\n",
    "array.json.gz": gzip.compress(json.dumps(RECORDS).encode("utf-16")),
    "a.jsonl.bz2": bz2.compress(CLEAN),
    "a.jsonl.xz": lzma.compress(CLEAN),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("tuning", [{}, {"unit_bytes": 301, "block_bytes": 100}])
def test_every_form_of_a_file_gives_the_same_records(name, tuning):
    Path("in").mkdir()
    Path("in", name).write_bytes(FORMS[name])
    data = build("in", shuffle=False, tuning=tuning)
    assert stored(data) == TEXTS
    assert [document.record for document in data["train"].documents] == list(range(len(TEXTS)))


def test_one_large_file_becomes_many_units():
    Path("in.jsonl").write_bytes(CLEAN)
    build("in.jsonl", tuning={"unit_bytes": len(CLEAN) // 8 + 1})
    assert run_record()["parts"]["made"] == 8


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst", "a.jsonl.bz2", "a.jsonl.xz"])
@pytest.mark.parametrize("missing", [1, 400])
def test_a_compressed_file_that_stops_halfway_is_an_error(name, missing):
    Path(name).write_bytes(FORMS[name][:-missing])
    with pytest.raises(TokenloomError, match=f"{name}: the file stops halfway"):
        build(name)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": null}', '"text" is null'),
        (b'{"text": 7}', '"text" is a number, not a string'),
        (b'{"body": "x", "id": 1}', 'there is no "text"; the record has "body", "id"'),
        (b'{"text": "cut', "not valid JSON"),
        (b'{"text": "a"} {"text": "b"}', "not valid JSON"),
        (b'["text"]', "the record is an array"),
        (b'{"text": "\xff"}', "byte 11 of the record is not valid UTF-8"),
        (
            b'{"text": "a", "deep": ' + b"[" * 100_000,
            "the record is nested deeper than the limit of 1,000",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("tuning", [{}, {"unit_bytes": 500, "block_bytes": 200}])
def test_a_bad_record_is_named_by_file_and_line(line, cause, tuning):
    Path("in.jsonl").write_bytes(b"".join([*LINES[:30], b"\n", line, b"\n", *LINES[30:]]))
    with pytest.raises(TokenloomError) as error:
        build("in.jsonl", tuning=tuning)
    assert str(error.value).startswith(f"in.jsonl, line 32: {cause}")
    assert not Path("out/manifest.json").exists()


def test_fields_that_the_job_does_not_use_may_hold_anything_that_python_writes():
    others = ["1", '{"a": []}', "NaN", "-Infinity", "9" * 5000, '"\\ud83d"']
    Path("in.jsonl").write_text("".join(f'{{"x": {other}, "text": "t"}}\n' for other in others))
    assert stored(build("in.jsonl")) == ["t"] * len(others)


def test_a_lone_surrogate_is_replaced_and_counted():
    Path("in.jsonl").write_text('{"text": "a\\ud83db"}\n{"text": "\\ud83d\\ude42"}\n')
    data = build("in.jsonl", shuffle=False)
    assert stored(data) == ["a\ufffdb", "🙂"]
    assert data.info()["sources"]["main"]["repaired"] == 1


def test_an_empty_text_is_dropped_and_counted():
    assert counts(build(write_jsonl("in.jsonl", ["", " ", "a"]))) == (3, 2, {"empty": 1})


def test_text_that_looks_like_a_date_or_a_number_stays_as_written():
    values = ["2024-01-02", "2024-01-02T03:04:05Z", "007", "null"]
    data = build(
        write_jsonl("in.jsonl", [{"text": v, "x": v} for v in values]),
        source={"keep": ["x"]},
        shuffle=False,
    )
    assert stored(data) == [document.columns["x"] for document in data["train"].documents] == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"text": "a"}, {"text": 1}]', 'in.json, item 2: "text" is a number'),
        ('[{"text": "a"}, {"text": "b"', "in.json: the array stops halfway, in item 2"),
        ('[{"text": "a"},]', "in.json, item 2: not valid JSON"),
        ('[{"text": "a"}] [{"text": "b"}]', "in.json: more follows the array, after item 1"),
        ('{\n  "text": "a"\n}\n', "in.json, line 1: an object is spread over several lines"),
    ],
)
def test_a_broken_array_is_named(content, message):
    Path("in.json").write_text(content)
    with pytest.raises(TokenloomError, match=message):
        build("in.json")


def test_an_empty_array_has_no_records():
    Path("in.json").write_text(" [ ]\n")
    assert counts(build("in.json")) == (0, 0, {})


def test_the_limit_on_nesting_is_exact_even_for_a_column_that_is_kept():
    lines = [
        f'{{"text": "{depth}", "x": {"[" * (depth - 1)}{"]" * (depth - 1)}}}\n'
        for depth in (900, 999, 1000, 1001)
    ]
    Path("in.jsonl").write_text("".join(lines))
    for source in ({}, {"keep": ["x"]}):
        assert stored(build("in.jsonl", source=source, on_error="skip", shuffle=False)) == [
            "900",
            "999",
            "1000",
        ]
