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
from tokenloom.readers.file import InputFile
from tokenloom.terminal import size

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
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Text compresses by 3 to 10 times. A small file is allowed one record of the largest size.
_MOST_EXPANSION, _ALWAYS_ALLOWED = 200, 2**27 + 2**25
_BUFFER = 2**16


def is_plain(head: bytes, encoding: str | None) -> bool:
    """Whether reading can start in the middle of the file."""
    return not _opener(head) and not _foreign(head, encoding)


@contextmanager
def open_text(file: InputFile, head: bytes, encoding: str | None) -> Iterator[IO[bytes]]:
    """Positioned after any byte order mark. Bytes that are not UTF-8 are left for the reader."""
    foreign = None
    try:
        with file.open(sequential=True) as raw:
            stream: Any = raw
            if opener := _opener(head):
                stream = io.BufferedReader(_Limited(opener(raw), file), _BUFFER)
                head = stream.peek(4)
            if head.startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            elif foreign := _foreign(head, encoding):
                stream = io.BufferedReader(_Recoded(stream, foreign), _BUFFER)
            yield stream
    except UnicodeError:
        raise TokenloomError(
            f"{file.location}: the file is not valid {foreign}. Save it again as UTF-8."
        ) from None
    except (EOFError, OSError, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
        state = "stops halfway" if isinstance(error, EOFError) else f"is damaged ({error})"
        raise TokenloomError(f"{file.location}: the file {state}. Copy or make it again.") from None


def _opener(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)


def _foreign(head: bytes, encoding: str | None) -> str | None:
    """The file's encoding, if that is not UTF-8. A byte order mark has the last word."""
    found = next((name for bom, name in _BOMS.items() if head.startswith(bom)), encoding)
    return None if found in ("utf-8", "utf-8-sig") else found


class _Limited(io.RawIOBase):
    def __init__(self, stream: IO[bytes], file: InputFile) -> None:
        self._stream, self._file = stream, file
        self._left = self._allowed = max(file.size * _MOST_EXPANSION, _ALWAYS_ALLOWED)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self._left -= len(data)
        if self._left < 0:
            raise TokenloomError(
                f"{self._file.location}: its {size(self._file.size)} decompress to more than the "
                f"limit of {size(self._allowed)}. If that is meant, decompress it first."
            )
        return len(data)


class _Recoded(io.RawIOBase):
    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._text, self._waiting = io.TextIOWrapper(stream, encoding, newline=""), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        waiting = self._waiting or self._text.read(_BUFFER // 4).encode()
        data, self._waiting = waiting[: len(buffer)], waiting[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)
