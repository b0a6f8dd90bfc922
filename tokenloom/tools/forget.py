"""`prune --exclude`: finds the parts that hold some documents, and takes their results out of caches."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, groups_of, rows_of, with_columns
from tokenloom.corpus.tables import ORIGIN, column
from tokenloom.document import Batch
from tokenloom.hashing import Hashes
from tokenloom.parts.footer import read_footer
from tokenloom.parts.part import Summary
from tokenloom.parts.values import decode, encode
from tokenloom.pipeline.cache import CacheFooter, write_cache_file
from tokenloom.pipeline.origins import hash_pairs, noted_pairs
from tokenloom.steps.batches import selected
from tokenloom.steps.documents import hash_texts
from tokenloom.steps.exclude import EXCLUDED, HashSet
from tokenloom.storage.location import Location
from tokenloom.storage.segments import DamagedError, Segment


class Forgetting:
    """The documents to forget, known by their content hashes and by those of their records."""

    def __init__(self, store: Location, parts: Mapping[str, int], excluded: HashSet) -> None:
        self._store, self._parts = store, parts
        tables = (table for name in parts for table in self._tables(name) or ())
        pairs = (hash_pairs(table) for table in tables if "reason" not in table.column_names)
        origins = (
            each[excluded.has(each[:, 0]), 1] for own in (pairs, noted_pairs(store)) for each in own
        )
        self._hashes = HashSet.of(excluded.hashes, *origins)

    def is_in_part(self, name: str) -> bool:
        """A part that cannot be read may hold anything."""
        tables = self._tables(name)
        return tables is None or any(
            self._hashes.has(
                _halves(t, ORIGIN) if "reason" in t.column_names else hash_pairs(t).reshape(-1, 2)
            ).any()
            for t in tables
        )

    def clear_cache_file(self, name: str, size: int, dry_run: bool) -> int | None:
        """Write a file again without their results, and return how many. None if it is to go whole."""
        if not (footer := read_footer(file := self._store / name, size, CacheFooter)):
            return None
        try:
            index = Segment(file, *footer.keys).read()
            calls = [Batch(*decode(Segment(file, *extent).check())) for extent in footer.calls]
        except DamagedError:
            return None
        is_gone = self._hashes.has(_halves(index, ("high", "low"))) | self._hashes.has(
            _halves(index, ORIGIN)
        )
        for call, rows in groups_of(column(index, "call")):
            is_gone[rows] |= np.isin(column(index, "row")[rows], self._gave_them(calls[call]))
        if is_gone.all():
            return None
        if is_gone.any() and not dry_run:
            index = rows_of(index, ~is_gone)
            numbers, kept = np.unique(column(index, "call"), return_inverse=True)[1], []
            for call, rows in groups_of(column(index, "call")):
                inputs = column(index, "row")[rows].astype(np.int64)
                kept.append(encode(list(vars(selected(calls[call], inputs, inputs)).values())))
            write_cache_file(
                file, footer.recipe, kept, with_columns(index, call=numbers.astype(np.int32))
            )
        return int(is_gone.sum())

    def _gave_them(self, batch: Batch) -> Array:
        """The inputs of a call that it made one of the texts of."""
        if batch.text is None:
            return batch.rows[:0]
        return batch.rows[self._hashes.has(hash_texts(batch.text.fill_null("")))]

    def _tables(self, name: str) -> list[pa.Table] | None:
        """A part's tables of documents, and of the dropped records whose text it may have as a sample."""
        import pyarrow.compute as pc

        if not (summary := read_footer(file := self._store / name, self._parts[name], Summary)):
            return None
        try:
            drops = [Segment(file, *extent).read() for extent in summary.drops]
            tables = [Segment(file, *chunk.table).read() for chunk in summary.chunks]
        except DamagedError:
            return None
        if summary.dropped and not drops:  # An earlier release wrote it.
            return None
        return tables + (
            drops
            if summary.score_samples
            else [t.filter(pc.field("reason") != EXCLUDED) for t in drops]
        )


def _halves(table: pa.Table, names: tuple[str, str]) -> Hashes:
    return np.stack([column(table, name) for name in names], axis=1)
