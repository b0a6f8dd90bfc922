"""Moves the documents from the parts into the shards.

A small job on a local disk gathers each shard straight from the mapped parts. A larger one would
seek all over them. So its pieces are sent to their part groups, pick up their tokens there, and
are then repartitioned by shard.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, rows_of, to_numpy
from tokenloom.corpus.catalog import StoredChunk
from tokenloom.corpus.tables import Corpus
from tokenloom.errors import TokenloomError
from tokenloom.executors.repartition import Producer
from tokenloom.sinks.base import Shard, ShardWriter, WrittenShard
from tokenloom.sinks.gather import checking_on_error, gather, unload, with_arrays

Task = Callable[[], WrittenShard]


def write_shards(
    writer: ShardWriter, shards: list[Shard], pieces: list[Producer], corpus: Corpus
) -> list[WrittenShard]:
    if not shards:
        return []
    chunks, repartition = corpus.catalog.chunks, corpus.repartition
    is_small = sum(chunk.size for chunk in chunks) <= corpus.job.tuning.gather_bytes
    if is_small and chunks[0].payload.location.is_local:
        count = len(shards)
        tasks: Iterator[Task] = (
            partial(_gather_shard, writer, shards[n], table, chunks, slice(n, None, count))
            for n, table in repartition(pieces, "shard", count, "shard")
        )
    else:
        tasks = _repartitioned(writer, shards, pieces, corpus)
    width = sum(np.dtype(array["dtype"]).itemsize for array in writer.layout.arrays.values()) or 1
    written = {}
    with repartition.report.progress("write", width * sum(s.size for s in shards)) as advance:
        for number, shard in repartition.executor.run(tasks):
            written[number] = shard
            advance(width * shards[number].size)
    return [written[number] for number in range(len(shards))]


def _repartitioned(
    writer: ShardWriter, shards: list[Shard], pieces: list[Producer], corpus: Corpus
) -> Iterator[Task]:
    groups, repartition = corpus.catalog.groups, corpus.repartition

    def portions(group: list[StoredChunk]) -> list[slice]:
        """A part group whose documents are repeated is too much for one task."""
        repeats = sum(chunk.size * int(corpus.epochs[chunk.source] - 1) for chunk in group)
        count = 1 + repeats // max(repartition.task_bytes, *(chunk.size for chunk in group))
        return [slice(n, None, count) for n in range(count)]

    loaded = (
        partial(_load_group, writer, table, groups[number], portion)
        for number, table in repartition(pieces, "group", len(groups), "part group")
        for portion in portions(groups[number])
    )
    return (
        partial(_unload_shard, writer, shards[number], table)
        for number, table in repartition(loaded, "shard", len(shards), "shard")
    )


def _blank(writer: ShardWriter, shard: Shard) -> dict[str, Array]:
    layout, end = writer.layout, np.array([shard.size])
    try:
        return {name: layout.blank(name, layout.at(name, end)[0]) for name in layout.arrays}
    except MemoryError:
        raise TokenloomError(
            f"A shard of {shard.size:,} tokens does not fit in memory. Lower shard_tokens."
        ) from None


def _gather_shard(
    writer: ShardWriter, shard: Shard, producer: Producer, chunks: list[StoredChunk], share: slice
) -> WrittenShard:
    pieces, arrays = producer(), _blank(writer, shard)
    at = to_numpy(pieces["position"]) - shard.position
    into = {name: (values, writer.layout.at(name, at)) for name, values in arrays.items()}
    with checking_on_error(chunks):
        pieces = gather(pieces, chunks, list(writer.kept), writer.layout, into, checked=False)
        # Every shard takes a little from every chunk, so they share out the checking of the chunks.
        for chunk in chunks[share]:
            chunk.check()
        return writer.write(shard, arrays, pieces)


def _load_group(
    writer: ShardWriter, pieces: Producer, chunks: list[StoredChunk], portion: slice
) -> pa.Table:
    table = pieces()
    rows = np.arange(len(table))[portion]
    # With no piece left for this portion, one is loaded all the same, to learn the columns.
    chosen = rows_of(table, rows if len(rows) else np.arange(1))
    return with_arrays(chosen, chunks, list(writer.kept), writer.layout).slice(0, len(rows))


def _unload_shard(writer: ShardWriter, shard: Shard, producer: Producer) -> WrittenShard:
    arrays = _blank(writer, shard)
    return writer.write(shard, arrays, unload(producer(), writer.layout, arrays, shard.position))
