"""Segments: Arrow tables or bytes stored end to end in a file, each with its own checksum.

In a remote store they are compressed, since its network is slower than zstd.
"""

from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import xxhash

from tokenloom.errors import TokenloomError
from tokenloom.storage.location import Location, MissingFileError

_ALIGNMENT = 64
_SMALL = 2**15
"""Fewer bytes than this are quicker to read than to map."""
_ZSTD = pa.Codec("zstd", 1)


class DamagedError(TokenloomError):
    """An intermediate file is missing, or no longer holds what tokenloom wrote to it."""

    @classmethod
    def at(cls, location: Location) -> "DamagedError":
        return cls(f"{location} is damaged or gone. Run again: it will be made anew.")


@dataclass(frozen=True, slots=True)
class Segment:
    """A reference to a byte range of a file, with its checksum. It can be read on its own."""

    location: Location
    start: int
    stop: int
    checksum: int
    uncompressed: int = 0
    """Its size once it is read, if it is stored compressed. The checksum is of what is read."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The driver pickles millions of these, and the default is several times slower.
        return Segment, (self.location, self.start, self.stop, self.checksum, self.uncompressed)

    @property
    def size(self) -> int:
        """The memory that it takes to read it."""
        return self.uncompressed or self.stop - self.start

    def check(self) -> memoryview:
        """The segment's bytes, after verifying their checksum."""
        data = self.view()
        if xxhash.xxh3_64_intdigest(data) != self.checksum:
            raise DamagedError.at(self.location)
        return data

    def read(self) -> pa.Table:
        """The segment's Arrow table, after verifying its checksum."""
        return pa.ipc.open_stream(pa.py_buffer(self.check())).read_all()

    def peek(self) -> pa.Table:
        """Like `read` but skips the checksum, to take a few rows from a large mapped table."""
        try:
            table = pa.ipc.open_stream(pa.py_buffer(self.view())).read_all()
            table.validate()
        except (pa.ArrowException, OSError):
            raise DamagedError.at(self.location) from None
        return table

    def view(self) -> memoryview:
        """The segment's bytes, unverified."""
        try:
            fetch = self.location.read if self.size < _SMALL else self.location.view
            data = memoryview(fetch(self.start, self.stop))
            if self.uncompressed:
                return memoryview(_ZSTD.decompress(data, self.uncompressed, asbytes=True))
            return data
        except (MissingFileError, OSError):
            raise DamagedError.at(self.location) from None


class SegmentWriter:
    """Appends segments to `file`, which will be stored at `location`."""

    closed = False  # Arrow requires this attribute of a file that it writes to.

    def __init__(self, location: Location, file: IO[bytes]) -> None:
        self._location = location
        self._file = file
        self._hash = xxhash.xxh3_64()
        self._start = 0
        self.size = 0
        """The bytes given so far for the current segment."""

    def add(self, table: pa.Table) -> Segment:
        """Write `table` and end the segment."""
        with pa.ipc.new_stream(self, table.schema) as stream:
            stream.write_table(table)
        return self.end()

    def write(self, data: bytes | memoryview | pa.Buffer) -> None:
        self._hash.update(data)
        size = memoryview(data).nbytes
        self.size += size
        # Each piece is a frame of its own, and so each column gets a code that suits it.
        self._file.write(data if self._location.is_local or not size else _ZSTD.compress(data))

    def end(self) -> Segment:
        """End the current segment, which holds all that was written since the previous one."""
        stop = self._file.tell()
        uncompressed = 0 if self._location.is_local else self.size
        segment = Segment(self._location, self._start, stop, self._hash.intdigest(), uncompressed)
        self._file.write(bytes(-stop % _ALIGNMENT))
        self._start = self._file.tell()
        self.size = 0
        self._hash.reset()
        return segment


def store(location: Location, table: pa.Table) -> Segment:
    """Write `table` as a file of one segment."""
    with location.create() as file:
        return SegmentWriter(location, file).add(table)
