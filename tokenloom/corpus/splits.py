"""The corpus step that draws each document's split, by a hash of its record's text."""

from functools import partial
from types import MappingProxyType

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, with_columns
from tokenloom.corpus.catalog import splits_of
from tokenloom.corpus.tables import ORIGIN, Corpus, TableStep, column
from tokenloom.hashing import Hashes, mix


class Splits(TableStep):
    """Sources with `take: first` have their splits already, and are left alone."""

    columns = MappingProxyType({})

    def __call__(self, corpus: Corpus) -> Corpus:
        job, catalog = corpus.job, corpus.catalog
        drawing = [s for s in job.sources if s.take == "sample" and not s.reference]
        drawn = splits_of(job, drawing[0])[:-1] if drawing else []  # Train gets the rest.
        shares = [job.splits[name] for name in drawn]
        edges = np.array([min(int(e * 2**64), 2**64 - 1) for e in np.cumsum(shares)], np.uint64)
        draws = np.array([source.take == "sample" for source in job.sources])[catalog.route_sources]
        return corpus.map(partial(_draw, catalog.routes, draws, edges))


def _draw(routes: Ints, draws: Array, edges: Hashes, table: pa.Table) -> pa.Table:
    route = column(table, "route")
    split = np.searchsorted(edges, mix("split", *(column(table, name) for name in ORIGIN)), "right")
    stream = np.where(draws[route], routes[route, split], column(table, "stream"))
    return with_columns(table.drop_columns("route"), stream=stream)
