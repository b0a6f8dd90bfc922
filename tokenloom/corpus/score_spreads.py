"""Notes scores as documents pass, and works out how each score is spread over the corpus.

Scores are noted before any threshold, so that the report also shows the documents that one drops.
Counts of documents and bytes are exact, and tokens are scaled from a sample.
"""

import decimal
import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Array, column, firsts_of, rows_of, sorted_by, to_arrow, with_columns
from tokenloom.dataset.scores import ScoredText, Spread, Threshold, write_scores
from tokenloom.hashing import fingerprint, mix
from tokenloom.steps.documents import Documents
from tokenloom.steps.scores import as_floats
from tokenloom.steps.side_tables import Findings, SideTable, StoredRows
from tokenloom.steps.step import Context, Recipe, Step
from tokenloom.tokenizers.base import NoTokensError
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

_SAMPLED_TEXTS = 300
_SAMPLED_CHARACTERS = 2000
_PASSAGE_BYTES = 2000
_SAMPLED_SCORES = 20_000
"""The size of the sample that percentiles and bins are taken from."""
_MOST_BINS = 40
_SHOWN_PER_DECILE = 3
_SHOWN_CHARACTERS = 600
_RATES = 5
"""For how many ranges of a score the tokens in a byte are measured, since noise has more than prose."""


@dataclass(frozen=True)
class NoteScores(Step):
    """Changes no document. Values that are not finite numbers are passed over."""

    titles: tuple[tuple[str, str], ...]
    """Columns, each with the title that it is shown under."""

    @property
    def recipe(self) -> Recipe:
        return {"the scores to show": fingerprint(self.titles)}

    def __call__(self, documents: Documents) -> Documents:
        for name, title in self.titles:
            scores = as_floats(documents.columns.get(name, []))
            rows = np.flatnonzero(np.isfinite(scores))
            if not len(rows):
                continue
            records = documents.records[rows]
            keys = mix("scores", *documents.content.T)[rows]
            values = scores[rows] + 0.0  # Adding zero turns -0.0 into 0.0.
            noted = {"key": keys, "score": values, "bytes": documents.text_bytes()[rows]}
            documents.ledger.add_rows(_values_table(title), records, **noted)

            is_sampled = keys <= np.unique(keys)[:_SAMPLED_TEXTS][-1]
            sample = {key: each[is_sampled] for key, each in noted.items()}
            texts = documents.text.take(to_arrow(rows[is_sampled]))
            sample["text"] = pc.utf8_slice_codeunits(texts, 0, _SAMPLED_CHARACTERS)
            passages = map(_passage, texts, sample["key"].tolist())
            sample["passage"] = pa.array(passages, pa.large_string())
            documents.ledger.add_rows(_texts_table(title), records[is_sampled], **sample)
        return documents

    @staticmethod
    def write_up(findings: Findings, context: Context) -> None:
        if found := spreads(findings, context):
            write_scores(found, findings.public, findings.private)


def _passage(text: pa.Scalar, key: int) -> str:
    """A part of a text, chosen by its key, on which to measure the tokens in a byte.

    The start would mislead: a source file begins with prose, which takes fewer tokens than code.
    """
    data = text.as_buffer()
    start = key % max(len(data) - _PASSAGE_BYTES + 1, 1)
    return data[start : start + _PASSAGE_BYTES].to_pybytes().decode(errors="ignore")


def _values_table(title: str) -> SideTable:
    return SideTable(f"scores: {title}")


def _texts_table(title: str) -> SideTable:
    return SideTable(f"scored texts: {title}", shrink=_lowest_keys)


def _lowest_keys(*tables: pa.Table, count: int = _SAMPLED_TEXTS) -> pa.Table:
    """A uniform sample of distinct texts, which is the same however the rows were shared out."""
    table = pa.concat_tables(tables)
    order = [name for name in ("key", "score", "file", "record") if name in table.column_names]
    table = sorted_by(table, *order)
    return rows_of(table, np.flatnonzero(firsts_of(table, "key"))[:count])


def spreads(findings: Findings, context: Context) -> dict[str, Spread]:
    """Each score's spread, by its title."""
    steps = [step for step in findings.steps if isinstance(step, NoteScores)]
    titles = dict.fromkeys(title for step in steps for _, title in step.titles)
    noted = [title for title in titles if _values_table(title).name in findings.tables]
    return {title: _spread(title, findings, context) for title in noted}


def _spread(title: str, findings: Findings, context: Context) -> Spread:
    stored = findings.tables[_values_table(title).name]
    scores, lowest, highest = reduce(_merge_surveys, findings.map_batches(_survey, stored))
    values = np.sort(column(scores, "score"))
    texts = findings.map_batches(_sample_texts, findings.tables[_texts_table(title).name])
    sample = reduce(_lowest_keys, texts)

    bins = _bins(values)
    edges = np.unique([*_percentiles(values), *bins])
    first = lowest if lowest % 1 == 0 else _rounded_down(lowest, 3)
    edges = np.append(first, edges[(edges > lowest) & (edges <= highest)])
    documents, sizes = reduce(np.add, findings.map_batches(partial(_count, edges), stored))
    columns = zip(edges.tolist(), _tail_sums(documents), _tail_sums(sizes), strict=True)
    thresholds = [Threshold(at=at, documents=count, bytes=size) for at, count, size in columns]
    if context.spec:
        tokenizer = context.tokenizer
        with_ends = tokenizer.encode_documents(pa.array(["a"], pa.large_string()))[0]
        end_tokens = len(with_ends) - len(tokenizer.encode("a"))
        tokens = sizes * _tokens_per_byte(sample, edges, tokenizer) + documents * end_tokens
        for threshold, count in zip(thresholds, _tail_sums(tokens), strict=True):
            threshold["tokens"] = count

    rows = _by_decile(sample, values) if findings.keeps_samples else ()
    shown = [_shown(row, findings) for row in rows]
    return Spread(thresholds=thresholds, bins=bins, lowest=lowest, highest=highest, samples=shown)


def _tail_sums(amounts: Array) -> list[int]:
    """For each range of scores, the sum of its amount and those of all higher ranges."""
    return np.cumsum(amounts[::-1])[::-1].round().astype(np.int64).tolist()


def _shown(row: dict[str, Any], findings: Findings) -> ScoredText:
    text = findings.mask(row["text"])[:_SHOWN_CHARACTERS]
    shown = ScoredText(decile=row["decile"], score=row["score"], source=row["source"], text=text)
    if findings.files:
        shown["file"] = findings.file_name(row["file"])
        shown["record"] = row["record"]
    return shown


_Survey = tuple[pa.Table, float, float]
"""A sample of scores, and the lowest and the highest of all."""


def _survey(stored: list[StoredRows]) -> _Survey:
    table = pa.concat_tables(rows.segment.read().select(["key", "score"]) for rows in stored)
    scores = column(table, "score")
    return _lowest_keys(table, count=_SAMPLED_SCORES), float(scores.min()), float(scores.max())


def _merge_surveys(*surveys: _Survey) -> _Survey:
    samples, lowest, highest = zip(*surveys, strict=True)
    return _lowest_keys(*samples, count=_SAMPLED_SCORES), min(lowest), max(highest)


def _sample_texts(stored: list[StoredRows]) -> pa.Table:
    tables = []
    for rows in stored:
        table = rows.read()
        tables.append(with_columns(table, source=pa.repeat(rows.source, len(table))))
    return _lowest_keys(*tables)


def _count(edges: Array, stored: list[StoredRows]) -> Array:
    """The documents (first row) and their bytes from each edge up to the next."""
    sums = np.zeros((2, len(edges)))
    for rows in stored:
        table = rows.segment.read()
        ranges = np.searchsorted(edges, column(table, "score"), "right") - 1
        weights = np.ones(len(table))
        if rows.weights is not None:
            weights = rows.weights[column(table, "position")]
        sums[0] += np.bincount(ranges, weights, len(edges))
        sums[1] += np.bincount(ranges, weights * column(table, "bytes"), len(edges))
    return sums


def _percentiles(values: Array) -> Iterator[float]:
    """For each hundredth of the sorted values, the shortest number that cuts them about there."""
    for hundredth in range(1, 100):
        index = len(values) * hundredth // 100
        value = float(values[index])
        below = values[max(index - 1 - len(values) // 1000, 0)]
        cuts = (_rounded_down(value, digits) for digits in range(1, 18))
        yield next((cut for cut in cuts if cut > below), value)


def _rounded_down(value: float, digits: int) -> float:
    return float(decimal.Context(digits, decimal.ROUND_FLOOR).plus(Decimal(repr(value))))


def _bins(values: Array) -> list[float]:
    """Round, equally spaced edges around all but the outermost of the sorted values."""
    outliers = len(values) // 500
    low = Decimal(repr(float(values[outliers])))
    high = Decimal(repr(float(values[-1 - outliers])))
    least = max((high - low) / _MOST_BINS, abs(high).scaleb(-12))
    if not least or (values % 1 == 0).all():
        least = max(least, Decimal(1))
    steps = (Decimal(n).scaleb(least.adjusted()) for n in ("1", "2", "2.5", "5", "10"))
    step = next(step for step in steps if step >= least)
    first = math.floor(low / step)
    last = math.floor(high / step) + 1
    if last - first > _MOST_BINS // 2 and high % step == 0 and step < 1:
        last -= 1  # A probability of exactly 1 gets no bin of its own.
    return np.nan_to_num([float(n * step) for n in range(first, last + 1)]).tolist()


def _tokens_per_byte(sample: pa.Table, edges: Array, tokenizer: DocumentTokenizer) -> Array:
    """The rate in each range of scores. A sampled text counts by the size of its whole document."""
    sample = sorted_by(sample, "score", "key")
    sizes = column(sample, "bytes")
    rates = np.array([_rate(text, tokenizer) for text in sample["passage"].to_pylist()])
    groups = np.array_split(np.arange(len(sample)), max(len(sample) * _RATES // _SAMPLED_TEXTS, 1))
    means = [math.fsum(rates[rows] * sizes[rows]) / max(sizes[rows].sum(), 1) for rows in groups]
    starts = column(sample, "score")[[rows[0] for rows in groups[1:]]]
    return np.array(means)[np.searchsorted(starts, edges, "right")]


def _rate(text: str, tokenizer: DocumentTokenizer) -> float:
    try:
        return len(tokenizer.encode(text)) / max(len(text.encode()), 1)
    except NoTokensError:
        return 0


def _by_decile(sample: pa.Table, values: Array) -> Iterator[dict[str, Any]]:
    """A few sampled rows from each tenth of the sorted `values`. Ties are spread over their ranks."""
    scores = column(sample, "score")
    below = np.searchsorted(values, scores, "left")
    tied = np.searchsorted(values, scores, "right") - below
    ranks = below + column(sample, "key") % np.maximum(tied, 1).astype(np.uint64)
    deciles = (ranks * 10 // len(values)).clip(max=9)
    for decile in range(10):
        chosen = rows_of(sample, np.flatnonzero(deciles == decile)[:_SHOWN_PER_DECILE])
        for row in sorted_by(chosen, "score", "key").to_pylist():
            yield row | {"decile": decile}
