"""Plans the steps that break a corpus step's ties. Whatever `keep` names, they hash the same columns."""

from collections.abc import Collection
from dataclasses import dataclass

from tokenloom.chats.kind import RecordStep
from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.ties import HashColumns, HashRecords
from tokenloom.plan.kinds import following_records, record_kind
from tokenloom.plan.operators import Barrier, Operator, taken_by
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.kinds import RecordKind
from tokenloom.steps.step import Step


def hashing_records(
    source: SourceConfig, chain: list[Operator], job: Job, read_last: Collection[str]
) -> list[Step]:
    """The step that tells apart records of one text, unless they all give the same documents.

    `read_last` are the input's columns that only operators after the last stage read.
    """
    if not job.shuffle or source.take == "first":  # Here the input's order is meant to decide.
        return []
    is_own = source.use is not None  # It may give each record a split and a stream.
    if source.is_plain_text and not is_own and all(map(_treats_copies_alike, chain)):
        return []
    read = _kind_without_keep(source, chain).columns
    has_barrier = any(isinstance(operator, Barrier) for operator in chain)
    if has_barrier:
        read = (*read, *read_last)
    kept = tuple(sorted(set(source.keep))) if has_barrier else ()
    return [HashRecords(read, kept)] if read or kept or is_own else []


def _treats_copies_alike(operator: Operator) -> bool:
    """Whether it makes the same of all the documents of one text that it does not drop."""
    return isinstance(operator, FunctionStep) and (operator.is_filter or not operator.reads)


@dataclass(frozen=True)
class ColumnTies:
    """How the columns that only the steps of a kind of record read count in a corpus step's ties.

    `keep` has a say in those: a source of text has them only if it keeps them, and the notes list the
    columns that are neither read nor kept.
    """

    blank: list[set[str]]
    """For each of the source's corpus steps, the columns that count as null."""
    ignored: set[str]
    """Those that have no part. The hash of the record covers them."""

    @classmethod
    def plan(cls, source: SourceConfig, chain: list[Operator]) -> "ColumnTies":
        kind = _kind_without_keep(source, chain)
        listed = taken_by(chain)
        operators = following_records(chain, kind, has_tokens=False)
        blank = []
        ignored = set[str]()
        for number, operator in enumerate(operators):
            if isinstance(operator, Barrier):
                later = [step for step in operators[number:] if isinstance(step, RecordStep)]
                ignored |= {name for step in later for name in step.kind.ignored_in_ties} - listed
                blank.append({name for step in later for name in step.blank_in_ties} - listed)
        return cls(blank, ignored)

    def step(self, number: int, read: Collection[str]) -> HashColumns:
        """The step before the source's corpus step of this number, which `read` are read by or after."""
        blank = self.blank[number] - self.ignored
        return HashColumns(tuple(sorted({*read, *blank} - self.ignored)), tuple(sorted(blank)))


def _kind_without_keep(source: SourceConfig, chain: list[Operator]) -> RecordKind:
    return record_kind(source.model_copy(update={"keep": []}), chain, [])
