"""The corpus step that numbers equal documents, so that samples and the shuffle tell them apart."""

from types import MappingProxyType

import pyarrow as pa

from tokenloom.arrays import firsts_of, rank_in_group, sorted_by, with_columns
from tokenloom.corpus.tables import CONTENT, ORIGIN, Corpus, TableStep


class NumberCopies(TableStep):
    """Adds the column `copy`, which counts from 0 among a stream's kept documents of one text.

    Copies that only their ordinal tells apart have the same arrays. So the order of the input
    decides no byte of them, only which record each is traced to.
    """

    columns = MappingProxyType({})

    def __call__(self, corpus: Corpus) -> Corpus:
        return corpus.by_content().map(_numbered)


def _numbered(table: pa.Table) -> pa.Table:
    same = (*CONTENT, "stream", *{"reason"} & set(table.column_names))
    table = sorted_by(table, *same, "source_rank", *ORIGIN, "arrays_hash", "ordinal")
    return with_columns(table, copy=rank_in_group(firsts_of(table, *same)))
