import errno
import hashlib
import os
import random
import sys
import threading
from pathlib import Path

import pytest

from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.location import Location

DATA = random.Random(0).randbytes(9 * 2**20 + 5)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is given the advice")
def test_a_bulk_write_is_whole_though_the_cache_cannot_be_released(monkeypatch):
    threads = []

    def refuse(*arguments):
        threads.append(threading.current_thread())
        raise OSError(errno.ENOSYS, "no such call")

    monkeypatch.setattr(os, "posix_fadvise", refuse)
    folder = SummedFolder(Location.of("out"))
    with folder.create("file") as file:
        file.write(b"head")
        file.write_bulk(memoryview(DATA))
    expected = b"head" + DATA
    assert Path("out/file").read_bytes() == expected
    assert folder.sums["file"]["sha256"] == hashlib.sha256(expected).hexdigest()
    assert threads
    assert threading.current_thread() not in threads
