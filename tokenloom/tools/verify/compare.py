"""Compares what a dataset stores with documents that are made again, and checks its padding."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.api import Dataset
from tokenloom.arrays import Array, Ints, from_lists, rows_of, sorted_by, to_numpy
from tokenloom.config.sections import PackConfig
from tokenloom.dataset.content import CONTENT_COLUMNS
from tokenloom.dataset.entries import structure_hashes
from tokenloom.dataset.joined import HEADER_BYTES, NOT_JOINED
from tokenloom.dataset.manifest import Manifest, array_file
from tokenloom.dataset.shards import Shards
from tokenloom.document import LOSS_MASK
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Hashes
from tokenloom.readers.base import Request
from tokenloom.readers.fields import Fields
from tokenloom.sinks.base import FINAL
from tokenloom.sinks.documents import FORM
from tokenloom.sinks.layout import ArrayLayout
from tokenloom.steps.documents import Documents, hash_texts
from tokenloom.steps.step import Chain, Context, Step
from tokenloom.storage.location import Location
from tokenloom.storage.segments import store
from tokenloom.store.part import KEPT
from tokenloom.tools.entries import extents, first_difference
from tokenloom.tools.verify.members import member_problem
from tokenloom.tools.verify.replies import StoredReplies
from tokenloom.tools.verify.tasks import InputRange, RangeCheck

LISTED = 10
"""How many problems of one kind are described."""
_EXPLAINED = 1000
"""How many of a task's entries have their cause kept, which bounds memory when all are wrong."""
_VALUES = 4
"""How many values are shown where two arrays differ."""


@dataclass
class Checker:
    """Checks tasks. Each process has one, so that it sets up each step once."""

    data: Dataset
    sources: Mapping[str, tuple[Fields, Request, list[Step]]]
    """For each source, what to read of it and the steps that finish its documents."""
    context: Context
    scratch: Location
    replies: StoredReplies
    _chains: dict[str, Chain] = field(default_factory=dict, init=False)

    def __call__(self, task: RangeCheck) -> tuple[int, list[dict[str, Any]]]:
        """How many entries are wrong, and the first few of them, each with its `cause`."""
        folder = self.scratch / str(task.ranges[0].keys.start)
        # Stored and mapped, since a compressed file may have more entries than fit in memory.
        entries = pa.concat_tables(
            store(folder / str(number), sorted_by(table(), "key", "index")).read()
            for number, table in enumerate(task.entries)
        )
        keys = to_numpy(entries["key"])
        is_wrong = np.ones(len(entries), bool)
        causes: dict[int, str] = {}
        for source_range in task.ranges:
            for row, cause in self._check(source_range, entries, keys, is_wrong):
                is_wrong[row] = cause is not None
                causes.pop(row, None)
                if cause and len(causes) < _EXPLAINED:
                    causes[row] = cause
        folder.remove_tree()
        return int(is_wrong.sum()), [
            entries.slice(row, 1).to_pylist()[0]
            | {"cause": causes.get(row, "the file now ends before that record")}
            for row in np.flatnonzero(is_wrong)[:LISTED].tolist()
        ]

    def _check(
        self, source_range: InputRange, entries: pa.Table, keys: Ints, is_open: Array
    ) -> Iterator[tuple[int, str | None]]:
        """The row of each open entry that the range has the record of, and what is wrong with it."""
        name = source_range.source
        wanted = source_range.keys
        fields, request, steps = self.sources[name]
        reached, end = np.searchsorted(keys, [wanted.start, wanted.stop])
        try:
            for documents, of_block in source_range.read(fields, request):
                present = of_block[of_block >= 0]
                if not len(present):
                    continue
                start, stop = np.searchsorted(keys, [present.min(), present.max() + 1])
                rows = np.flatnonzero(is_open[start:stop] & np.isin(keys[start:stop], present))
                if len(rows):
                    if name not in self._chains:
                        self._chains[name] = Chain(steps, self.context)
                    is_needed = np.isin(of_block[documents.records], keys[start + rows])
                    documents.ledger.call = self.replies.caller(name, source_range.unit)
                    made = self._chains[name](documents.take(np.flatnonzero(is_needed)))
                    found = _compare(
                        self.data, rows_of(entries[start:stop], rows), made, of_block, self.context
                    )
                    yield from zip((start + rows).tolist(), found, strict=True)
                # The spans of a trial's unit may repeat keys, but its limit ends it soon.
                reached = stop
                if reached == end and not source_range.unit.limit:
                    return
        except TokenloomError as error:
            cause = f"it cannot be made again: {str(error).rstrip('.')}"
            yield from ((row, cause) for row in range(reached, end) if is_open[row])


def _compare(
    data: Dataset, entries: pa.Table, made: Documents, keys: Ints, context: Context
) -> Iterator[str | None]:
    """What is wrong with each entry, given the documents `made` of a block and its records' `keys`."""
    is_member = np.zeros(len(entries), bool)
    if HEADER_BYTES in entries.column_names:
        is_member = to_numpy(entries[HEADER_BYTES]) != NOT_JOINED
    candidates = defaultdict(list)
    # A dataset of documents has no hashes but those of its texts, which `fim` may have rearranged.
    is_as_seen = data.reader.has_tokens or made.placed is None or is_member.any()
    hashes = made.content if is_as_seen else hash_texts(made.written_text())
    texts = zip(keys[made.records].tolist(), *hashes.T.tolist(), strict=True)
    for row, text in enumerate(texts):
        candidates[text].append(row)
    arrays = {name: from_lists(lists) for name, lists in made.arrays.items()}
    places = {name: extents(data.manifest, name, entries) for name in data.manifest["arrays"]}
    structures = None if places else _structure_hashes(made)
    streams = [data[name].shards for name in sorted(data)]
    columns = ("stream", "offset", "checksum", "key", "content_high", "content_low")
    rows = zip(*(to_numpy(entries[name]).tolist() for name in columns), strict=True)
    for n, (stream, offset, checksum, key, *content) in enumerate(rows):
        if not (same_text := candidates.get((key, *content))):
            yield _why_missing(made, int(np.argmax(keys == key)))
        elif is_member[n]:
            [entry] = entries.slice(n, 1).to_pylist()
            yield member_problem(entry, streams[stream], made.take(np.array(same_text)), context)
        elif structures is not None:
            is_right = checksum in structures[same_text].tolist()
            yield None if is_right else "the record now gives other messages, tools or prompt"
        else:
            stored = {
                name: streams[stream].read(name, int(starts[n]), int(starts[n] + counts[n]))
                for name, (starts, counts) in places.items()
            }
            wholes = ({k: v[at[r] : at[r + 1]] for k, (v, at) in arrays.items()} for r in same_text)
            misses = [_mismatch(streams[stream], stored, whole, offset) for whole in wholes]
            # Of the record's documents of that text, the most alike is described.
            yield max(filter(None, misses))[1] if all(misses) else None


def _structure_hashes(made: Documents) -> Hashes:
    """The `structure_hashes` of the columns that the sink's steps have handed on to be written."""
    kept = {name: made.ledger.payload.get(KEPT + FINAL + name) for name in CONTENT_COLUMNS}
    columns = {name: c.to_pylist() for name, c in kept.items() if c is not None and name != "text"}
    for name in (name for name in columns if "messages" in made.ledger.types.get(FORM + name, ())):
        columns[name] = [chat and json.loads(chat) for chat in columns[name]]
    return structure_hashes(columns, len(made))


def _why_missing(made: Documents, record: int) -> str:
    """Why a block's record has no document of the stored text."""
    if bad := made.ledger.block.records.bad.get(record):
        return f"the record is now bad: {bad.cause}"
    if record in made.ledger.reasons and record not in made.records:
        return f"the record is now dropped, as {made.ledger.reasons[record]}"
    return "the record now gives another text"


def _mismatch(
    shards: Shards, stored: dict[str, Array], whole: dict[str, Array], offset: int
) -> tuple[int, str] | None:
    """Compare an entry's `stored` arrays with the `whole` document's, from the entry's `offset`.

    Returns None if they match, and otherwise how many values agree and what is wrong with the next.
    """
    manifest = shards.manifest
    size = len(next(iter(whole.values())))
    if LOSS_MASK in stored:
        whole.setdefault(LOSS_MASK, np.ones(size, np.uint8))
    if whole.keys() != stored.keys():
        return 0, f"it has the arrays {', '.join(stored)}, and the job now gives {', '.join(whole)}"
    # An entry is all of a document, or as much as fits a row from where one would begin.
    if offset % (size if shards.end_to_end else manifest["seq_len"] or 1) or not 0 <= offset < size:
        return 0, f"no piece of it begins at token {offset:,}"
    is_closed_again = _is_closed_again(manifest, next(iter(whole.values())))
    agreed = 0
    for name, values in stored.items():
        due = whole[name][offset : None if shards.end_to_end else offset + shards.widths[name]]
        if is_closed_again and "width" not in manifest["arrays"][name]:
            due = np.append(due[:-1], whole[name][-1:])
        if (at := first_difference(values, due)) is not None:
            ours, theirs = (side[at : at + _VALUES].tolist() or "nothing" for side in (values, due))
            wrong = f"{name} has {ours} from {offset + at:,}, where the job gives {theirs}"
            return agreed + at, wrong
        agreed += len(values)
    return None


def _is_closed_again(manifest: Manifest, tokens: Array) -> bool:
    """Whether truncation leaves a document its last token, as it does an encoder's `[SEP]`."""
    tokenizer = manifest["tokenizer"]
    truncates = manifest["job"]["pack"].get("overflow") == "truncate"
    is_packed = bool(manifest["seq_len"])  # Pairs are not, and are truncated as they are made.
    return truncates and is_packed and "encoder" in tokenizer and tokens[-1] == tokenizer["eos"]


def padding_problems(data: Dataset, pack: PackConfig) -> Iterator[str]:
    """A sentence for each array file with more than padding outside its documents."""
    manifest = data.manifest
    if not manifest["tokenizer"]:
        return
    layout = ArrayLayout(manifest["arrays"], pack, manifest["tokenizer"]["pad"])
    for name, stream in manifest["streams"].items():
        shards = data[name].shards
        end = 0
        for number, shard in enumerate(stream["shards"]):
            table = shards.entries(number)
            edges = np.array(shards.positions[number : number + 2])
            for array, entry in manifest["arrays"].items():
                starts, counts = extents(manifest, array, table)
                low, high = layout.at(array, edges)
                # A document may run on from an earlier shard.
                begins = np.append(max(low, end * shards.end_to_end), starts + counts)
                stops = np.append(starts, high)
                gaps = np.flatnonzero(begins < stops)
                if len(gaps):
                    first = int(begins[gaps[0]])
                    fill = layout.fill(array)
                    values = shards.read(array, first, int(stops[gaps[-1]]))
                    runs = zip(begins[gaps] - first, stops[gaps] - first, strict=True)
                    padding = np.concatenate([values[begin:stop] for begin, stop in runs])
                    if first_difference(padding, np.full_like(padding, fill)) is not None:
                        file = data.folder / array_file(shard["name"], entry)
                        yield f"{file}: there is more than padding between its documents."
            end = int((to_numpy(table["position"]) + to_numpy(table["length"])).max(initial=end))
