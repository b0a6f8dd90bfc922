"""Puts before `join` the work that must see the documents one by one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tokenloom.config.job import Job
from tokenloom.corpus.dedup.documents import Dedup
from tokenloom.corpus.join.held_out import KeepApart
from tokenloom.corpus.operator import CorpusOperator, Placement
from tokenloom.errors import JobError, at_key
from tokenloom.steps.step import Step

T = TypeVar("T")
_Listed = Step | CorpusOperator


def joins(step: object) -> bool:
    return isinstance(step, CorpusOperator) and step.alone is not None


def join_in(chain: Sequence[object]) -> int | None:
    """The position of the step that joins, among listed steps or among a chain's operators."""
    return next((n for n, step in enumerate(chain) if joins(getattr(step, "operator", step))), None)


def before_join(chain: Sequence[T], steps: Sequence[T], otherwise: int | None = None) -> list[T]:
    """The chain with `steps` just before its join. Without one, they go at `otherwise` or last."""
    at = join_in(chain)
    if at is None:
        at = len(chain) if otherwise is None else otherwise
    return [*chain[:at], *steps, *chain[at:]]


def prepared_for_joins(
    job: Job, chains: list[list[_Listed]], ends: list[int], placement: Placement, may_leak: bool
) -> list[list[_Listed]]:
    """The sources' steps, with those that compare the texts of all sources before any are joined.

    Args:
        ends: Where those go in each source that is not joined.
        may_leak: Whether one text may be in train and in another split.
    """
    _check_pack(job)
    with at_key("dedup"):
        dedup = Dedup.plan(job.dedup, placement)
    dedup = dedup and replace(dedup, protected=dedup.references)
    keep_apart = KeepApart()
    prepared = []
    for source, chain, end in zip(job.sources, chains, ends, strict=True):
        own: list[Any] = list(filter(joins, chain))
        if len(own) > 1:
            raise JobError(f"sources.{source.name}: it would be joined twice. Leave out one join.")
        _check_decided_before(chain[: join_in(chain) or 0])
        added: list[_Listed] = []
        if source.is_plain_text and dedup:
            added.append(dedup)
        if source.is_plain_text and may_leak and not source.reference:
            added.append(keep_apart)
        chain = before_join(chain, added, end)
        prepared.append(_drawing_by_group(chain, own[0]) if own else chain)
    return prepared


def _check_decided_before(earlier: list[_Listed]) -> None:
    """Refuse an operator before the join that decides only after the last stage."""
    for step in earlier:
        if isinstance(step, CorpusOperator) and not step.apply:
            raise JobError(
                f"{step.name} acts on the documents that are written, and join makes one of many. "
                f"List {step.name} after join, and add its column to join's by."
            )


def _drawing_by_group(chain: list[_Listed], join: Any) -> list[_Listed]:
    """The chain, in which each operator before the join that asks for splits learns the groups."""
    at = join_in(chain)
    steps: list[_Listed] = []
    for step in chain[:at]:
        if isinstance(step, CorpusOperator):
            steps += join.signals_for(step)
        steps.append(step)
    return steps + chain[at:]


def _check_pack(job: Job) -> None:
    if job.pack.overflow == "truncate" or job.pack.min_tail:
        key = "min_tail" if job.pack.min_tail else "overflow: truncate"
        raise JobError(
            f"pack: {key} would cut whole records off the ends of joined documents. Leave it out, "
            "and for shorter documents give join a lower max_bytes."
        )
