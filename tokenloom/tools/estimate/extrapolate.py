"""From the sources' samples to the counts of the dataset, with their errors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tokenloom.corpus.catalog import StoredPart, make_catalog
from tokenloom.corpus.losses import Losses
from tokenloom.errors import TokenloomError
from tokenloom.pipeline.build import shard_writer
from tokenloom.pipeline.plan import Plan
from tokenloom.pipeline.stages import Parts
from tokenloom.readers.plan import Inputs
from tokenloom.tools.estimate import costs
from tokenloom.tools.estimate.choosing import Choice, apply_weights, ratio, total
from tokenloom.tools.estimate.flows import REPLICATES, Outcome
from tokenloom.tools.estimate.packing import stream_counts
from tokenloom.tools.estimate.sample import Sample


@dataclass(frozen=True)
class Prediction:
    counts: dict[str, Any]
    """`streams` and `sources` as in `info`, and `bytes`. A leaf may be an array of replicates."""
    arrays: dict[str, str]
    work: costs.Work
    digest: str | None = None
    problems: list[str] = field(default_factory=list)
    """That would stop the run."""


def extrapolate(plan: Plan, samples: list[Sample], rng: np.random.Generator) -> Prediction:
    job, summaries = plan.job, [sample.measured.summary for sample in samples]
    # To the later stages, each sample is its source's only part.
    stored = [
        StoredPart(number, unit, plan.store / summary.part, summary, 0, 0)
        for number, summary in enumerate(summaries)
        for unit in plan.sources[number].inputs.units[:1]
    ]
    arrays = shard_writer(plan, Parts(stored, {}, Losses())).layout.arrays
    catalog = make_catalog(job, stored)

    choices, problems = list[Choice](), []
    for number, sample in enumerate(samples):
        choices.append(Choice(Outcome(plan, number, sample, catalog, rng), rng))
        choices[-1].apply_quotas(job.sources[number])
    try:
        apply_weights(job, choices)
    except TokenloomError as error:
        problems.append(str(error))
    flows = [flow for choice in choices for flow in choice.flows]
    streams = {
        name: stream_counts(job, [flow for flow in flows if flow.stream == name], rng)
        for name in catalog.streams
    }
    each = list(zip(job.sources, choices, samples, [s.inputs for s in plan.sources], strict=True))
    sources = {keys.name: _source(choice, own, inputs) for keys, choice, own, inputs in each}
    parts = sum((choice.outcome.stored for choice in choices), np.zeros(REPLICATES))
    sizes = costs.sizes(plan, arrays, streams, parts)

    documents = sum(max(c.kept[0], total(c.flows, "documents")[0]) for c in choices)
    order, write = costs.after_encoding(
        documents, sizes["output"][0], costs.is_regrouped(plan, parts[0])
    )
    work = costs.Work(
        start_up=sum(sample.measured.start_up for sample in samples),
        encode=sum(
            choice.outcome.total(sample.measured.seconds)[0] for _, choice, sample, _ in each
        ),
        units=sum(_units_read(choice, sample, inputs) for _, choice, sample, inputs in each),
        order=order,
        write=write,
        shards=sum(stream["shards"][0] for stream in streams.values()),
    )
    dtypes = {name: array["dtype"] for name, array in arrays.items()}
    counts = {"streams": streams, "sources": sources, "bytes": sizes}
    return Prediction(counts, dtypes, work, problems=problems)


def _source(choice: Choice, sample: Sample, inputs: Inputs) -> dict[str, Any]:
    outcome, measured = choice.outcome, sample.measured
    dropped = {
        reason: count.round() for reason, count in sorted(choice.dropped.items()) if count[0] >= 0.5
    }
    read = outcome.read.round()
    kept = np.maximum(choice.kept.round(), 0)
    read[0] = kept[0] + sum(count[0] for count in dropped.values())
    return {
        "read": read,
        "kept": kept,
        "dropped": dropped,
        "notes": {
            note: outcome.total(1, own) for note, own in sorted(measured.notes.items()) if len(own)
        },
        "repaired": outcome.total(measured.repaired),
        "documents": total(choice.flows, "documents"),
        "tokens": total(choice.flows, "tokens"),
        "files": len(inputs.files),
        "bytes": sum(file.size for file in inputs.files),
        "revisions": inputs.listing.revisions,
        **choice.entries,
        "dropped_shares": {reason: ratio(count, read) for reason, count in dropped.items()},
    }


def _units_read(choice: Choice, sample: Sample, inputs: Inputs) -> float:
    measured = sample.measured
    used = choice.outcome.total(measured.costs)[0] / max(measured.weights @ measured.costs, 1)
    return min(len(inputs.units), 1) if sample.is_whole else len(inputs.units) * sample.reach * used
