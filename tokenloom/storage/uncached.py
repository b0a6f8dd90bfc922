"""Writes a large file without leaving it in the operating system's page cache.

Shards are as large as the parts that they are gathered from, and would evict those from memory.
Reusing the same few pages is also cheaper than allocating new ones, above all on a virtual machine.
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
    """Yield a function to call after each write, which evicts the written pages from the cache.

    It never blocks, so on a slow disk more stays cached.
    """
    if sys.platform != "linux":
        yield lambda: None
        return
    released = 0
    last: Future[None] | None = None

    def release() -> None:
        nonlocal released, last
        if file.tell() >= released + _STEP and (last is None or last.done()):
            released += _STEP
            # This starts writing dirty pages and evicts clean ones. It is only advice, so a
            # failure is ignored.
            last = thread.submit(
                os.posix_fadvise, file.fileno(), 0, released, os.POSIX_FADV_DONTNEED
            )

    with ThreadPoolExecutor(1) as thread:
        yield release
