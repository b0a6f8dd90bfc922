"""Reads the documents that start in a shard, each whole, and spells their tokens as bytes."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom import arrays
from tokenloom.arrays import Array, Ints, column, offsets_of, runs_of, to_strings
from tokenloom.dataset.joined import HEADER_BYTES
from tokenloom.dataset.manifest import FINAL_TEXT, JOINED, PLACE_COLUMNS, Manifest
from tokenloom.dataset.shards import REQUESTS
from tokenloom.dataset.stored import ShardId, StoredDataset
from tokenloom.errors import TokenloomError
from tokenloom.hashing import mix
from tokenloom.search.rearranged import Rearranged, fim_tokens
from tokenloom.tokenizers.base import NoTokensError

if TYPE_CHECKING:
    from tokenloom.kernels.automaton import Spellings

_FIRST_BATCH = 2**15
_BATCH = 2**22
SAME_DOCUMENT = ("content_high", "content_low", "file", "record")
"""The columns of entries that all the pieces and copies of a document share."""
_PROBE = " The  quick\tfox’s ﬁne café, cafe\u0301 .\r\n\n  ½ 織機 🧶 "
"""What normalizers and pre-tokenizers are known to change."""
_NOT_TEXT = b"\xff"


class NotByTokenError(TokenloomError):
    """A tokenizer's texts are not the bytes of their tokens, one after another."""


class Vocabulary:
    """The bytes of each token. In a dataset of documents, each byte of a text is a token."""

    def __init__(self, data: StoredDataset) -> None:
        self._tokenizer = data.tokenizer if data.reader.has_tokens else None
        inside = first = [bytes([byte]) for byte in range(256)]
        if self._tokenizer:
            inside, first = self._tokenizer._reference.spellings()
        # One more, for the ids that a step may have set and that the tokenizer does not have.
        self._inside = [*inside, _NOT_TEXT]
        self._sizes = np.fromiter(map(len, self._inside), np.int64)
        self._skips = np.zeros(len(self._inside), np.int64)
        """How many of its first bytes each token loses at the start of a text."""
        if first is not inside:
            spellings = zip(inside, first, strict=True)
            self._skips[:-1] = [len(a) - len(b) if a.endswith(b) else 0 for a, b in spellings]
        if self._tokenizer:
            ids = self._tokenizer.encode("Plain words, such as any tokenizer has")
            if self.bytes_of(ids).decode().strip() != self._tokenizer.decode(ids).strip():
                raise NotByTokenError(
                    f"{data.path} cannot be searched, since its tokenizer does not decode token by "
                    "token. Run its job without a tokenizer, and search those documents."
                )

    @cached_property
    def spellings(self) -> "Spellings":
        from tokenloom.kernels.automaton import Spellings
        from tokenloom.kernels.compile import BLOCK

        data = np.frombuffer(b"".join([*self._inside, bytes(BLOCK)]), np.uint8)
        return Spellings(data, offsets_of(self._sizes), self._skips)

    @cached_property
    def is_lossy(self) -> bool:
        """Whether a text may decode as another, in lower case or with other spaces for example."""
        return self.as_decoded(_PROBE) != _PROBE

    @property
    def changes_words(self) -> bool:
        """Whether it loses more than a space at the start of a text that is in the form NFC."""
        probe = unicodedata.normalize("NFC", _PROBE.lstrip())
        return self.as_decoded(probe) != probe

    def as_decoded(self, text: str) -> str:
        """What the tokenizer gives back for a text."""
        try:
            return self._tokenizer.decode(self._tokenizer.encode(text)) if self._tokenizer else text
        except NoTokensError:
            return ""

    def ends(self, ids: Array) -> Ints:
        """For each token of a text, the byte at which it ends."""
        skipped = self._skips.take(ids[:1], mode="clip")
        return np.cumsum(self._sizes.take(ids, mode="clip")) - skipped

    def bytes_of(self, ids: Array, is_start: bool = True) -> bytes:
        """A few tokens as bytes. `is_start` says that they begin a text."""
        known = np.minimum(ids, np.int64(len(self._sizes) - 1)).tolist()
        skip = self._skips[known[0]] if is_start and known else 0
        return b"".join(map(self._inside.__getitem__, known))[skip:]

    def joined(self, ids: Array, starts: Ints, stops: Ints) -> tuple[Array, Ints]:
        """Ranges of `ids` as texts, each followed by a byte that no UTF-8 has, and their sizes."""
        from tokenloom.kernels.automaton import spelled

        return spelled(ids, starts, stops, self.spellings, _NOT_TEXT[0])

    def decoded(self, ids: Array, starts: Ints, stops: Ints) -> pa.LargeStringArray:
        """Ranges of `ids` as texts. A byte that is not UTF-8 becomes `?`, so no other byte moves."""
        data, sizes = self.joined(ids, starts, stops)
        runs = runs_of(data, offsets_of(sizes))
        texts = (str(run[:-1], "utf-8", "surrogateescape") for run in runs)
        return to_strings([text.encode(errors="replace") for text in texts])


class TextBatch(NamedTuple):
    """Consecutive documents. The tokens of each, without BOS and EOS, are a range of `ids`."""

    first: int
    """The number of the first among the shard's documents. Further pieces are not counted."""
    ids: Array
    starts: Ints
    stops: Ints


class LocatedText(NamedTuple):
    """One document, and where it is."""

    ids: Array
    """Its tokens, without BOS and EOS."""
    entry: int
    """Its row in the shard's table."""
    origin: dict[str, Any]
    runs: list[range]
    """The positions of `ids` in the stream. Empty in a dataset of documents."""
    parts: Sequence[range] = ()
    """If it was rearranged, the ranges of the stored text that `ids` are made of."""

    def positions(self, start: int, stop: int) -> list[range]:
        """The positions in the stream of its tokens from `start` to `stop`."""
        return positions_of(self.runs, start, stop)

    def stored_index(self, index: int) -> int:
        """Where one of `ids` was before the text was put back in order."""
        return positions_of(self.parts, index, index + 1)[0].start if self.parts else index


class DatasetTexts:
    """The texts of a dataset, with what is worked out once to read them."""

    def __init__(self, data: StoredDataset) -> None:
        self.data = data
        self.shards = {
            name: type(stream.shards)(data.folder, data.manifest, name, keeps_maps=False)
            for name, stream in data.items()
        }
        self._pieces: dict[str, Ints] = {}

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "vocabulary"}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.data)

    @cached_property
    def other_columns(self) -> dict[str, str]:
        """The name of each column that a document may have besides its text, by its stored name."""
        reader = self.data.reader
        names = {name: name for name in reader.content if name != "text"}
        names |= {stored: name for name, stored in reader.kept_columns.items()}
        # An export may have had the text stored beside the tokens. Then every table has it.
        shards = self.data.shard_ids()
        if shards and reader.has_tokens and reader.manifest["job"].get("export"):
            stream, number = shards[0]
            with self.shards[stream].table_file(number) as file:
                if FINAL_TEXT in file.schema_arrow.names:
                    names[FINAL_TEXT] = FINAL_TEXT
        return names

    @cached_property
    def rearranged(self) -> Rearranged | None:
        """None unless the job has `fim`."""
        if tokens := fim_tokens(self.data.manifest):
            return Rearranged(tokens, self.data.tokenizer if self.data.reader.has_tokens else None)
        return None

    def batch_in_order(self, batch: TextBatch, ends: Sequence[int] = ()) -> TextBatch:
        if not self.rearranged:
            return batch
        return TextBatch(batch.first, *self.rearranged.in_order(*batch[1:], ends))

    def text_in_order(self, text: LocatedText, ends: Sequence[int] = ()) -> LocatedText:
        whole = np.array([0]), np.array([len(text.ids)])
        moved = dict(self.rearranged.parts(text.ids, *whole, ends)) if self.rearranged else {}
        if not moved:
            return text
        ids = np.concatenate([text.ids[part.start : part.stop] for part in moved[0]])
        runs = [run for part in moved[0] for run in text.positions(part.start, part.stop)]
        return text._replace(ids=ids, runs=runs, parts=moved[0])

    def of(self, shard: ShardId) -> "ShardTexts":
        return (TokenTexts if self.data.reader.has_tokens else ParquetTexts)(self, *shard)

    def further_pieces(self, stream: str) -> Ints:
        """For each piece but a document's first, in order: the first's position, its own, and its length."""
        if stream not in self._pieces:
            self._pieces[stream] = _find_further_pieces(self.data, stream)
        return self._pieces[stream]

    def for_workers(self) -> "DatasetTexts":
        """Work out what each worker would otherwise work out again, and return this object."""
        for stream in self.data:
            self.further_pieces(stream)
        return self


class TokenTexts:
    """The texts of one shard of tokens. Iterating gives all of them, and `locate` gives one."""

    def __init__(self, texts: DatasetTexts, stream: str, shard: int) -> None:
        self._texts = texts
        self._stream = stream
        self._shards = texts.shards[stream]
        columns = ["position", "length", "offset", HEADER_BYTES, *PLACE_COLUMNS]
        self._table = self._shards.table(shard, columns)
        self.entries = np.arange(len(self._table))
        """The row of each document in the shard's table."""
        if "offset" in self._table.column_names:
            self.entries = self.entries[column(self._table, "offset") == 0]
        self.starts = column(self._table, "position")[self.entries]
        self._stops = self.starts + column(self._table, "length")[self.entries]
        self._array = next(iter(self._shards.widths))

    def __iter__(self) -> Iterator[TextBatch]:
        # The first batches are small, for a reader that wants only the first few matches.
        before = self.starts - self.starts[:1]
        _, doublings = np.frexp(np.minimum(before, _BATCH) // _FIRST_BATCH)
        cuts = np.flatnonzero(np.diff(before // _BATCH + doublings, prepend=-1, append=-1))
        return itertools.starmap(self.batch, itertools.pairwise(cuts.tolist()))

    def locate(self, document: int) -> LocatedText:
        runs = self.pieces(document)
        ids = self._read(runs)
        [start], [stop] = self._without_ends(ids, np.array([0]), np.array([len(ids)]))
        runs[0] = runs[0][start:]
        entry = int(self.entries[document])
        origin = {name: self._table[name][entry].as_py() for name in PLACE_COLUMNS}
        return self._texts.text_in_order(LocatedText(ids[start:stop], entry, origin, runs))

    def batch(self, first: int, stop: int) -> TextBatch:
        """The documents with these numbers."""
        positions = self.starts[first:stop]
        ids = self._shards.read(self._array, positions[0], self._stops[first:stop].max())
        starts = positions - positions[0]
        stops = self._stops[first:stop] - positions[0]
        heads = self._texts.further_pieces(self._stream)[0]
        is_split = heads.searchsorted(positions) < heads.searchsorted(positions, "right")
        if is_split.any():  # Those documents are joined, and put after the others.
            runs = [self.pieces(first + n) for n in np.flatnonzero(is_split).tolist()]
            edges = len(ids) + offsets_of([sum(map(len, own)) for own in runs])
            ids = np.concatenate([ids, self._read(list(itertools.chain(*runs)))])
            starts[is_split], stops[is_split] = edges[:-1], edges[1:]
        batch = TextBatch(first, ids, *self._without_ends(ids, starts, stops))
        return self._texts.batch_in_order(batch)

    def pieces(self, document: int) -> list[range]:
        """The positions of each of a document's pieces."""
        start = self.starts[document]
        runs = [range(start, self._stops[document])]
        if _end_rows(runs[0].stop, self._shards.manifest):
            heads, positions, lengths = self._texts.further_pieces(self._stream)
            own = slice(heads.searchsorted(start), heads.searchsorted(start, "right"))
            runs += map(range, positions[own], positions[own] + lengths[own])
        return runs

    def _read(self, runs: list[range]) -> Array:
        def read(run: range) -> Array:
            return self._shards.read(self._array, run.start, run.stop)

        if self._shards.is_local:
            return np.concatenate(list(map(read, runs))) if runs[1:] else read(runs[0])
        with ThreadPoolExecutor(REQUESTS) as threads:
            return np.concatenate(list(threads.map(read, runs)))

    def _without_ends(self, ids: Array, starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
        tokenizer = self._shards.manifest["tokenizer"]
        if not len(ids):  # A member of a joined document may have no tokens.
            return starts, stops
        starts = np.minimum(starts + (ids.take(starts, mode="clip") == tokenizer["bos"]), stops)
        return starts, np.maximum(stops - (ids[stops - 1] == tokenizer["eos"]), starts)


class ParquetTexts:
    """The texts of one shard of a dataset of documents, with the bytes of `text` as tokens."""

    def __init__(self, texts: DatasetTexts, stream: str, shard: int) -> None:
        self._texts = texts
        self._shards = texts.shards[stream]
        self._shard = shard
        self._joined = [JOINED] if texts.rearranged else []
        self._firsts = np.array(self._shards.group_starts(shard))
        self.entries = np.arange(self._firsts[-1])
        self._row_group = lru_cache(1)(self._shards.row_group)

    def __iter__(self) -> Iterator[TextBatch]:
        for group, table in enumerate(
            self._shards.row_groups(self._shard, ["text", *self._joined])
        ):
            data, offsets = _bytes_of(table)
            batch = TextBatch(int(self._firsts[group]), data, offsets[:-1], offsets[1:])
            yield self._texts.batch_in_order(batch, _members_ends(table, offsets))

    def locate(self, document: int) -> LocatedText:
        group = int(self._firsts.searchsorted(document, "right")) - 1
        table = self._row_group(self._shard, group, ("text", *PLACE_COLUMNS, *self._joined))
        row = table.slice(document - self._firsts[group], 1)
        [origin] = row.select(PLACE_COLUMNS).to_pylist()
        data, offsets = _bytes_of(row)
        located = LocatedText(data, document, origin, [])
        return self._texts.text_in_order(located, _members_ends(row, offsets))


ShardTexts = TokenTexts | ParquetTexts


def _members_ends(table: pa.Table, offsets: Ints) -> list[int]:
    """Where each member of the joined documents ends, given the `offsets` of the texts."""
    if JOINED not in table.column_names:
        return []
    members, firsts = arrays.flatten(table[JOINED])
    owners, _ = arrays.expand(np.diff(firsts))
    before = offsets_of(column(members, "bytes"))
    return (offsets[owners] + before[1:] - before[firsts[owners]]).tolist()


def _bytes_of(table: pa.Table) -> tuple[Array, Ints]:
    return arrays.from_strings(arrays.one_chunk(table["text"].cast(pa.large_string())))


def positions_of(runs: Sequence[range], start: int, stop: int) -> list[range]:
    """The positions of the tokens from `start` to `stop`, of a document that lies in these runs."""
    found = []
    before = 0
    for run in runs:
        if part := run[max(start - before, 0) : max(stop - before, 0)]:
            found.append(part)
        before += len(run)
    return found


def _end_rows(stops: Any, manifest: Manifest) -> Any:
    """Whether each piece ends with its row. Only then can its document go on elsewhere."""
    return stops % (manifest["seq_len"] or 2**62) == 0


def _find_further_pieces(data: StoredDataset, stream: str) -> Ints:
    """Match up the pieces that `best_fit` may put anywhere. Each takes about 100 bytes meanwhile."""
    counts = data.manifest["streams"][stream]
    if counts["pieces"] == counts["documents"]:
        return np.empty((3, 0), np.int64)
    from tokenloom.dataset.entries import read_entries

    tables = []
    for shard in range(data[stream].shards.count):
        for table, _ in read_entries(data, stream, shard):
            is_full = _end_rows(column(table, "position") + column(table, "length"), data.manifest)
            table = arrays.rows_of(table, is_full | (column(table, "offset") > 0))
            same = (column(table, name).astype(np.uint64) for name in (*SAME_DOCUMENT, "epoch"))
            key = mix("document", *same)
            table = table.select(["offset", "position", "length"])
            tables.append(arrays.with_columns(table, key=key))
    pieces = arrays.sorted_by(pa.concat_tables(tables), "key", "offset", "position")
    # A record may give one text twice. Any first piece then goes with any second.
    copy = arrays.rank_in_group(arrays.firsts_of(pieces, "key", "offset"))
    pieces = arrays.sorted_by(arrays.with_columns(pieces, copy=copy), "key", "copy", "offset")
    ranks = arrays.rank_in_group(arrays.firsts_of(pieces, "key", "copy"))
    positions = column(pieces, "position")
    heads = positions[np.arange(len(ranks)) - ranks]
    further = np.stack([heads, positions, column(pieces, "length")])[:, ranks > 0]
    return np.ascontiguousarray(further[:, np.argsort(further[0], kind="stable")])
