"""Moves the tokens from the parts into the shards.

A small job on a local disk gathers each shard straight from the mapped parts. A larger one would
seek all over them, so its pieces go to their parts, pick up their tokens, and are regrouped by shard.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import rows_of, to_numpy
from tokenloom.dataset.manifest import shard_files
from tokenloom.executors.repartition import Producer, Repartitioner
from tokenloom.stages.encode.stage import Parts
from tokenloom.stages.geometry import Geometry
from tokenloom.stages.order.catalog import StoredChunk
from tokenloom.stages.order.pack import Shard
from tokenloom.stages.order.stage import Layout
from tokenloom.stages.output import Output
from tokenloom.stages.plan import Plan
from tokenloom.stages.write.dropped import write_dropped
from tokenloom.stages.write.gather import gather, suspecting, unload, with_arrays
from tokenloom.stages.write.shard import ShardWriter, WrittenShard, shard_name
from tokenloom.storage.checksums import FileSum
from tokenloom.storage.segments import store

Task = Callable[[], WrittenShard]


@dataclass(frozen=True)
class Written:
    shards: list[WrittenShard]
    others: dict[str, FileSum]
    """The files about what was dropped."""


def write(
    plan: Plan, parts: Parts, layout: Layout, repartition: Repartitioner, output: Output
) -> Written:
    for export in plan.exports:
        export.check(parts.arrays, list(layout.totals))
    names = [
        {"source": source.name, "file": name.encode(errors="backslashreplace").decode()}
        for source, inputs in zip(plan.job.sources, plan.inputs, strict=True)
        for name in inputs.names
    ]
    files = store(plan.scratch / "files", pa.Table.from_pylist(names))
    job, geometry = plan.job, Geometry(parts.arrays, plan.job.pack, plan.tokenizer.pad)
    writer = ShardWriter(plan.output, geometry, parts.kept, files)
    small = sum(chunk.size for chunk in layout.catalog.chunks) <= job.tuning.gather_bytes

    output.make_way([n for s in layout.shards for n in shard_files(shard_name(s), parts.arrays)])
    others = write_dropped(plan, parts, layout, files, output, repartition.engine)
    if not layout.shards:
        return Written([], others)
    width = sum(values.itemsize for values in writer.blank(Shard("", 0, 0, 0)).values())
    written = {}
    with repartition.report.progress(
        "write", width * sum(s.size for s in layout.shards)
    ) as advance:
        tasks = _direct if small and plan.parts.is_local else _regrouped
        for _, shard in repartition.engine.run(tasks(writer, layout, repartition)):
            written[shard.entry["name"]] = shard
            advance(width * shard.entry["size"])
    return Written([written[shard_name(shard)] for shard in layout.shards], others)


def _direct(writer: ShardWriter, layout: Layout, repartition: Repartitioner) -> Iterator[Task]:
    chunks, count = layout.catalog.chunks, len(layout.shards)
    return (
        partial(
            _gather_shard, writer, layout.shards[number], pieces, chunks, slice(number, None, count)
        )
        for number, pieces in repartition(layout.pieces, "shard", count, "shard")
    )


def _regrouped(writer: ShardWriter, layout: Layout, repartition: Repartitioner) -> Iterator[Task]:
    shelves = layout.catalog.shelves

    def portions(shelf: list[StoredChunk]) -> list[slice]:
        """A shelf whose documents are repeated is too much for one task."""
        sizes = [(chunk.size, layout.epochs[chunk.source.number]) for chunk in shelf]
        repeats = sum(size * int(epochs - 1) for size, epochs in sizes)
        count = 1 + repeats // max(repartition.task_bytes, *(size for size, _ in sizes))
        return [slice(n, None, count) for n in range(count)]

    loaded = (
        partial(_load_shelf, writer, pieces, shelves[number], portion)
        for number, pieces in repartition(layout.pieces, "shelf", len(shelves), "shelf")
        for portion in portions(shelves[number])
    )
    return (
        partial(_unload_shard, writer, layout.shards[number], pieces)
        for number, pieces in repartition(loaded, "shard", len(layout.shards), "shard")
    )


def _gather_shard(
    writer: ShardWriter, shard: Shard, producer: Producer, chunks: list[StoredChunk], share: slice
) -> WrittenShard:
    pieces, arrays = producer(), writer.blank(shard)
    at = to_numpy(pieces["position"]) - shard.position
    into = {name: (values, writer.geometry.at(name, at)) for name, values in arrays.items()}
    with suspecting(chunks):
        pieces = gather(pieces, chunks, list(writer.kept), writer.geometry, into, checked=False)
        # Every shard takes a little from every chunk, so they share out the checking of the chunks.
        for chunk in chunks[share]:
            chunk.check()
        return writer.write(shard, arrays, pieces)


def _load_shelf(
    writer: ShardWriter, pieces: Producer, chunks: list[StoredChunk], portion: slice
) -> pa.Table:
    table = pieces()
    rows = np.arange(len(table))[portion]
    # With no piece left for it, one is loaded all the same, to learn the columns.
    some = rows_of(table, rows if len(rows) else np.arange(1))
    return with_arrays(some, chunks, list(writer.kept), writer.geometry).slice(0, len(rows))


def _unload_shard(writer: ShardWriter, shard: Shard, producer: Producer) -> WrittenShard:
    arrays = writer.blank(shard)
    return writer.write(shard, arrays, unload(producer(), writer.geometry, arrays, shard.position))
