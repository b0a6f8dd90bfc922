"""Writes what a user needs to judge the drops: samples of each reason, and the list of duplicates."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.arrays import offsets_of
from tokenloom.dataset.ends import without_ends
from tokenloom.dataset.manifest import DROPPED, DUPLICATES
from tokenloom.executors.base import Executor
from tokenloom.stages.encode.samples import LONGEST_SAMPLE, SAMPLES
from tokenloom.stages.encode.stage import Parts
from tokenloom.stages.order.catalog import located
from tokenloom.stages.order.stage import Layout
from tokenloom.stages.order.tables import Fate
from tokenloom.stages.output import Output
from tokenloom.stages.plan import Plan
from tokenloom.stages.write.gather import array_of, suspecting
from tokenloom.storage.checksums import FileSum, SummedFolder
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment
from tokenloom.tokenizers.tokenizer import Tokenizer

_DUPLICATES_PER_FILE = 2**21
Sample = dict[str, Any]


def write_dropped(
    plan: Plan, parts: Parts, layout: Layout, files: Segment, output: Output, engine: Executor
) -> dict[str, FileSum]:
    """`files` has the source and the name of each input file."""
    folder, matches = SummedFolder(plan.output), layout.losses.matches
    if plan.job.keep_dropped and (
        samples := [*_by_steps(plan, parts), *_by_order(plan, parts, layout)]
    ):
        output.announce([DROPPED])
        folder.write(DROPPED, b"".join(_lines(samples, files.read())))
    offsets = offsets_of([count for _, count in matches])
    tasks = {}
    for number, start in enumerate(range(0, offsets[-1], _DUPLICATES_PER_FILE)):
        first, last = np.searchsorted(offsets, [start + 1, start + _DUPLICATES_PER_FILE])
        name, own = f"{DUPLICATES}/{number:05d}.parquet", [s for s, _ in matches[first - 1 : last]]
        tasks[name] = partial(_list, own, start - offsets[first - 1], files, plan.output, name)
    if tasks:
        output.announce(list(tasks))
        for _, sums in engine.run(tasks.values()):
            folder.sums.update(sums)
    return folder.sums


def _by_steps(plan: Plan, parts: Parts) -> Iterator[Sample]:
    """The summaries say which parts hold the lowest keys, so only those are read."""
    lowest: dict[tuple[int, str], dict[int, tuple[Segment, int, int]]] = defaultdict(dict)
    for source, summary, first_file, first_record in located(plan, parts.summaries):
        if not summary.sampled:
            continue
        where = Segment(plan.parts / summary.part, *summary.sampled), first_file, first_record
        for reason, keys in summary.samples.items():
            best = dict.fromkeys(keys, where) | lowest[source, reason]
            lowest[source, reason] = {key: best[key] for key in sorted(best)[:SAMPLES]}
    read = cache(lambda segment: segment.read().to_pylist())
    for (_, reason), best in lowest.items():
        for key, (segment, first_file, first_record) in best.items():
            row = next(r for r in read(segment) if (r["reason"], r["key"]) == (reason, key))
            yield row | {"file": row["file"] + first_file, "record": row["record"] + first_record}


def _by_order(plan: Plan, parts: Parts, layout: Layout) -> Iterator[Sample]:
    """Parts hold no text, so these are decoded from their tokens."""
    tokenizer, (name, entry) = Tokenizer(plan.tokenizer), next(iter(parts.arrays.items()))
    for (_, reason), best in layout.losses.samples.items():
        for row in best.values():
            chunk = layout.catalog.chunks[row["chunk"]]
            with suspecting([chunk]):
                tokens = array_of(chunk, row["row"], name, entry["dtype"])
                ids = without_ends(tokens.tolist(), tokenizer.bos, tokenizer.eos)
                text = tokenizer.decode(ids[:LONGEST_SAMPLE])[:LONGEST_SAMPLE]
            yield row | {"reason": reason, "text": text}


def _lines(samples: list[Sample], files: pa.Table) -> Iterator[bytes]:
    def place(file: int, record: int) -> dict[str, Any]:
        return {**files.slice(file, 1).to_pylist()[0], "record": record}

    for sample in sorted(samples, key=lambda sample: (sample["reason"], sample["key"])):
        entry = {"reason": sample["reason"], **place(sample["file"], sample["record"])}
        if sample.get("match_file", -1) >= 0:
            entry["matched"] = place(sample["match_file"], sample["match_record"])
        yield json.dumps(entry | {"text": sample["text"]}).encode() + b"\n"


def _list(
    segments: list[Segment], skip: int, files: Segment, output: Location, name: str
) -> dict[str, FileSum]:
    table = pa.concat_tables(s.read() for s in segments).slice(skip, _DUPLICATES_PER_FILE)
    names, columns = files.read(), {}
    for prefix, stored in (("", ""), ("matched_", "match_")):
        for column in ("source", "file"):
            columns[prefix + column] = names[column].take(table[f"{stored}file"])
        columns[f"{prefix}record"] = table[f"{stored}record"]
    columns["reason"] = pa.array([fate.name for fate in Fate]).take(table["fate"])
    folder, buffer = SummedFolder(output), io.BytesIO()
    pq.write_table(pa.table(columns).combine_chunks(), buffer, compression="zstd")
    folder.write(name, buffer.getbuffer())
    return folder.sums
