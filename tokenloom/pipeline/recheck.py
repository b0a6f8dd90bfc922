"""Calls a user's step a second time on a few documents, and stops the job if its results vary.

A cached step may vary, as a model that samples does: the cache keeps its first results.
"""

import copy
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from tokenloom.document import Batch
from tokenloom.errors import TokenloomError
from tokenloom.parts.values import encode
from tokenloom.pipeline.cache import Compute
from tokenloom.pipeline.cache_index import cache_folder
from tokenloom.steps.batches import contents, selected, timed_out
from tokenloom.steps.blame import StepError, varies
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import FunctionStep

RECHECKED = 8
"""How many documents each worker first gives each step twice. It is never more than half of them."""
_ONE_IN = 100
"""Of the later documents, an uncached step gets one in so many twice."""


@dataclass
class Recheck:
    """One worker's checks. The second results are only compared, and never used."""

    varying: set[str] = field(default_factory=set)
    """The names of the cached steps that have given two results for one document."""
    _seen: Counter[str] = field(default_factory=Counter)
    _refusal: StepError | None = None

    def __call__(self, step: FunctionStep, compute: Compute, documents: Documents) -> Batch:
        """Return `compute(documents)`."""
        if not step.is_users:
            return compute(documents)
        if self._refusal:  # `take: first` tries a block again in halves, which might pass.
            raise self._refusal
        key = cache_folder(step)
        checked = _rechecks(step, self._seen[key])
        self._seen[key] += len(documents)
        due = _rechecks(step, self._seen[key]) - checked
        if not due:
            return compute(documents)
        rows = np.linspace(0, len(documents) - 1, due).astype(np.int64)
        sample = documents.take(rows)
        try:  # A step may change a column's values in place.
            taken = {name: c for name, c in sample.columns.items() if name in step.inputs}
            sample = replace(sample, columns=copy.deepcopy(taken))
        except Exception:
            return compute(documents)
        batch = compute(documents)
        in_time = np.flatnonzero(~np.isin(rows, timed_out(batch)))
        order = np.arange(len(in_time))
        if len(order) and _varies(
            selected(batch, rows[in_time], order), compute, sample.take(in_time)
        ):
            if not step.definition.is_cached:
                self._refusal = StepError(
                    f"{documents.ledger.block.unit}: {varies(step.name)} If it must vary, as a model "
                    "that samples does, give it cache: true, which keeps its first results."
                )
                raise self._refusal
            self.varying.add(step.name)
        return batch


def _rechecks(step: FunctionStep, seen: int) -> int:
    """How many of the first `seen` documents go through the step twice."""
    later = 0 if step.definition.is_cached else seen // _ONE_IN
    return min(seen // 2, RECHECKED + later)


def _varies(first: Batch, compute: Compute, sample: Documents) -> bool:
    try:
        before, order = encode(contents(first)), np.arange(len(sample))
        second = selected(compute(sample), order, order)
        return not len(timed_out(second)) and encode(contents(second)) != before
    except StepError:
        return True
    except TokenloomError:  # It timed out, or its results are of types that cannot be compared.
        return False
