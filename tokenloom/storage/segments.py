"""Arrow tables or plain bytes, stored end to end in one file, each checksummed and readable on its own."""

from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import xxhash

from tokenloom.errors import TokenloomError
from tokenloom.storage.location import Location, MissingFileError

_ALIGNMENT = 64


class DamagedError(TokenloomError):
    """A file that tokenloom wrote for itself no longer holds what was written."""

    @classmethod
    def at(cls, location: Location) -> "DamagedError":
        return cls(f"{location} is damaged or gone. Run again: it will be made anew.")


@dataclass(frozen=True, slots=True)
class Segment:
    location: Location
    start: int
    stop: int
    checksum: int

    def __reduce__(self) -> tuple[Any, ...]:
        # The driver sends millions, and a dataclass's own way is several times slower.
        return Segment, (self.location, self.start, self.stop, self.checksum)

    @property
    def size(self) -> int:
        return self.stop - self.start

    def check(self) -> memoryview:
        data = self.view()
        if xxhash.xxh3_64_intdigest(data) != self.checksum:
            raise DamagedError.at(self.location)
        return data

    def read(self) -> pa.Table:
        return pa.ipc.open_stream(pa.py_buffer(self.check())).read_all()

    def peek(self) -> pa.Table:
        """`read` without the checksum, for taking a little from a large mapped table."""
        try:
            table = pa.ipc.open_stream(pa.py_buffer(self.view())).read_all()
            table.validate()
        except (pa.ArrowException, OSError):
            raise DamagedError.at(self.location) from None
        return table

    def view(self) -> memoryview:
        """The bytes, without the checksum."""
        try:
            return self.location.view(self.start, self.stop)
        except MissingFileError:
            raise DamagedError.at(self.location) from None


class SegmentWriter:
    """Appends segments to `file`, which will be stored at `location`."""

    closed = False  # Arrow asks this of a sink.

    def __init__(self, location: Location, file: IO[bytes]) -> None:
        self._location, self._file = location, file
        self._hash, self._start = xxhash.xxh3_64(), 0

    @property
    def size(self) -> int:
        """Of the segment that is being written."""
        return self._file.tell() - self._start

    def add(self, table: pa.Table) -> Segment:
        with pa.ipc.new_stream(self, table.schema) as stream:
            stream.write_table(table)
        return self.end()

    def write(self, data: bytes | memoryview | pa.Buffer) -> None:
        self._hash.update(data)
        self._file.write(data)

    def end(self) -> Segment:
        """All that was written since the last one."""
        segment = Segment(self._location, self._start, self._file.tell(), self._hash.intdigest())
        self._file.write(bytes(-segment.stop % _ALIGNMENT))
        self._start = self._file.tell()
        self._hash.reset()
        return segment


def store(location: Location, table: pa.Table) -> Segment:
    with location.create() as file:
        return SegmentWriter(location, file).add(table)
