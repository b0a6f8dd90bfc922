"""The corpus step that samples or repeats each source's part of train, to give it its share."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from tokenloom.arrays import Ints, with_columns
from tokenloom.config.amounts import Measure
from tokenloom.config.job import Job
from tokenloom.corpus.sampling import Strata, sample_keys, thresholds, totals
from tokenloom.corpus.tables import Corpus, TableStep, dropping
from tokenloom.dataset.manifest import MixEntry
from tokenloom.errors import TokenloomError

BUDGET = "budget"


class Weights(TableStep):
    """Adds the column `times`: whole epochs, and one more for a sample that makes up the rest.

    Shares are of tokens, or of bytes of text in a job with no tokenizer.
    """

    def __call__(self, corpus: Corpus) -> Corpus:
        corpus, job, strata = corpus.stored(), corpus.job, Strata.of(corpus)
        measure: Measure = "tokens" if job.tokenizer else "bytes"
        trains = [strata.number(number, "train") for number in range(len(job.sources))]
        have = totals(corpus)[measure][trains].tolist()
        due = amounts_due(job, have)
        whole = {trains[n]: divmod(size, max(have[n], 1)) for n, (_, size) in due.items()}
        room = {stratum: (rest, measure) for stratum, (_, rest) in whole.items() if rest}
        epochs = strata.spread({stratum: times for stratum, (times, _) in whole.items()}, 1)
        extra = strata.spread(thresholds(corpus, room), 0)
        most = (epochs + (extra > 0)).reshape(len(job.sources), -1).max(1, initial=1)
        corpus = replace(corpus.map(partial(_repeat, strata, epochs, extra), BUDGET), epochs=most)
        for number, (share, _) in due.items():
            got = {unit: int(sums[trains[number]]) for unit, sums in totals(corpus).items()}
            entry = MixEntry(
                share=share, tokens=got["tokens"], epochs=got[measure] / max(have[number], 1)
            )
            if not job.tokenizer:
                entry["bytes"] = got["bytes"]
            corpus.counts[job.sources[number].name]["mix"] = entry
        return corpus


def amounts_due(job: Job, have: list[int]) -> dict[int, tuple[float, int]]:
    """The share of train that each source is to give and its size, given what each one has."""
    weights = {n: s.weight for n, s in enumerate(job.sources) if s.weight is not None}
    if not weights and job.budget:
        weights = {number: size for number, size in enumerate(have) if size} or {0: 1}
    noun = "tokens" if job.tokenizer else "documents"
    for number, source in enumerate(job.sources):
        if weights.get(number) and not have[number]:
            raise TokenloomError(
                f"{source.name} has no {noun} for train, so it cannot give its share of the mix. "
                "Check its steps and its quota, or set its weight to 0."
            )
        if weights and have[number] and number not in weights:
            raise TokenloomError(f"{source.name} has {noun} for train, so give it a weight too.")
    shares = {number: weight / sum(weights.values()) for number, weight in weights.items()}
    # With no budget, as much as can be had without repeating anything.
    most = min((have[number] / share for number, share in shares.items() if share), default=0)
    budget = job.budget.count if job.budget else most
    return {number: (share, round(budget * share)) for number, share in shares.items()}


def _repeat(strata: Strata, epochs: Ints, extra: Ints, table: pa.Table, reason: int) -> pa.Table:
    numbers = strata.of_rows(table)
    times = epochs[numbers] + (sample_keys(table) < extra[numbers])
    return with_columns(dropping(table, times == 0, reason), times=times)
