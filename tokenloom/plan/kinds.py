"""Chooses a source's kind of record, and puts the steps that the kind needs among its own.

`plan/chats.py` imports all the structured kinds, and Jinja. Plain text does without it.
"""

from collections.abc import Sequence

from tokenloom.chats.kind import StructuredKind
from tokenloom.config.source import SourceConfig
from tokenloom.plan.operators import Operator, has_users_map, taken_by
from tokenloom.steps.kinds import RecordKind
from tokenloom.steps.step import Step


def record_kind(
    source: SourceConfig, chain: Sequence[Operator], later: Sequence[Step]
) -> RecordKind:
    """The source's kind of record, which also reads the columns that steps take or the output keeps."""
    by_steps = taken_by([*chain, *later])
    columns = tuple(sorted(by_steps | set(source.keep)))
    if source.is_plain_text and not has_users_map(step for step in chain if isinstance(step, Step)):
        return RecordKind(source.text, columns)
    from tokenloom.plan.chats import structured_kind

    return structured_kind(source, chain, columns, by_steps)


def following_records(
    chain: Sequence[Operator], kind: RecordKind, has_tokens: bool
) -> list[Operator]:
    """A source's operators, with the steps that its records need before, between and after them."""
    if not isinstance(kind, StructuredKind):
        return list(chain)
    from tokenloom.plan.chats import with_record_steps

    return with_record_steps(chain, kind, has_tokens)
