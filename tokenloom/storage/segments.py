"""Arrow tables stored end to end in one file, each checksummed and readable on its own."""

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
        data = self._view()
        if xxhash.xxh3_64_intdigest(data) != self.checksum:
            raise DamagedError.at(self.location)
        return data

    def read(self) -> pa.Table:
        return pa.ipc.open_stream(pa.py_buffer(self.check())).read_all()

    def peek(self) -> pa.Table:
        """`read` without the checksum, for taking a little from a large mapped table."""
        try:
            table = pa.ipc.open_stream(pa.py_buffer(self._view())).read_all()
            table.validate()
        except (pa.ArrowException, OSError):
            raise DamagedError.at(self.location) from None
        return table

    def _view(self) -> memoryview:
        try:
            return self.location.view(self.start, self.stop)
        except MissingFileError:
            raise DamagedError.at(self.location) from None


class SegmentWriter:
    """Appends tables to `file`, which will be stored at `location`."""

    closed = False  # Arrow asks this of a sink.

    def __init__(self, location: Location, file: IO[bytes]) -> None:
        self._location, self._file = location, file
        self._hash = xxhash.xxh3_64()

    def add(self, table: pa.Table) -> Segment:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        start = self._file.tell()
        self._hash.reset()
        with pa.ipc.new_stream(self, table.schema) as stream:
            stream.write_table(table)
        return Segment(self._location, start, self._file.tell(), self._hash.intdigest())

    def write(self, data: bytes | pa.Buffer) -> None:
        self._hash.update(data)
        self._file.write(data)


def store(location: Location, table: pa.Table) -> Segment:
    with location.create() as file:
        return SegmentWriter(location, file).add(table)
