"""Stops a job in which a step takes a column that no record of some file has."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.parts.part import Summary
from tokenloom.pipeline.plan import SourcePlan, Stage
from tokenloom.readers.base import Span, as_list
from tokenloom.readers.chats import ChatFields
from tokenloom.readers.fields import Fields
from tokenloom.steps.presence import AS_READ, WHOLE_FILES
from tokenloom.steps.step import Step
from tokenloom.terminal import one_line, plural

_Files = dict[tuple[str, str], set[str]]
"""The files, by their keys, for a step's label and a column."""


def check_files(source: SourcePlan, stage: Stage, summaries: Sequence[Summary | None]) -> None:
    """Raise if documents reached a step from a file that has no value in a column that it requires.

    A file's units are taken together, so that `tuning` has no say. The whole source is taken
    together if only its start is read, and for a column that steps set and no record has.
    A unit that is not done yet has no summary. Then only what it cannot change is judged.
    """
    if not any(step.requires for step in stage.steps):
        return
    units = source.inputs.units
    is_cut_short = source.config.take == "first" or any(unit.limit for unit in units)
    reached: _Files = defaultdict(set)
    filled: _Files = defaultdict(set)
    spans: dict[str, Span] = {}
    undecided = set[str]()
    for unit, summary in zip(units, summaries, strict=True):
        if summary is None:
            undecided.update(["", *(span.key[0] for span in unit.spans)])
            continue
        for label, column, number, has_value in summary.presence:
            span = unit.spans[max(number, 0)]
            is_pooled = is_cut_short or number == WHOLE_FILES or source.config.use is not None
            file = "" if is_pooled else span.key[0]
            spans.setdefault(file, span)
            (filled if has_value else reached)[label, column].add(file)
    optional = set(source.fields.optional if isinstance(source.fields, ChatFields) else ())
    for step in stage.steps:
        for choice in (each for each in step.requires if optional.isdisjoint(each)):
            as_read = set().union(*(filled[AS_READ, column] for column in choice))
            at_step = set().union(*(filled[step.label, column] for column in choice))
            lacking = reached[step.label, choice[0]] - as_read - at_step - undecided
            is_set_by_steps = at_step or (undecided and _may_set(source, choice))
            if lacking and (as_read or not is_set_by_steps):
                span = spans[min(lacking)]
                place = one_line(span.name) if min(lacking) else f"the source {source.config.name}"
                if len(lacking) > 1:
                    place += f" and {plural(len(lacking) - 1, 'more file')}"
                known = {name for each in summaries if each for name in each.filled} - {*choice}
                raise _error(step, choice, place, [*known, *_fields_of(span, source)])


def _may_set(source: SourcePlan, columns: tuple[str, ...]) -> bool:
    steps = (step for stage in source.stages for step in stage.steps)
    is_known = any(not step.sets.keys().isdisjoint(columns) for step in steps)
    return is_known or any(step.is_users_map for step in source.functions)


def _error(step: Step, choice: tuple[str, ...], place: str, known: list[str]) -> JobError:
    wanted = " or ".join(f'"{name}"' for name in choice)
    nested = sorted(name for name in known if name.rpartition(".")[2] in choice)
    advice = f'Did you mean "{nested[0]}"?' if nested else suggest(choice[0], sorted(known))
    return JobError(
        f"{getattr(step, 'name', '')}: no document has a value in {wanted}, in {place}. "
        + (f"{advice} " if advice.endswith("?") else "")
        + "Name a column of the input, or one that an earlier step sets. Or say what to do with "
        + f"such documents: {step.if_missing}."
    )


def _fields_of(span: Span, source: SourcePlan) -> list[str]:
    """The fields that have a value in a file's first record, and those one level below them."""
    names = []
    if source.config.use is None:  # To read a user's own source may be slow, or have a price.
        request = source.inputs.request
        with suppress(TokenloomError, StopIteration, IndexError):
            top = tuple(next(iter(span.read(request))).fields(0))
            everything = Fields(source.fields.text, top).request(2**16, request.format)
            records = next(iter(span.read(everything)))
            for name in top:
                value = as_list(records.columns[name][:1])[0]
                names += [name] if value is not None else []
                names += [f"{name}.{key}" for key in value] if isinstance(value, dict) else []
    return names
