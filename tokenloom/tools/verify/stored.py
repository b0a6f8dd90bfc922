"""Compares what a dataset stores with what it should: a document's arrays, and the padding."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, from_lists, to_numpy
from tokenloom.config.pack import PackConfig
from tokenloom.dataset.manifest import array_file
from tokenloom.dataset.reader import Dataset
from tokenloom.dataset.shards import Shards
from tokenloom.document import LOSS_MASK
from tokenloom.sinks.layout import ArrayLayout
from tokenloom.steps.documents import Documents
from tokenloom.tools.entries import extents, first_difference

_VALUES = 4


def verdicts(data: Dataset, entries: pa.Table, records: Ints, made: Documents) -> list[str | None]:
    """What is wrong with each of the entries, all of which come from `records`, as `made` has them."""
    candidates = defaultdict(list)
    owners = records[made.records].tolist()
    for row, (record, content) in enumerate(zip(owners, made.content.tolist(), strict=True)):
        candidates[record, *content].append(row)
    arrays = {name: from_lists(lists) for name, lists in made.arrays.items()}
    places = {name: extents(data.manifest, name, entries) for name in data.manifest["arrays"]}
    streams = [stream._shards for stream in data.values()]
    columns = ("stream", "offset", "record", "content_high", "content_low")
    rows = zip(*(to_numpy(entries[name]).tolist() for name in columns), strict=True)
    found: list[str | None] = []
    for n, (stream, offset, record, *content) in enumerate(rows):
        shards = streams[stream]
        stored = {
            name: shards.read(name, int(starts[n]), int(starts[n] + counts[n]))
            for name, (starts, counts) in places.items()
        }
        misses = [(-1, _absence(made, int(np.searchsorted(records, record))))]
        for row in candidates.get((record, *content), ()):
            whole = {name: values[at[row] : at[row + 1]] for name, (values, at) in arrays.items()}
            if not (miss := _mismatch(shards, stored, whole, offset)):
                found.append(None)
                break
            misses.append(miss)
        else:
            found.append(max(misses)[1])  # Of the record's documents of that text, the most alike.
    return found


def _absence(made: Documents, row: int) -> str:
    if row in made.ledger.block.records.bad:
        return f"the record is now bad: {made.ledger.block.records.bad[row].cause}"
    if reason := made.dropped_records().get(row):
        return f"the record is now dropped, as {reason}"
    return "the record now gives another text"


def _mismatch(
    shards: Shards, stored: dict[str, Array], whole: dict[str, Array], offset: int
) -> tuple[int, str] | None:
    """How many values agree before the first that does not, and what is wrong."""
    manifest, size = shards.manifest, len(next(iter(whole.values())))
    if LOSS_MASK in stored:
        whole.setdefault(LOSS_MASK, np.ones(size, np.uint8))
    if whole.keys() != stored.keys():
        return 0, f"it has the arrays {', '.join(stored)}, and the job now gives {', '.join(whole)}"
    # An entry is all of a document, or as much as fits a row from where one would begin.
    if offset % (size if shards.end_to_end else manifest["seq_len"] or 1) or not 0 <= offset < size:
        return 0, f"no piece of it begins at token {offset:,}"
    agreed = 0
    for name, values in stored.items():
        due = whole[name][offset : None if shards.end_to_end else offset + shards.widths[name]]
        if (at := first_difference(values, due)) is not None:
            ours, theirs = (own[at : at + _VALUES].tolist() or "nothing" for own in (values, due))
            wrong = f"{name} has {ours} from {offset + at:,}, where the job gives {theirs}"
            return agreed + at, wrong
        agreed += len(values)
    return None


def padding_problems(data: Dataset, pack: PackConfig) -> Iterator[str]:
    """Whatever is in no document must be padding. Holds one shard at a time."""
    manifest = data.manifest
    layout = ArrayLayout(manifest["arrays"], pack, manifest["tokenizer"]["pad"])
    for name, stream in manifest["streams"].items():
        shards, end = data[name]._shards, 0
        for number, shard in enumerate(stream["shards"]):
            table, edges = shards.table(number), np.array(shards.positions[number : number + 2])
            for array, entry in manifest["arrays"].items():
                (starts, counts), (low, high) = (
                    extents(manifest, array, table),
                    layout.at(array, edges),
                )
                # A document may run on from an earlier shard.
                begins = np.append(max(low, end * shards.end_to_end), starts + counts)
                stops = np.append(starts, high)
                gaps = np.flatnonzero(begins < stops)
                if len(gaps):
                    first, fill = int(begins[gaps[0]]), layout.blank(array, pack.seq_len or 1)[-1]
                    values = shards.read(array, first, int(stops[gaps[-1]]))
                    runs = zip(begins[gaps] - first, stops[gaps] - first, strict=True)
                    padding = np.concatenate([values[begin:stop] for begin, stop in runs])
                    if first_difference(padding, np.full_like(padding, fill)) is not None:
                        file = data._folder / array_file(shard["name"], entry)
                        yield f"{file}: there is more than padding between its documents."
            end = int((to_numpy(table["position"]) + to_numpy(table["length"])).max(initial=end))
