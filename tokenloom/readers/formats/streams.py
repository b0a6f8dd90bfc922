"""Opens a file as a stream of UTF-8 bytes, decompressing and transcoding it as needed."""

import bz2
import codecs
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import pyarrow as pa
from isal import igzip, isal_zlib

from tokenloom.config.source import FormatConfig
from tokenloom.errors import ContentError, TokenloomError
from tokenloom.readers.file import ByteRange, InputFile
from tokenloom.terminal import size

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

EXPANSION = 4
"""The assumed compression ratio of a compressed file."""
COMPRESSION_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_DICTIONARY_MAGIC = b"\x37\xa4\x30\xec"
_LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": igzip.open,
    rb"\x5d\x2a\x4d\x18": lambda file: _open_with_dictionary(file),
    # A zstd file may begin with a skippable frame.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(zstd.open, options=_LONG_WINDOW),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x04\x22\x4d\x18": lambda file: pa.CompressedInputStream(file, "lz4"),
}
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
OTHER_BEGINNINGS = (*_OPENERS, *map(re.escape, [codecs.BOM_UTF8, *_BOMS]))
"""Patterns of the first bytes of a file that is not simply UTF-8."""
_ALWAYS_ALLOWED = 2**27 + 2**25
"""What a compressed file may hold however small it is: one record of the largest size."""
_BUFFER = 2**16
_LARGEST_DICTIONARY = 2**25
InflateError: type[Exception] = isal_zlib.error  # type: ignore[assignment]  # Its stub is wrong.


def without_compression(path: str) -> str:
    """A path without its compression suffix, if it has one."""
    return path.rpartition(".")[0] if path.lower().endswith(COMPRESSION_SUFFIXES) else path


def is_plain(head: bytes, encoding: str | None) -> bool:
    """Whether the file is uncompressed UTF-8, and so can be read from any offset."""
    return not _decompressor(head) and not _other_encoding(head, encoding)


@contextmanager
def open_bytes(byte_range: ByteRange, config: FormatConfig) -> Iterator[IO[bytes]]:
    """Open a range's whole file, decompressed if it is compressed."""
    file = byte_range.file
    try:
        with file.open(sequential=True) as raw:
            if decompress := _decompressor(byte_range.head):
                yield io.BufferedReader(_SizeLimited(decompress(raw), file, config), _BUFFER)
            else:
                yield raw
    except (EOFError, OSError, InflateError, zstd.ZstdError, lzma.LZMAError) as error:
        is_cut = isinstance(error, EOFError) or "Truncated" in str(error)  # As Arrow puts it.
        state = "stops halfway" if is_cut else f"is damaged ({error})"
        message = f"{file.location}: the file {state}. Copy or make it again."
        if isinstance(error, OSError) and (error.errno or not file.location.is_local):
            raise TokenloomError(message) from None  # The disk or the network may be at fault.
        raise ContentError(message, f"it {state}") from None


@contextmanager
def open_text(byte_range: ByteRange, config: FormatConfig) -> Iterator[IO[bytes]]:
    """Open a range's whole file as UTF-8 bytes, after any byte order mark. They are not validated."""
    other_encoding = None
    try:
        with open_bytes(byte_range, config) as opened:
            stream: Any = opened
            head = stream.peek(4) if _decompressor(byte_range.head) else byte_range.head
            if head.startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            elif other_encoding := _other_encoding(head, config.encoding):
                source = pa.PythonFile(stream, "r")
                transcoded = pa.transcoding_input_stream(source, other_encoding, "utf-8")
                stream = io.BufferedReader(transcoded, _BUFFER)
            yield stream
    except UnicodeError:
        raise ContentError(
            f"{byte_range.file.location}: the file is not valid {other_encoding}. "
            "Save it again as UTF-8.",
            f"it is not valid {other_encoding}",
        ) from None


def read_start(file: InputFile, count: int, config: FormatConfig) -> bytes:
    """The first `count` bytes of a file's text."""
    with open_text(ByteRange.whole(file), config) as stream:
        return stream.read(count)


def read_at_most(stream: Any, limit: int) -> bytes:
    """The rest of a stream, or `limit` bytes of it. `read(limit)` would reserve that much at once."""
    chunks = []
    while limit and (chunk := stream.read(min(limit, 4 * _BUFFER))):
        chunks.append(chunk)
        limit -= len(chunk)
    return b"".join(chunks)


def check_expansion(file: InputFile, expanded: int, config: FormatConfig) -> None:
    """Raise if a compressed file has given more than its limit of bytes, as a zip bomb does."""
    if expanded > (allowed := max(file.size * config.max_expansion, _ALWAYS_ALLOWED)):
        raise ContentError(
            f"{file.location}: its {size(file.size)} decompress to more than the limit of "
            f"{size(allowed)}. If the file is genuine, raise the source's format.max_expansion, "
            f"which is {config.max_expansion} times a file's size.",
            "it decompresses to more than format.max_expansion allows",
        )


def _decompressor(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)


def _open_with_dictionary(file: IO[bytes]) -> Any:
    """Open a zstd file whose first frame may hold its dictionary, as that of a `.warc.zst` does."""
    frame_size = int.from_bytes(file.read(8)[4:], "little")
    content = read_at_most(file, min(frame_size, _LARGEST_DICTIONARY))
    if len(content) < frame_size:
        raise OSError("its first frame is cut short, or too large for a dictionary")
    if content.startswith(ZSTD_MAGIC):  # The dictionary is compressed.
        content = zstd.ZstdDecompressor().decompress(content, _LARGEST_DICTIONARY)
    dictionary = (
        zstd.ZstdDict(content, is_raw=True) if content.startswith(_DICTIONARY_MAGIC) else None
    )
    return zstd.open(file, options=_LONG_WINDOW, zstd_dict=dictionary)


def _other_encoding(head: bytes, encoding: str | None) -> str | None:
    """The file's encoding, or None for UTF-8. A byte order mark overrides `encoding`."""
    found = next((name for bom, name in _BOMS.items() if head.startswith(bom)), encoding)
    return None if found in ("utf-8", "utf-8-sig") else found


class _SizeLimited(io.RawIOBase):
    """A decompressed stream that raises if it expands too far."""

    def __init__(self, stream: io.BufferedIOBase, file: InputFile, config: FormatConfig) -> None:
        self._stream = stream
        self._file = file
        self._config = config
        self._count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._count += count
        check_expansion(self._file, self._count, self._config)
        return count
