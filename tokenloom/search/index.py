"""Builds and opens a dataset's indexes: an FM-index (Ferragina and Manzini 2000) for each shard.

An index is of bytes and not of tokens, so it finds a text however the tokenizer cut it. It is read a
page at a time and never mapped, so a search takes little memory, and works on a URL.

The file is a cache, and no part of the dataset's format. Each of its pages ends in an xxh3-64. The
first pages describe `_ROWS` sorted suffixes each: running counts, a bitmap of the suffixes whose
position is stored, and the Burrows-Wheeler transform. Those positions follow, then the documents'
starts, and last a header with a hash of the digest and the tokenizer.
"""

import bisect
import itertools
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import xxhash

from tokenloom.arrays import Array, Ints, offsets_of
from tokenloom.dataset.manifest import INDEX, ShardEntry
from tokenloom.dataset.stored import ShardId, StoredDataset
from tokenloom.errors import TokenloomError
from tokenloom.executors.choose import EngineChoice
from tokenloom.hashing import fingerprint
from tokenloom.progress import Reporter
from tokenloom.search.parallel import on_each
from tokenloom.search.texts import DatasetTexts
from tokenloom.storage.location import MissingFileError

VERSION = 1
LONGEST = 2**31 - 1
"""The most bytes of text in one index."""
_ROWS = 4096
"""The suffixes that a page describes."""
_SPACING = 16
"""Every so many positions of the text are stored, or *marked*. It is a power of two."""
_END = 0xFF
# A page has a count for each byte and for the marks, then the marks, the letters and a checksum.
_MARKS = 4 * 257
_LETTERS = _MARKS + _ROWS // 8
_BODY = _LETTERS + _ROWS
_PAGE = _BODY + 8
_NUMBERS = _BODY // 4
_CHUNK = 256 * _ROWS
_HEADER = struct.Struct("<32s3I256I")
_number = struct.Struct("<I").unpack_from

_MEMORY_PER_BYTE = 10
"""The bytes that building an index takes for each byte of text: 6.5 for prose, and this for noise."""
_BYTES_PER_TOKEN = 5


class UnusableIndexError(TokenloomError):
    """An index is of other data, or damaged."""


def pages_of(text: Array, starts: Ints, identity: str) -> Iterator[bytes]:
    """The file for `text`, whose documents begin at `starts` and each end in the byte 0xFF."""
    from tokenloom.kernels.suffixes import describe_rows, sorted_suffixes

    suffixes, transform = sorted_suffixes(text)
    samples = []
    totals = np.zeros(257, np.int64)
    numbers = itertools.count()

    def checksummed(content: Array) -> bytes:
        bodies = map(bytes, content.view(np.uint8).reshape(-1, _BODY))
        return b"".join(body + xxhash.xxh3_64_digest(body, next(numbers)) for body in bodies)

    for first in range(0, len(text) + 1, _CHUNK):
        chunk = suffixes[first : first + _CHUNK]
        pages = min(len(chunk) // _ROWS + 1, _CHUNK // _ROWS)
        letters = transform[first : first + _CHUNK]
        marks = np.zeros((pages, _ROWS // 8), np.uint8)
        counts = np.zeros((pages, 257), np.int64)
        # A search never steps back over the end of a text, so each start has its position stored.
        samples.append(describe_rows(chunk, letters, _SPACING, _END, marks, counts))
        before = (totals + np.cumsum(counts, axis=0) - counts).astype("<u4")
        totals += counts.sum(axis=0)
        letters = np.pad(letters, (0, pages * _ROWS - len(chunk))).reshape(pages, -1)
        yield checksummed(np.hstack([before.view(np.uint8), marks, letters]))
    stored = np.concatenate([*samples, starts], dtype="<u4", casting="unsafe")
    yield checksummed(np.pad(stored, (0, -len(stored) % _NUMBERS)))
    firsts = offsets_of(totals[:255])
    header = _HEADER.pack(identity.encode(), len(text), totals[256], len(starts), *firsts)
    yield checksummed(np.frombuffer(header.ljust(_BODY, b"\0"), np.uint8))


class FmIndex:
    """An index file of `size` bytes, of which `read(start, stop)` gives a range."""

    def __init__(self, read: Callable[[int, int], bytes], size: int, identity: str) -> None:
        self._read = read
        self._pages: dict[int, bytes] = {}
        header = _HEADER.unpack_from(self._page(size // _PAGE - 1))
        stored_identity, self._size, self._samples, self._documents, *self._firsts = header
        if stored_identity != identity.encode():
            raise UnusableIndexError("is of other data")

    def rows(self, query: bytes) -> range:
        """The sorted suffixes that begin with `query`, one for each occurrence."""
        low, high = 0, self._size
        for letter in reversed(query):
            low, high = self._before(low, letter), self._before(high, letter)
            if low == high:
                break
        return range(low, high)

    def hits(self, rows: range, limit: int) -> list[tuple[int, int]]:
        """The first `limit` of those occurrences, each as a document and a byte of its text."""

        def start_of(document: int) -> int:
            return self._stored(self._samples + document)

        hits = []
        for position in sorted(map(self._position, rows))[:limit]:
            document = bisect.bisect_right(range(self._documents), position, key=start_of) - 1
            hits.append((document, position - start_of(document)))
        return hits

    def _before(self, row: int, letter: int) -> int:
        """The row of the suffix at `row` with `letter` put before it, or where that would be."""
        page = self._page(row // _ROWS)
        within = page.count(letter, _LETTERS, _LETTERS + row % _ROWS)
        return self._firsts[letter] + _number(page, 4 * letter)[0] + within

    def _position(self, row: int) -> int:
        for steps in range(_SPACING):
            number, within = divmod(row, _ROWS)
            page = self._page(number)
            if page[_MARKS + within // 8] >> within % 8 & 1:
                earlier = int.from_bytes(page[_MARKS:_LETTERS], "little") & (1 << within) - 1
                return self._stored(_number(page, 4 * 256)[0] + earlier.bit_count()) + steps
            row = self._before(row, page[_LETTERS + within])
        raise UnusableIndexError("is damaged")

    def _stored(self, number: int) -> int:
        page = self._page(self._size // _ROWS + 1 + number // _NUMBERS)
        return _number(page, 4 * (number % _NUMBERS))[0]

    def _page(self, number: int) -> bytes:
        if (page := self._pages.get(number)) is None:
            page = self._read(number * _PAGE, (number + 1) * _PAGE) if number >= 0 else b""
            if xxhash.xxh3_64_digest(page[:_BODY], number % 2**64) != page[_BODY:]:
                raise UnusableIndexError("is damaged")
            if len(self._pages) > 2000:
                self._pages.clear()
            self._pages[number] = page
        return page


class Indexes:
    """The index files that a dataset had when this was made."""

    def __init__(self, data: StoredDataset) -> None:
        manifest = data.manifest
        self._streams = manifest["streams"]
        self.folder = data.folder / INDEX
        self.sizes = self.folder.files()
        files = {n: file for n, file in manifest["files"].items() if n.startswith("tokenizer/")}
        # A shard's documents may run on into others, so each index is of the whole dataset.
        self._identity = fingerprint(VERSION, data.digest, manifest["tokenizer"], files)

    def entry(self, shard: ShardId) -> ShardEntry:
        stream, number = shard
        return self._streams[stream]["shards"][number]

    def name(self, shard: ShardId) -> str:
        return f"{self.entry(shard)['name']}.index"

    def identity(self, shard: ShardId) -> str:
        return fingerprint(self._identity, shard)

    @contextmanager
    def open(self, shard: ShardId) -> Iterator[FmIndex]:
        """Raises `UnusableIndexError`, perhaps only while the index is read."""
        file = self.folder / self.name(shard)
        size = self.sizes.get(self.name(shard), 0)
        try:
            if not file.is_local:
                yield FmIndex(file.read, size, self.identity(shard))
                return
            with file.open(size) as opened:
                yield FmIndex(partial(_read, opened.fileno()), size, self.identity(shard))
        except MissingFileError:
            raise UnusableIndexError("is gone") from None


def _read(descriptor: int, start: int, stop: int) -> bytes:
    return os.pread(descriptor, stop - start, start)


@dataclass
class IndexCounts:
    made: int
    reused: int
    size: int
    """In bytes, of all the files."""


def build(
    data: StoredDataset, choice: EngineChoice, overwrite: bool, report: Reporter
) -> IndexCounts:
    """Index the shards that have no index of this data, and delete any other file of the folder."""
    import psutil

    indexes = Indexes(data)
    current = {shard for shard in data.shard_ids() if not overwrite and _is_current(indexes, shard)}
    due = [shard for shard in data.shard_ids() if shard not in current]
    indexes.folder.remove(indexes.sizes.keys() - set(map(indexes.name, current)))
    sizes = [e.get("bytes") or e["size"] * _BYTES_PER_TOKEN for e in map(indexes.entry, due)]
    fitting = psutil.virtual_memory().available // (_MEMORY_PER_BYTE * max(sizes, default=0) + 1)
    builder = partial(_Builder, DatasetTexts(data).for_workers(), indexes)
    made = 0
    for shard, is_made in on_each("index", builder, due, choice, report, fitting):
        made += is_made
        if not is_made:
            name = indexes.entry(shard)["name"]
            report.warn(f"{name} has over 2 GiB of text, so it gets no index.")
    return IndexCounts(made, len(current), sum(indexes.folder.files().values()))


def _is_current(indexes: Indexes, shard: ShardId) -> bool:
    with suppress(UnusableIndexError), indexes.open(shard):
        return True
    return False


class _Builder:
    """Writes a shard's index, and returns False if the shard has too much text for one."""

    def __init__(self, texts: DatasetTexts, indexes: Indexes) -> None:
        self._texts = texts
        self._indexes = indexes
        self._vocabulary = texts.vocabulary

    def __call__(self, shard: ShardId) -> bool:
        parts = [np.empty(0, np.uint8)]
        sizes = [np.empty(0, np.int64)]
        for batch in self._texts.of(shard):
            joined, batch_sizes = self._vocabulary.joined(batch.ids, batch.starts, batch.stops)
            parts.append(joined)
            sizes.append(batch_sizes)
            if sum(map(len, parts)) > LONGEST:
                return False
        starts = offsets_of(np.concatenate(sizes))[:-1]
        text = np.concatenate(parts)
        del parts
        pages = pages_of(text, starts, self._indexes.identity(shard))
        with (self._indexes.folder / self._indexes.name(shard)).create() as file:
            file.writelines(pages)
        return True
