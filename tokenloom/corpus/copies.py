"""The corpus step that numbers equal documents, so that samples and the shuffle tell them apart."""

from types import MappingProxyType

import pyarrow as pa

from tokenloom.arrays import with_columns
from tokenloom.corpus.groups import RANK, group_firsts, map_sorted
from tokenloom.corpus.tables import CONTENT, ORIGIN, Corpus, TableStep, column, content_key

_SAME = (*CONTENT, "stream", "reason")


class NumberCopies(TableStep):
    """Adds the column `copy`, which counts from 0 among a stream's kept documents of one text.

    Copies that only their ordinal tells apart have the same arrays. So the order of the input
    decides no byte of them, only which record each is traced to.
    """

    columns = MappingProxyType({})

    def __call__(self, corpus: Corpus) -> Corpus:
        order = (*_SAME, "source_rank", *ORIGIN, "arrays_hash", "read_hash", "ordinal")
        return map_sorted(corpus, "content", content_key, order, _numbered)


def _numbered(table: pa.Table) -> pa.Table:
    rank, same = column(table, RANK), (name for name in _SAME if name in table.column_names)
    return with_columns(table, copy=rank - rank[group_firsts(table, *same)])
