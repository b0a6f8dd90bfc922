"""The built-in corpus operators that a job can list among its `steps`, by name."""

from tokenloom.config.source import StepConfig
from tokenloom.corpus.dedup.documents import Dedup
from tokenloom.corpus.dedup.lines import DedupLines
from tokenloom.corpus.dedup.spans import DedupSpans
from tokenloom.corpus.join.step import Join
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.select.cap import Cap
from tokenloom.corpus.select.rank import Rank
from tokenloom.corpus.select.repeat import Repeat

_LISTED: list[type[CorpusOperator]] = [Cap, Dedup, DedupLines, DedupSpans, Join, Rank, Repeat]
CORPUS_STEPS = {operator.name: operator for operator in _LISTED}


def operator_class(step: StepConfig) -> type[CorpusOperator] | None:
    """The built-in operator that an entry of `steps` names, if it names one."""
    return CORPUS_STEPS.get(step.use) if isinstance(step.use, str) else None


def finds_copies(step: StepConfig) -> bool:
    operator = operator_class(step)
    return operator is not None and operator.finds_copies
