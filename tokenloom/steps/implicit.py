"""The columns that every document has: `source`, `file`, `folder` and `domain`.

Documents hold only their own values of these, from their records or from a map. The rest are filled
in for each step that takes one, and for that step alone. So a job that takes none does no work for
them, and `domain` follows a `url` that a map has set.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tokenloom.arrays import are_valid
from tokenloom.readers.base import Column, as_list
from tokenloom.readers.naming import OF_FILES
from tokenloom.steps.documents import Documents
from tokenloom.steps.urls import canonical_host, hosts_of

DOMAIN = "domain"
URL = "url"
IMPLICIT = (*OF_FILES, DOMAIN)
VERSION = "1"
"""Raise this with any change to a value, so that no part is reused."""
_OWN = "\0own "
"""While a step runs, the prefix under which the documents' own values travel with them."""


def with_inputs(names: Collection[str]) -> set[str]:
    """These columns, and those that they are made from."""
    return {*names, URL} if DOMAIN in names else set(names)


def call_with_implicit(
    transform: Callable[[Documents], Documents], names: Collection[str], documents: Documents
) -> Documents:
    """Call a step on documents in which the implicit columns `names` are filled in."""
    if not names:
        return transform(documents)
    columns = dict(documents.columns)
    for name in names:
        own = columns.get(name, [None] * len(documents))
        columns[_OWN + name] = own
        columns[name] = filled(own, name, documents)
    after = transform(replace(documents, columns=columns, added=documents.added - set(names)))
    columns = dict(after.columns)
    for name in names:
        own = columns.pop(_OWN + name, None)
        if own is not None and name not in after.added:
            columns[name] = own
    return replace(after, columns=columns, added=after.added | documents.added)


def filled(own: Column, name: str, documents: Documents) -> Column:
    """The documents' `own` values of an implicit column, and the implied ones where those are null."""
    if documents.members is not None:  # `join` has filled them in, unless its members differ.
        return own
    nulls = own.count(None) if isinstance(own, list) else own.null_count
    if not nulls:
        return own
    given = domains_of(documents.columns[URL]) if name == DOMAIN else _of_files(name, documents)
    if are_valid(given).any():
        documents.ledger.filled.add(name)
    if nulls == len(own):
        return given
    pairs = zip(as_list(own), as_list(given), strict=True)
    return [other if value is None else value for value, other in pairs]


def _of_files(name: str, documents: Documents) -> pa.LargeStringArray:
    block = documents.ledger.block
    naming = block.request.naming
    assert naming, "the planner gives one to each source that takes such a column"
    spans, rows = np.unique(block.spans[documents.records], return_inverse=True)
    known = block.of_spans
    for span in spans.tolist():
        if (name, span) not in known:
            known[name, span] = naming.value(name, block.unit.spans[span].name)
    values = [known[name, span] for span in spans.tolist()]
    return pa.array(values, pa.large_string()).take(rows)


def domains_of(urls: Column) -> pa.LargeStringArray:
    """The host of each URL, in lower case and without a port. Null for any other value."""
    if isinstance(urls, list) or urls.type not in (pa.string(), pa.large_string()):
        strings = [url if isinstance(url, str) else None for url in as_list(urls)]
        urls = pa.array(strings, pa.large_string())
    hosts = hosts_of(urls.cast(pa.large_string())).dictionary_encode()
    names = [canonical_host(host) or None for host in hosts.dictionary.to_pylist()]
    return pa.array(names, pa.large_string()).take(hosts.indices)
