"""Sampled quotas and weights, as `corpus/` applies them, but to totals."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tokenloom.arrays import Array
from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.quotas import QUOTA
from tokenloom.corpus.weights import BUDGET, amounts_due
from tokenloom.tools.estimate.flows import REPLICATES, TOTALS, Flow, Outcome


def total(flows: list[Flow], name: str, split: str | None = None) -> Array:
    chosen = (flow[name] for flow in flows if split in (None, flow.split))
    return sum(chosen, np.zeros(REPLICATES))


def ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.ones(REPLICATES), where=whole > 0)


@dataclass
class Choice:
    """What is left of one source."""

    outcome: Outcome
    rng: np.random.Generator
    entries: dict[str, Any] = field(default_factory=dict)
    """Its `quotas` and its `mix`."""

    def __post_init__(self) -> None:
        self.flows, self.dropped = self.outcome.flows, dict(self.outcome.dropped)
        self._offered = self._distinct = total(self.flows, "documents")
        self._records = self.kept = self.outcome.read - sum(self.dropped.values())

    def apply_quotas(self, keys: SourceConfig) -> None:
        unspent = self.outcome.taken
        for split, amount in keys.quota.items():
            had = total(self.flows, amount.unit, split)
            if keys.take == "first":
                had, unspent = np.maximum(unspent, 0), unspent - amount.count
            else:
                self.resize(split, amount.unit, np.minimum(had, amount.count), QUOTA)
            self.entries.setdefault("quotas", {})[split] = {
                "unit": amount.unit,
                "asked": amount.count,
                "got": total(self.flows, amount.unit, split),
                "short": np.maximum(amount.count - had, 0),
            }

    def resize(self, split: str, measure: str, target: Array, reason: str) -> Array:
        """Samples or repeats a split until it has `target`. Returns how often a document comes."""
        share = ratio(target, had := total(self.flows, measure, split))
        own = [flow for flow in self.flows if flow.split == split]
        before, drawn = total(own, "documents"), [flow.drawn(share, self.rng) for flow in own]
        # It ends before the first document that does not fit.
        column = TOTALS.index(measure)
        gap = max((f.moments[column, column] / f.moments[0, column] / 2 for f in own), default=0)
        gaps = self.rng.exponential(gap, REPLICATES) * (share % 1 > 0) * (measure != "documents")
        gaps[0] = 0
        correction = ratio(np.maximum(target - gaps, 0) * (had > 0), total(drawn, measure))
        drawn = [flow.times(correction) for flow in drawn]
        self.flows = [flow for flow in self.flows if flow.split != split] + drawn

        self._distinct = self._distinct - np.maximum(before - total(drawn, "documents"), 0)
        # A record is kept if any of its documents is.
        gone = np.clip(1 - ratio(self._distinct, self._offered), 0, 1)
        kept = self._records * (1 - gone * np.polyval(self.outcome.siblings[::-1], gone))
        if share[0] < 1:
            self.dropped[reason] = self.dropped.get(reason, 0) + self.kept - kept
        self.kept = kept
        return share


def apply_weights(job: Job, choices: list[Choice]) -> None:
    """Raises, as a run would, if a source with a weight has nothing to give."""
    have = np.stack([total(choice.flows, "tokens", "train") for choice in choices], axis=1)
    # Bad luck is no error: what has any tokens keeps at least one.
    have = np.maximum(have.round(), 1) * (have[0] > 0)
    due = [amounts_due(job, row) for row in have.astype(np.int64).tolist()]
    for number in due[0]:
        share, tokens = np.array([each[number] for each in due]).T
        choice = choices[number]
        # The source that limits the mix is taken whole, whatever rounding says.
        own = total(choice.flows, "tokens", "train")
        epochs = choice.resize(
            "train", "tokens", np.where(abs(tokens - own) <= 1, own, tokens), BUDGET
        )
        tokens = total(choice.flows, "tokens", "train")
        choice.entries["mix"] = {"share": share, "tokens": tokens, "epochs": epochs * (own > 0)}
