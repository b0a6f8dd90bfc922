"""Turns every unit into a part, and adds up what the parts say of themselves."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from tokenloom.dataset.manifest import LOSS_MASK, ArrayEntry, SourceCounts, array_entries
from tokenloom.errors import TokenloomError
from tokenloom.executors.base import Executor
from tokenloom.progress import Reporter
from tokenloom.readers.plan import Inputs
from tokenloom.stages.encode import kept
from tokenloom.stages.encode.encoder import Encoder
from tokenloom.stages.encode.part import Summary
from tokenloom.stages.encode.skipped import Ceiling
from tokenloom.stages.encode.waves import Waves
from tokenloom.stages.geometry import with_widths
from tokenloom.stages.plan import Plan
from tokenloom.steps.masks.chats import TOOLS


@dataclass(frozen=True)
class Parts:
    summaries: list[Summary]
    """One for each of the plan's units."""
    reused: int
    sources: dict[str, SourceCounts]
    """The order stage brings these up to date with what it drops and repeats."""
    arrays: dict[str, ArrayEntry]
    kept: dict[str, str]
    """The type of each kept column."""
    items: pa.Table | None
    """Those of the benchmarks, if there are any."""

    @property
    def made(self) -> int:
        return sum(bool(summary.part) for summary in self.summaries) - self.reused


def encode(plan: Plan, fast: bool, engine: Executor, report: Reporter) -> Parts:
    ceiling, finder, items = Ceiling(plan), None, None
    if plan.benchmarks:
        from tokenloom.steps.contamination.index import build_index

        finder, items = build_index(plan.benchmarks, plan.scratch / "benchmarks")
    settings = plan.tokenizer, fast, plan.job.seed, plan.job.on_error.kind == "skip"
    encoder = partial(Encoder, plan.treatments, *settings, plan.parts, finder)
    summaries, reused = _encode_units(plan, encoder, ceiling, engine, report)
    sources = {}
    for number, source in enumerate(plan.job.sources):
        own = [s for s, unit in zip(summaries, plan.units, strict=True) if unit.source == number]
        sources[source.name] = _counts(own, plan.inputs[number])
        ceiling.check_source(number, sources[source.name])
        treatment = plan.treatments[number]
        filled = set().union(*(s.filled for s in own), *(step.optional for step in treatment.steps))
        filled |= {TOOLS} if source.messages and source.tools is None else set()
        for column in sorted(set(treatment.fields.columns) - filled):
            report.warn(
                f'{source.name}: no record has "{column}", which a step takes or the job keeps.'
            )
    asked = [
        name
        for treatment in plan.treatments
        if not treatment.is_reference
        for name in treatment.keep
    ]
    columns = dict.fromkeys([*asked, *sorted({name for s in summaries for name in s.kinds})])
    kinds = {n: set().union(*(s.kinds.get(n, ()) for s in summaries)) for n in columns}
    types = {name: kept.type_for(kinds[name]) for name in columns}
    return Parts(summaries, reused, sources, arrays_of(plan, summaries), types, items)


def _encode_units(
    plan: Plan, encoder: Callable[[], Encoder], ceiling: Ceiling, engine: Executor, report: Reporter
) -> tuple[list[Summary], int]:
    sources = [Waves(plan, number) for number in range(len(plan.treatments))]
    summaries, reused = [Summary() for _ in plan.units], set[int]()
    while any(waves := [source.next() for source in sources]):
        units = {position: unit for wave in waves for position, unit in wave.items()}
        # A trial or a quota stops at a record, so how many bytes it reads is not known.
        sizes = {n: 0 if u.unit.limit or (u.stop and len(waves[u.source]) < 2) else u.unit.size
                 for n, u in units.items()}  # fmt: skip
        done: dict[int, Summary | None] = {}
        with report.progress("encode", sum(sizes.values())) as advance:
            for gpus in sorted({plan.treatments[unit.source].gpus for unit in units.values()}):
                own = [n for n, unit in units.items() if plan.treatments[unit.source].gpus == gpus]
                for n, (summary, existed) in engine.pool(encoder, [units[n] for n in own], gpus):
                    done[position := own[n]] = summary
                    reused.update([position] * existed)
                    if summary and not units[position].stop:
                        ceiling.add(position, summary)
                    advance(sizes[position])
        for source, wave in zip(sources, waves, strict=True):
            for position in source.accept(wave, done):
                summaries[position] = done[position] or Summary()
                if source.is_capped:
                    ceiling.add(position, summaries[position])
    return summaries, sum(bool(summaries[position].part) for position in reused)


def _counts(summaries: list[Summary], inputs: Inputs) -> SourceCounts:
    dropped, notes = Counter[str](), Counter[str]()
    for summary in summaries:
        dropped.update(summary.dropped)
        notes.update(summary.notes)
    return SourceCounts(
        read=sum(summary.read for summary in summaries),
        kept=sum(summary.kept for summary in summaries),
        dropped=dict(sorted(dropped.items())),
        notes=dict(sorted(notes.items())),
        repaired=sum(summary.repaired for summary in summaries),
        documents=sum(summary.total("documents") for summary in summaries),
        tokens=sum(summary.total("tokens") for summary in summaries),
        files=len(inputs.files),
        bytes=sum(file.size for file in inputs.files),
        revisions=inputs.listing.revisions,
    )


def arrays_of(plan: Plan, summaries: list[Summary]) -> dict[str, ArrayEntry]:
    """The arrays that every document has. One without a loss mask is trained on throughout."""
    kinds: dict[tuple[tuple[str, str], ...], str] = {}
    masked = False
    for unit, summary in zip(plan.units, summaries, strict=True):
        for name in summary.ragged.keys() - (plan.job.pack.widths.keys() - {LOSS_MASK}):
            raise TokenloomError(
                f"{summary.ragged[name]}: the document's arrays differ in length, and the packer "
                f"{plan.job.pack.kind} cuts them together. Have the step make them equally long, "
                f"or use the packer pad and give pack.arrays.{name}.length."
            )
        for chunk in filter(lambda chunk: chunk.arrays, summary.chunks):
            masked |= any(name == LOSS_MASK for name, _ in chunk.arrays)
            kinds.setdefault(tuple(a for a in chunk.arrays if a[0] != LOSS_MASK), str(unit))
    if len(kinds) > 1:
        seen = [
            f"{', '.join(f'{n} ({t})' for n, t in kind)} in {unit}" for kind, unit in kinds.items()
        ]
        raise TokenloomError(
            f"The documents have different arrays: {seen[0]}, but {seen[1]}. "
            "Have the steps set the same names and types on all."
        )
    first, *others = next(iter(kinds), [("input_ids", plan.tokenizer.dtype.name)])
    arrays = array_entries([first, *sorted(others + [(LOSS_MASK, "uint8")] * masked)])
    return with_widths(arrays, plan.job.pack) if kinds else arrays
