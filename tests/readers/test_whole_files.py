import codecs
import gzip
from pathlib import Path

import pytest
from support import build, counts, stored

from tokenloom.readers import units

FILES = {
    "plain": b"x = 1\r\n",
    "accents": "naïve 日本語".encode(),
    "marked": codecs.BOM_UTF8 + b"after a mark",
    "wide": "in UTF-16".encode("utf-16"),
    "packed": gzip.compress(b"in gzip"),
    "latin": "café".encode("latin-1"),
    "binary": b"a\0b",
    "large": b"long " * 2000,
    **{f"small{n}": b"%d" % n for n in range(40)},
}


@pytest.mark.parametrize("format", ["text", "auto"])
def test_small_files_give_the_records_that_the_usual_reader_does(format, monkeypatch):
    Path("in").mkdir()
    for name, content in FILES.items():
        Path("in", f"{name}.txt").write_bytes(content)
    keys = {"on_error": "skip", "tuning": {"block_bytes": 2000}, "source": {"format": format}}
    whole = []
    read_whole = units.read_whole
    monkeypatch.setattr(
        units, "read_whole", lambda *given: whole.append(read_whole(*given)) or whole[-1]
    )
    quick = build("in", **keys)
    assert sum(len(records.text) for records in whole if records) == 42
    assert {"after a mark", "in UTF-16", "in gzip", "x = 1\r\n"} < set(stored(quick))
    assert counts(quick) == (48, 46, {"bad_record": 2})
    monkeypatch.setattr(units, "may_read_whole", lambda request: False)
    assert build("in", out="usual", **keys).manifest["files"] == quick.manifest["files"]
