"""Writes a large file without leaving it in the operating system's cache.

Shards are as large as the parts that they are gathered from, and would push those out of memory.
Using the same few pages again is also cheaper than taking fresh ones, by far on a virtual machine.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO

_STEP = 2**22


@contextmanager
def releasing(file: IO[bytes]) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each write. It never waits: on a slow disk, more stays cached."""
    if sys.platform != "linux":
        yield lambda: None
        return
    released = 0
    last: Future[None] | None = None

    def release() -> None:
        nonlocal released, last
        if file.tell() >= released + _STEP and (last is None or last.done()):
            released += _STEP
            # This sends new pages to the disk, and drops those that have arrived. It is only
            # advice, so a failure is of no account.
            last = thread.submit(
                os.posix_fadvise, file.fileno(), 0, released, os.POSIX_FADV_DONTNEED
            )

    with ThreadPoolExecutor(1) as thread:
        yield release
