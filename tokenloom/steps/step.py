"""What the planner and the workers need of a step, and how a list of steps is run on a block."""

import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Self
from weakref import WeakValueDictionary

import numpy as np

from tokenloom.steps.documents import Documents
from tokenloom.steps.implicit import IMPLICIT, call_with_implicit
from tokenloom.steps.members import follow
from tokenloom.steps.presence import StrayUrls, note_documents, note_records
from tokenloom.steps.side_tables import Findings
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

if TYPE_CHECKING:
    from tokenloom.steps.contamination.index import Finder

Transform = Callable[[Documents], Documents]
Recipe = Mapping[str, str]
"""A fingerprint of each thing that a result depends on, under a name that a user would know."""
_ROW = "row before the step"
_TOKENIZERS = WeakValueDictionary[str, DocumentTokenizer]()
"""By their contexts' identities. A forked worker finds the driver's here, loaded and probed."""


@dataclass
class Context:
    """What all the steps of a job share within one worker."""

    spec: TokenizerSpec | None
    """The job's tokenizer, if it has one."""
    fast: bool
    """Whether that tokenizer takes the fast path."""
    seed: int
    finder: "Finder | None" = None
    """The index of the benchmarks to decontaminate against."""
    _identity: str = field(default_factory=lambda: uuid.uuid4().hex, init=False, compare=False)

    @cached_property
    def tokenizer(self) -> DocumentTokenizer:
        assert self.spec, "the planner gives a job without a tokenizer no step that needs one"
        return _TOKENIZERS.setdefault(self._identity, DocumentTokenizer(self.spec, self.fast))

    def __reduce__(self) -> tuple[object, ...]:
        state = {name: value for name, value in vars(self).items() if name != "tokenizer"}
        return _context_in_worker, (self._identity,), state


@lru_cache(maxsize=1)
def _context_in_worker(identity: str) -> Context:
    """A job's context arrives anew with each stage, but stays one object, whose tokenizer is warm."""
    return Context.__new__(Context)


class Step:
    """A step as the driver plans it. It is pickled, and each worker starts it once.

    What it does to a document must not depend on the other documents of the block.
    """

    @property
    def recipe(self) -> Recipe:
        """All that the step's results depend on. Stored work is reused while this stays the same."""
        raise NotImplementedError

    @property
    def reads(self) -> Collection[str]:
        """The columns that the step looks at."""
        return ()

    @property
    def implicit(self) -> Collection[str]:
        """The columns in which the step gets the values that every document has: see `implicit.py`."""
        return self.reads

    @property
    def scores(self) -> Collection[str]:
        """The columns that the step orders documents by, which must hold numbers."""
        return ()

    @property
    def needs(self) -> Collection[tuple[str, ...]]:
        """Choices of columns. The job stops if no document has a value in any column of a choice."""
        return [(name,) for name in self.scores]

    @property
    def requires(self) -> Collection[tuple[str, ...]]:
        """Choices of columns. The job stops if a file has no value in any column of a choice."""
        return ()

    @property
    def url_columns(self) -> Collection[str]:
        """The columns that the step takes URLs from, in which an empty string is no value."""
        return ()

    @property
    def if_missing(self) -> str:
        """Advice on how to make the step accept a file that lacks what it `requires`."""
        return "give the step missing: keep"

    @property
    def label(self) -> str:
        """Identifies the step in the notes of which columns reach it."""
        return getattr(self, "name", "")

    @property
    def sets(self) -> Mapping[str, type]:
        """The columns that the step is known to set, each as `float` or `str`."""
        return {}

    @property
    def categories(self) -> Collection[str]:
        """The columns of categories that the step sets, or groups documents by."""
        return [name for name, kind in self.sets.items() if kind is str]

    @property
    def warnings(self) -> Sequence[str]:
        """Sentences about the step's source, which the user sees before the run."""
        return ()

    @property
    def gpus(self) -> float:
        return 0

    def with_services(self, services: Recipe) -> Self:
        """The step, given the fingerprints of the job's `seed` and `tokenizer` for its recipe."""
        return self

    def seconds_per_byte(self, context: Context) -> float:
        """A guess at the step's cost on one core, by which an engine is chosen."""
        return 0

    def start(self, context: Context) -> Transform:
        """What a worker calls on each block. A step with nothing to set up defines `__call__`."""
        return self

    def __call__(self, documents: Documents) -> Documents:
        raise NotImplementedError

    @staticmethod
    def write_up(findings: Findings, context: Context) -> None:
        """Write up what steps of this kind have reported. The driver calls it once, after the stages."""


class Chain:
    """Steps that are fused: a block goes through all of them without being stored in between."""

    def __init__(self, steps: Sequence[Step], context: Context) -> None:
        strays = StrayUrls()
        self._calls = []
        for step in steps:
            implicit = [name for name in IMPLICIT if name in step.implicit]
            # No call may refer to the chain: a cycle would keep a step's process alive after the run.
            run = partial(_run_step, step, step.start(context), strays)
            self._calls.append(partial(call_with_implicit, run, implicit))

    def __call__(self, documents: Documents) -> Documents:
        note_records(documents)
        for call in self._calls:
            if not len(documents):
                break
            documents = call(documents)
        return documents


def _run_step(
    step: Step, transform: Transform, strays: StrayUrls, documents: Documents
) -> Documents:
    if step.label:
        note_documents(documents, step.label, step.reads, step.url_columns)
    for column in step.url_columns:
        if (column,) in step.requires:
            strays.check(documents, column, getattr(step, "name", ""), step.if_missing)
    if documents.members is None:
        return transform(documents)
    after = transform(documents.with_signals({_ROW: np.arange(len(documents))}))
    signals = dict(after.signals)
    follow(documents, after, signals.pop(_ROW), getattr(step, "name", ""))
    return replace(after, signals=signals)
