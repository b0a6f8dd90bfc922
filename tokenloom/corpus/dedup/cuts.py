"""What `dedup_lines` and `dedup_spans` share: the step that cuts ranges of bytes out of texts."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Ints,
    column,
    firsts_of,
    from_strings,
    rows_of,
    sorted_by,
    table_of,
    to_arrow,
    to_strings,
)
from tokenloom.corpus.operator import CorpusOperator, Placement
from tokenloom.dataset.work import CUTS
from tokenloom.errors import JobError
from tokenloom.kernels.counting import SPACES
from tokenloom.steps.builtin_code import kernels_version
from tokenloom.steps.documents import LONGEST_SAMPLE, SAMPLES, Documents, hash_texts
from tokenloom.steps.kinds import KindStep
from tokenloom.steps.placed import would_lose
from tokenloom.steps.side_tables import Findings, SideTable, StoredRows
from tokenloom.steps.step import Context, Recipe
from tokenloom.store.samples import sample_keys


@dataclass(frozen=True)
class CuttingOperator(CorpusOperator):
    """An operator whose `apply` is a `Cut`."""

    protected: Sequence[bool]
    """For each source, whether its documents stay whole."""
    finds_copies = True
    changes_text = True
    on_a_sample = (
        "That holds few of the copies, so it will cut more than is shown. The sizes of what is kept "
        "are upper bounds."
    )

    @classmethod
    def protected_sources(cls, placement: Placement) -> list[bool]:
        if placement.owner and not placement.owner.is_plain_text:
            raise JobError(f"{cls.name} cuts plain text, and no chats or pairs. Use dedup.")
        pairs = zip(placement.sources, placement.protected, strict=True)
        return [is_protected or not source.is_plain_text for source, is_protected in pairs]


def as_cuts(ordinals: Ints, starts: Ints, stops: Ints) -> pa.Table:
    """Verdicts for `Cut`. Each is a range of a document's bytes, and no two overlap."""
    bounds = {"start": starts.astype(np.int64), "stop": stops.astype(np.int64)}
    return table_of({"ordinal": ordinals, "index": bounds["start"], **bounds})


@dataclass(frozen=True)
class Cut(KindStep):
    """Cuts the ranges that its verdicts name, and drops a document of which only white space is left."""

    name: str

    @property
    def recipe(self) -> Recipe:
        return {f"the cuts of {self.name}": kernels_version()}

    def adjusted(
        self, text: pa.LargeStringArray, rows: Ints, starts: Ints, stops: Ints
    ) -> tuple[Ints, Ints]:
        """The starts and stops at which to cut, given those of the verdicts on the texts at `rows`."""
        return starts, stops

    def __call__(self, documents: Documents) -> Documents:
        import pyarrow.compute as pc

        from tokenloom.kernels.cutting import without_ranges

        if not (verdicts := documents.ledger.verdicts):
            return documents
        rows, starts, stops = (column(verdicts, name) for name in ("document", "start", "stop"))
        starts, stops = self.adjusted(documents.text, rows, starts, stops)
        # A map may have made a chat or arrays of the text, which a cut would not reach.
        is_cut = (starts < stops) & self.kind.are_plain(documents)[rows]
        if not is_cut.any():
            return documents
        rows, starts, stops = (each[is_cut] for each in (rows, starts, stops))
        if len(placed := rows[documents.have_placed()[rows]]):
            raise would_lose(documents.place(placed[0]), self.name, "would cut")
        self._note(documents, rows, starts, stops)
        text = without_ranges(documents.text, rows, starts, stops)
        changed = np.unique(rows)
        shorter = text.take(to_arrow(changed))
        content = documents.content.copy()
        content[changed] = hash_texts(shorter)
        is_empty = np.zeros(len(documents), bool)
        is_empty[changed] = np.diff(from_strings(pc.utf8_ltrim(shorter, SPACES))[1]) == 0
        return replace(documents, text=text, content=content).drop(is_empty, f"{self.name}.empty")

    def _note(self, documents: Documents, rows: Ints, starts: Ints, stops: Ints) -> None:
        """Count the cuts, and keep those with the lowest keys, which come from their text."""
        from tokenloom.kernels.windows import range_hashes

        counters = documents.ledger.counters
        counters[f"documents cut by {self.name}"] += len(np.unique(rows))
        counters[f"bytes cut by {self.name}"] += int((stops - starts).sum())
        hashes = range_hashes(documents.text, rows, starts, stops)
        keys = sample_keys(hashes, hashes)
        chosen = np.unique(keys, return_index=True)[1][:SAMPLES]
        data, offsets = from_strings(documents.text)
        passages = [data[offsets[rows[n]] :][starts[n] : stops[n]].tobytes() for n in chosen]
        texts = to_strings([passage.decode()[:LONGEST_SAMPLE].encode() for passage in passages])
        records = documents.records[rows[chosen]]
        documents.ledger.add_rows(_samples_table(self.name), records, key=keys[chosen], text=texts)

    @staticmethod
    def write_up(findings: Findings, context: Context) -> None:
        """Enter each step's cuts in its sources' counts, and write the samples to the work folder."""
        lines: list[str] = []
        for step in sorted({step.name for step in findings.steps if isinstance(step, Cut)}):
            for source, counters in findings.counters.items():
                if size := counters[f"bytes cut by {step}"]:
                    cuts = findings.manifest["sources"][source].setdefault("cuts", {})
                    cuts[step] = {"documents": counters[f"documents cut by {step}"], "bytes": size}
            if findings.keeps_samples:
                lines += _sample_lines(step, findings)
        if lines:
            findings.private.write(CUTS, "".join(lines).encode())


def _samples_table(step: str) -> SideTable:
    return SideTable(f"cut by {step}", shrink=_lowest_keys)


def _lowest_keys(*tables: pa.Table) -> pa.Table:
    """The `SAMPLES` distinct passages with the lowest keys, each at its first place."""
    table = sorted_by(pa.concat_tables(tables), "key", "file", "record")
    return rows_of(table, np.flatnonzero(firsts_of(table, "key"))[:SAMPLES])


def _choose_samples(stored: list[StoredRows]) -> pa.Table:
    with ThreadPoolExecutor(16) as threads:  # Each table is a small request to the store.
        return _lowest_keys(*threads.map(StoredRows.read, stored))


def _sample_lines(step: str, findings: Findings) -> Iterator[str]:
    stored = findings.tables.get(_samples_table(step).name, [])
    samples = []
    for source in {rows.source for rows in stored}:
        own = [rows for rows in stored if rows.source == source]
        samples += _lowest_keys(*findings.map_batches(_choose_samples, own)).to_pylist()
    for sample in sorted(samples, key=itemgetter("key", "file")):
        entry = {
            "reason": step,
            "source": findings.files[sample["file"]][0],
            "file": findings.file_name(sample["file"]),
            "record": sample["record"],
            "text": findings.mask(sample["text"], LONGEST_SAMPLE),
        }
        yield json.dumps(entry) + "\n"
