"""Plans a source's input: checks its keys, settles its format, lists it, and says what was passed over.

Records that are given as `data` are stored where every worker can read them.
"""

import itertools
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from tokenloom.config.describe import RECORD_KEYS
from tokenloom.config.job import Job
from tokenloom.config.sections import BenchmarkConfig, TuningConfig
from tokenloom.config.source import SourceConfig
from tokenloom.errors import JobError, TokenloomError, at_key, suggest
from tokenloom.exchange.repartition import batches
from tokenloom.plan.joins import join_in
from tokenloom.plan.markup import leaves_html
from tokenloom.plan.operators import Operator
from tokenloom.plan.places import DATA, places
from tokenloom.plan.token_source import open_tokens
from tokenloom.progress import Reporter
from tokenloom.readers.base import Request
from tokenloom.readers.data import DataSpan, StoredTable, store_tables, tables_of
from tokenloom.readers.detect import format_names
from tokenloom.readers.fields import Fields
from tokenloom.readers.plan import Inputs, plan_inputs
from tokenloom.readers.spans import UNIT_BYTES
from tokenloom.readers.units import Unit
from tokenloom.storage.location import Location
from tokenloom.storage.work_folder import marked
from tokenloom.usercode.code import accepts, code_of, signature_of

_Files = TypeVar("_Files", SourceConfig, BenchmarkConfig)


def with_format_names(job: Job) -> Job:
    """The job with each `format` under its own name, so that `jsonl` is the same job as `json`."""
    sources = [_with_format_name(source, f"sources.{source.name}") for source in job.sources]
    benchmarks = [_with_format_name(benchmark, "decontaminate") for benchmark in job.decontaminate]
    return job.model_copy(update={"sources": sources, "decontaminate": benchmarks})


def _with_format_name(config: _Files, key: str) -> _Files:
    kind = config.format.kind
    names = format_names()
    if kind not in names:
        raise JobError(f'{key}.format: there is no format "{kind}". {suggest(kind, names)}')
    format = config.format.model_copy(update={"kind": names[kind]})
    return config.model_copy(update={"format": format})


def source_inputs(
    source: SourceConfig,
    chain: Sequence[Operator],
    fields: Fields,
    job: Job,
    limit: int | None,
    output: Location,
    for_data: Location | None,
    report: Reporter,
) -> Inputs:
    with at_key(f"sources.{source.name}.text"):
        request = fields.request(job.tuning.block_bytes, source.format)
    has_whole_files = source.format.kind == "text" and source.format.per in (None, "file")
    is_tree = has_whole_files and join_in(chain) is not None
    request = replace(request, refuses_html=leaves_html(request, chain), is_tree=is_tree)
    if source.data is not None:
        with at_key(f"sources.{source.name}.data"):
            return _plan_data(source.data, request, job.tuning, limit, for_data)
    with at_key(f"sources.{source.name}.{'path' if source.use is None else 'use'}"):
        inputs = plan_inputs(source, request, job.tuning, limit, output, open_tokens=open_tokens)
    for remark in inputs.listing.remarks:
        report.say(f"{source.name}: {remark}")
    for name in inputs.listing.recalled:
        report.warn(f"the Hub gives no answer, so {name} is taken to be as the last run found it.")
    return inputs


@contextmanager
def data_folder(job: Job) -> Iterator[Location | None]:
    """A folder for this run's copy of the data, which goes when the block ends."""
    if all(source.data is None for source in job.sources):
        yield None
        return
    output, work, _ = places(job)
    folder = work / DATA / uuid.uuid4().hex
    with marked(work, output):
        try:
            yield folder
        finally:
            with suppress(TokenloomError):
                folder.remove_tree()
            if work.is_local:
                with suppress(OSError):
                    os.rmdir((work / DATA).url)


def _plan_data(
    data: Any, request: Request, tuning: TuningConfig, limit: int | None, folder: Location | None
) -> Inputs:
    """Store `data` in `folder`, as units. With a `limit`, there is one unit of that many records."""
    from tokenloom.executors.ray_data import is_ray_dataset, map_blocks

    size = tuning.unit_bytes or UNIT_BYTES
    if folder is None:
        raise JobError('only tokenloom.run can be given data. For files, write "path".')
    found: Iterable[StoredTable]
    if is_ray_dataset(data):
        data = data.limit(limit) if limit else data
        found = itertools.chain.from_iterable(
            map_blocks(data, partial(_store, request, size, folder))
        )
    else:
        found = store_tables(tables_of(data, request), request, size, folder)
    units = []
    rows = 0
    runs = [_first(found, limit)] if limit else batches(found, lambda each: each.segment.size, size)
    for tables in filter(None, runs):
        units.append(Unit((DataSpan(tuple(tables), rows),), limit))
        rows += sum(table.rows for table in tables)
    if not units:
        raise JobError("it has no rows.")
    return Inputs(request, units)


def _store(request: Request, size: int, folder: Location, block: pa.Table) -> list[StoredTable]:
    return list(store_tables([block], request, size, folder))


def _first(tables: Iterable[StoredTable], rows: int) -> list[StoredTable]:
    """The first tables, until they have `rows` rows."""
    taken = []
    for table in tables:
        taken.append(table)
        rows -= table.rows
        if rows <= 0:
            break
    return taken


def check_source_keys(source: SourceConfig) -> None:
    """Refuses a key beside a custom source that may be meant for its constructor."""
    given = {key for key in RECORD_KEYS if getattr(source, key) is not None}
    if "tokenloom" in source.parameters:
        problem = "write the keys under `tokenloom` beside `use`"
    elif given and (clashes := given & _defaults(source).keys() - source.parameters.keys()):
        problem = f'"{min(clashes)}" is a key of every source, and the code takes it too'
    else:
        return
    raise JobError(
        f"sources.{source.name}: {problem}. Write the values that are meant for the code under "
        "`parameters:`."
    )


def with_recorded_keys(source: SourceConfig) -> SourceConfig:
    """A stored dataset's source, with each of `RECORD_KEYS` where it belongs.

    7e43b38 recorded these keys as parameters, and gave a source's code only those that it takes.
    """
    constructor = _constructor(source)
    defaults = _defaults(source)
    parameters = dict(source.parameters)
    keys = {}
    for key in RECORD_KEYS:
        if key in parameters and not accepts(constructor, key):
            keys[key] = parameters.pop(key)
        elif key in defaults and getattr(source, key) is not None:
            parameters.setdefault(key, defaults[key])
    return source.model_copy(update={"parameters": parameters, **keys})


def _constructor(source: SourceConfig) -> type | None:
    if source.use is None:
        return None
    with at_key(f"sources.{source.name}.use"):
        target = code_of(source.use).load()
    return target if isinstance(target, type) else None


def _defaults(source: SourceConfig) -> dict[str, object]:
    """Maps each parameter that the source's constructor names to its default."""
    return {each.name: each.default for each in signature_of(_constructor(source))}
