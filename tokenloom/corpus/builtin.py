"""The built-in corpus operators that a job can list among its `steps`, by name."""

from tokenloom.config.source import StepConfig
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.registry import Registry

CORPUS_STEPS = Registry[type[CorpusOperator]](
    {
        "cap": "tokenloom.corpus.select.cap:Cap",
        "dedup": "tokenloom.corpus.dedup.documents:Dedup",
        "dedup_lines": "tokenloom.corpus.dedup.lines:DedupLines",
        "dedup_spans": "tokenloom.corpus.dedup.spans:DedupSpans",
        "join": "tokenloom.corpus.join.step:Join",
        "rank": "tokenloom.corpus.select.rank:Rank",
        "repeat": "tokenloom.corpus.select.repeat:Repeat",
    }
)


def operator_class(step: StepConfig) -> type[CorpusOperator] | None:
    """The built-in operator that an entry of `steps` names, if it names one."""
    return CORPUS_STEPS.get(step.use) if isinstance(step.use, str) else None


def finds_copies(step: StepConfig) -> bool:
    operator = operator_class(step)
    return operator is not None and operator.finds_copies
