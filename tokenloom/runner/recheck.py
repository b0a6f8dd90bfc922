"""Calls a user's step a second time on a few documents, and stops the job if its results vary.

A cached step may vary, as a model that samples does: the cache keeps its first results.
"""

import copy
import pickle
import random
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.document import Batch
from tokenloom.errors import StepError, TokenloomError
from tokenloom.readers.fields import top_level
from tokenloom.steps.batches import contents, selected, timed_out
from tokenloom.steps.blame import varies
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.placed import PLACED
from tokenloom.store.cache import Compute
from tokenloom.store.cache_files import cache_folder
from tokenloom.store.values import encode

RECHECKED = 8
"""How many documents each worker first gives each step twice. It is never more than half of them."""
_ONE_IN = 100
"""Of the later documents, an uncached step gets one in so many twice."""
_MOST_EXTRA = 500
_EXTRA_CALLS = 3
"""A step that uses a global generator gets its first documents so many more times."""


@dataclass
class Recheck:
    """One worker's checks. The second results are only compared, and never used."""

    varying: set[str] = field(default_factory=set)
    """The names of the cached steps that have given two results for one document."""
    _seen: Counter[str] = field(default_factory=Counter)
    _extra: Counter[str] = field(default_factory=Counter)
    _refusal: StepError | None = None

    def __call__(self, step: FunctionStep, compute: Compute, documents: Documents) -> Batch:
        """Return `compute(documents)`, after comparing a few of its results with a second call's."""
        if not step.is_users:
            return compute(documents)
        if self._refusal:  # `take: first` tries a block again in halves, which might pass.
            raise self._refusal
        key = cache_folder(step)
        checked = _rechecks_among(step, self._seen[key])
        self._seen[key] += len(documents)
        due = _rechecks_among(step, self._seen[key]) - checked
        may_escalate = not step.definition.is_cached and self._extra[key] < _MOST_EXTRA
        if not due and not may_escalate:
            return compute(documents)
        try:  # A step may change a column's values in place.
            taken = {name: c for name, c in documents.columns.items() if name in step.inputs}
            rows = np.linspace(0, len(documents) - 1, due).astype(np.int64)
            sample = _copied(replace(documents, columns=taken).take(rows))
        except Exception:
            return compute(documents)
        before = _global_generators()
        batch = compute(documents)
        is_varying = _varies(step, batch, rows, compute, sample)
        if may_escalate and not is_varying and _global_generators() != before:
            is_varying = self._varies_rarely(step, compute, replace(documents, columns=taken))
        if is_varying:
            if not step.definition.is_cached:
                self._refusal = StepError(
                    f"{documents.ledger.block.unit}: {varies(step.name)} If it must vary, as a model "
                    "that samples does, give it cache: true, which keeps its first results."
                )
                raise self._refusal
            self.varying.add(step.name)
        return batch

    def _varies_rarely(self, step: FunctionStep, compute: Compute, documents: Documents) -> bool:
        """Look harder at a step that uses a global generator, which it may have seeded from the text."""
        key = cache_folder(step)
        rows = np.arange(min(len(documents), _MOST_EXTRA - self._extra[key]))
        self._extra[key] += len(rows)
        try:
            first, *others = (_copied(documents.take(rows)) for _ in range(_EXTRA_CALLS))
            batch = compute(first)
        except Exception:  # Its first call may have changed the columns in place.
            return False
        return any(_varies(step, batch, rows, compute, other) for other in others)


def _copied(documents: Documents) -> Documents:
    return replace(documents, columns=copy.deepcopy(documents.columns))


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _rechecks_among(step: FunctionStep, seen: int) -> int:
    """How many of the first `seen` documents go through the step twice."""
    later = 0 if step.definition.is_cached else seen // _ONE_IN
    return min(seen // 2, RECHECKED + later)


def _varies(
    step: FunctionStep, batch: Batch, rows: Ints, compute: Compute, sample: Documents
) -> bool:
    """Whether `sample`, which is the `rows` of the documents that gave `batch`, gives another result."""
    in_time = np.flatnonzero(~np.isin(rows, timed_out(batch)))
    order = np.arange(len(in_time))
    if not len(order):
        return False
    try:
        before = _compared(step, selected(batch, rows[in_time], order))
        second = selected(compute(sample.take(in_time)), order, order)
        return not len(timed_out(second)) and _compared(step, second) != before
    except StepError:
        return True
    except TokenloomError:  # It timed out, or its results are of types that cannot be compared.
        return False


def _compared(step: FunctionStep, batch: Batch) -> bytes:
    """A result without the columns that nothing reads or keeps, such as a time for debugging."""
    if step.used_columns is not None:
        used = {*top_level(step.used_columns), PLACED}
        batch = replace(batch, columns={n: c for n, c in batch.columns.items() if n in used})
    return encode(contents(batch))
