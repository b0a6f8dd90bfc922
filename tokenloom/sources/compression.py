"""Opens a file as UTF-8 bytes, whatever its first bytes say that it is wrapped in."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from tokenloom.errors import TokenloomError
from tokenloom.sources.base import InputFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")

_LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    # A zstd file may open with a frame that is there to be skipped.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: zstd.open(
        file, options=_LONG_WINDOW
    ),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def is_plain(head: bytes) -> bool:
    """Whether reading can start in the middle of the file."""
    return not _opener(head) and not head.startswith(_UTF16)


@contextmanager
def open_text(file: InputFile, head: bytes) -> Iterator[IO[bytes]]:
    """Positioned after any byte order mark."""
    try:
        with file.open(sequential=True) as raw:
            opener = _opener(head)
            stream: Any = opener(raw) if opener else raw
            start = stream.peek(3) if opener else head
            if start.startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            yield io.BufferedReader(_FromUtf16(stream)) if start.startswith(_UTF16) else stream
    except (EOFError, OSError, UnicodeError, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
        state = "stops halfway" if isinstance(error, EOFError) else f"is damaged ({error})"
        raise TokenloomError(f"{file.location}: the file {state}. Copy or make it again.") from None


def _opener(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)


class _FromUtf16(io.RawIOBase):
    def __init__(self, stream: IO[bytes]) -> None:
        self._text = io.TextIOWrapper(stream, "utf-16", newline="")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._text.read(max(len(buffer) // 4, 1)).encode()
        buffer[: len(data)] = data
        return len(data)
