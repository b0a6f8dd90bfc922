"""Puts picked records through the real steps and tokenizer, into a part of their own."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from tokenloom.arrays import Array, Ints, offsets_of
from tokenloom.config.amounts import Measure
from tokenloom.executors.repartition import batches
from tokenloom.parts.append import append
from tokenloom.parts.part import PartWriter, Summary
from tokenloom.pipeline.plan import SourcePlan
from tokenloom.readers.units import Block, Unit, join_pieces
from tokenloom.steps.documents import Documents
from tokenloom.storage.location import Location
from tokenloom.tools.estimate.probes import Pick
from tokenloom.tools.estimate.stretches import RECORD_COST, costs_of


@dataclass(frozen=True)
class Measured:
    """The arrays have a value for each record, by the number that the part gives it."""

    summary: Summary
    weights: Array
    probes: Ints
    costs: Ints
    taken: Array
    """Of a `take: first` quota."""
    seconds: Array
    """Of CPU, to read and encode it."""
    repaired: Array
    drops: dict[int, str]
    notes: dict[str, Ints]
    """The record of each document that has the note."""
    start_up: float
    """The seconds that steps took to load what they need."""

    @property
    def text_bytes(self) -> int:
        return int((self.costs - RECORD_COST).sum())


def measure(
    picks: Iterable[Pick],
    treatment: SourcePlan,
    encode: Callable[[Block], Documents],
    to: Location,
    advance: Callable[[int], None],
    quota: Measure | None,
    stop: float = np.inf,
) -> Measured:
    """Ends with the record that brings what is taken of the `quota` to `stop`."""
    columns: dict[str, list[Array]] = defaultdict(list)
    notes: dict[str, list[Ints]] = defaultdict(list)
    drops, count, start_up = dict[int, str](), 0, 0.0
    size = treatment.inputs.request.block_bytes if np.isinf(stop) else 0
    with to.create() as file:
        part = PartWriter(to, file, treatment.inputs.request.block_bytes)
        for some in batches(picks, lambda pick: costs_of(pick.records).sum(), size):
            block = block_of(some, count, treatment)
            start = time.process_time()
            encoded = encode(block)
            if not count:  # Steps load what they need on first use, which a run pays for only once.
                first, start = time.process_time() - start, time.process_time()
                encode(block)
                start_up = max(first - (time.process_time() - start), 0)
            sizes = encoded.sizes(quota or "documents")
            taken = np.bincount(encoded.records, sizes, len(block))
            if (filler := np.searchsorted(np.cumsum(taken), stop)) < len(block) - 1:
                encoded = encode(block := block.between(0, int(filler) + 1))
            append(encoded, part)
            costs = costs_of(block.records)
            own = {
                name: np.concatenate([getattr(pick, name) for pick in some])[: len(block)]
                for name in ("weights", "probes", "seconds")
            }
            own["seconds"] += (time.process_time() - start) * costs / costs.sum()
            own |= {"costs": costs, "taken": taken[: len(block)]}
            own["repaired"] = np.isin(np.arange(len(block)), block.records.repaired)
            for name, values in own.items():
                columns[name].append(values)
            drops |= {count + row: reason for row, reason in encoded.dropped_records().items()}
            for note, have in encoded.notes.items():
                notes[note].append(count + encoded.records[have])
            count += len(block)
            advance(int(costs.sum()))
            if (stop := stop - taken.sum()) <= 0:
                break
        summary = part.finish([], {})
    names = "weights", "probes", "costs", "taken", "seconds", "repaired"
    whole = {name: np.concatenate([np.empty(0, np.int64), *columns[name]]) for name in names}
    noted = {note: np.concatenate(records) for note, records in notes.items()}
    return Measured(summary, **whole, drops=drops, notes=noted, start_up=start_up)


def block_of(picks: list[Pick], first: int, treatment: SourcePlan) -> Block:
    numbers = first + offsets_of([len(pick.weights) for pick in picks])
    pieces = [(pick.records, position, numbers[position]) for position, pick in enumerate(picks)]
    return join_pieces(pieces, Unit(tuple(pick.span for pick in picks)), treatment.inputs.request)
