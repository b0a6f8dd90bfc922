"""The corpus step that draws one stream of train after another, each with its own budget and mix.

A phase goes on where the one before it stopped, so it begins another epoch of a source only when no
document or copy is left. A later phase has no say in an earlier one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, with_columns
from tokenloom.config.job import Job
from tokenloom.corpus.catalog import Catalog
from tokenloom.corpus.tables import Corpus, TableStep, column
from tokenloom.corpus.weights import Draw, Due, mix_entry, shared_out, train_sizes, with_draws
from tokenloom.dataset.manifest import split_of


class Phases(TableStep):
    def __call__(self, corpus: Corpus) -> Corpus:
        corpus, job = corpus.stored(), corpus.job
        have, draws = train_sizes(corpus), [Draw(corpus)]
        for due in (dues := phases_due(job, have)):
            draws.append(draws[-1].further(due))
        for number, source in enumerate(job.sources):
            counts, got = corpus.counts[source.name], [draw.got[number] for draw in draws]
            if not source.trains and not have[number]:
                continue
            counts["mix"] = mix_entry(job, in_all_phases(dues)[number][0], got[-1], have[number])
            counts["phases"] = {
                phase.name: mix_entry(job, due[number][0], int(given), have[number])
                for phase, due, given in zip(job.phases, dues, np.diff(got), strict=True)
            }
            if have[number] and not any(
                source.name in p.weights or not p.weights for p in job.phases
            ):
                corpus.repartition.report.warn(
                    f"{source.name} is in no phase, so train has none of it. Give it a weight in one."
                )
        return with_draws(corpus, dict(zip(_ends(job), draws[1:], strict=True)))

    def finish(self, corpus: Corpus) -> Corpus:
        streams, moves = phase_streams(corpus.job, corpus.catalog)
        corpus = corpus.map(partial(_into_phases, _ends(corpus.job)[:-1], moves))
        return replace(corpus, catalog=replace(corpus.catalog, streams=streams))


def phases_due(job: Job, have: Sequence[int]) -> list[Due]:
    """What each phase asks of every source, given what each source has."""
    numbers = {source.name: number for number, source in enumerate(job.sources)}
    nothing = dict.fromkeys(numbers.values(), (0.0, 0))
    weights = ({numbers[name]: w for name, w in phase.weights.items()} for phase in job.phases)
    return [
        nothing | shared_out(job, phase.budget, of_phase, have)
        for phase, of_phase in zip(job.phases, weights, strict=True)
    ]


def in_all_phases(dues: Sequence[Due]) -> Due:
    sizes = {number: sum(due[number][1] for due in dues) for number in (dues[0] if dues else ())}
    return {number: (size / max(sum(sizes.values()), 1), size) for number, size in sizes.items()}


def phase_streams(job: Job, catalog: Catalog) -> tuple[list[str], Array]:
    """The dataset's streams, and which of them each of the catalog's (columns) is in each phase (rows).

    `train` becomes `train/PHASE`, and `train/NAME` becomes `train/PHASE/NAME`.
    """

    def in_phase(stream: str, phase: str) -> str:
        is_train = split_of(stream) == "train"
        return f"train/{phase}{stream.removeprefix('train')}" if is_train else stream

    used = {stream for stream in catalog.streams if split_of(stream) != "train"}
    for phase in job.phases:
        gives = [
            not s.reference and phase.weights.get(s.name, not phase.weights) for s in job.sources
        ]
        reached = np.unique(catalog.routes[np.array(gives, bool)[catalog.route_sources]])
        used |= {in_phase(catalog.streams[number], phase.name) for number in reached.tolist()}
    numbers = {stream: number for number, stream in enumerate(sorted(used))}
    moves = [[numbers.get(in_phase(s, p.name), -1) for s in catalog.streams] for p in job.phases]
    return list(numbers), np.array(moves, np.int32)


def _ends(job: Job) -> list[str]:
    """The columns that say how often a document has come by the end of each phase."""
    return [*(f"times_by_phase_{number}" for number in range(len(job.phases) - 1)), "times"]


def _into_phases(ends: list[str], moves: Array, table: pa.Table) -> pa.Table:
    epoch = column(table, "epoch") if "epoch" in table.column_names else 0
    phase = sum((epoch >= column(table, name) for name in ends), np.zeros(len(table), np.int64))
    return with_columns(table, stream=moves[phase, column(table, "stream")])
