"""Calls a user's step a second time on a few documents, to learn whether its results vary."""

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
from tokenloom.steps.blame import StepError
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import FunctionStep

RECHECKED = 8
"""How many documents each worker gives each step twice. It is never more than half of them."""


@dataclass
class Recheck:
    """One worker's checks. The second results are only compared, and never used."""

    varying: set[str] = field(default_factory=set)
    """The names of the steps that have given two results for one document."""
    _seen: Counter[str] = field(default_factory=Counter)

    def __call__(self, step: FunctionStep, compute: Compute, documents: Documents) -> Batch:
        """Return `compute(documents)`."""
        if not step.is_users:
            return compute(documents)
        checked = self._seen[key := cache_folder(step)] // 2
        self._seen[key] += len(documents)
        if (due := min(self._seen[key] // 2, RECHECKED) - checked) <= 0:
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
            self.varying.add(step.name)
        return batch


def _varies(first: Batch, compute: Compute, sample: Documents) -> bool:
    try:
        before, order = encode(contents(first)), np.arange(len(sample))
        second = selected(compute(sample), order, order)
        return not len(timed_out(second)) and encode(contents(second)) != before
    except StepError:
        return True
    except TokenloomError:  # It timed out, or its results are of types that cannot be compared.
        return False
