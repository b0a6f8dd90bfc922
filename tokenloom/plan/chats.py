"""Plans a source whose records are chats, completions or pairs, or whose maps may make chats."""

from collections.abc import Sequence
from dataclasses import replace

from tokenloom.chats.chat import MESSAGES, ColumnChatKind, ExpectChats, ReadChatKind, TextOrChatKind
from tokenloom.chats.completion import CompletionKind
from tokenloom.chats.kind import Adopt, Parse, StructuredKind
from tokenloom.chats.pair import PairKind
from tokenloom.chats.reading import DeclaredKind, RefuseIncomplete
from tokenloom.chats.side_columns import (
    FUNCTIONS,
    INSTRUCTION,
    SYSTEM,
    TOOLS,
    VARIABLES,
    Meaning,
    meaning_of,
)
from tokenloom.config.source import SourceConfig
from tokenloom.errors import JobError
from tokenloom.plan.operators import Barrier, Operator, generated_fields, taken_by
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.kinds import RecordKind


def structured_kind(
    source: SourceConfig, chain: Sequence[Operator], columns: tuple[str, ...], by_steps: set[str]
) -> RecordKind:
    """The kind of a source that reads `columns`, of which its steps take `by_steps`."""
    for_maps = taken_by(_users_maps(chain))
    if not source.is_plain_text:
        kind = replace(_declared_kind(source, chain), columns=columns)
        return _with_side_columns(kind, source, by_steps, for_maps)
    only_kept = {TOOLS, SYSTEM, VARIABLES}.intersection(source.keep) - taken_by(chain)
    return TextOrChatKind(
        source.text,
        columns,
        messages=MESSAGES,
        tools=TOOLS,
        system=SYSTEM,
        is_system_for_maps=True,
        are_messages_taken=MESSAGES in for_maps,
        are_messages_kept=MESSAGES in source.keep,
        only_kept=tuple(sorted(only_kept)),
    )


def _declared_kind(source: SourceConfig, chain: Sequence[Operator]) -> DeclaredKind:
    if source.chosen and source.rejected:
        return PairKind(
            source.chosen,
            (),
            prompt=source.prompt or "prompt",
            chosen=source.chosen,
            rejected=source.rejected,
            needs_prompt=bool(source.prompt),
            is_chat=source.has_chats,
            made_from=_made_from(source, _makers(chain, source.chosen)),
        )
    if source.prompt and source.completion:
        joined = f"{_template(source.prompt)}{{{source.completion}}}"
        return CompletionKind(
            joined, (), prompt=source.prompt, messages=source.completion, is_chat=source.has_chats
        )
    if generated_fields(source, chain):
        made_from = _made_from(source, _makers(chain, MESSAGES))
        return ReadChatKind(MESSAGES, (), messages=MESSAGES, made_from=made_from)
    if isinstance(source.messages, list):
        kind = ColumnChatKind(MESSAGES, (), messages=MESSAGES, pattern=tuple(source.messages))
        if not kind.needed:
            raise JobError('no message names a column. Write one in braces, as in "{output}".')
        return kind
    column = source.messages or MESSAGES
    makers = _makers(chain, column)
    if not makers and (source.text != "text" or not source.messages):
        raise JobError(
            f'no map could make "{column}". Add one, or give the source only "messages", and no "text".'
        )
    return ReadChatKind(column, (), messages=column, made_from=_made_from(source, makers))


def _with_side_columns(
    kind: DeclaredKind, source: SourceConfig, by_steps: set[str], for_maps: set[str]
) -> DeclaredKind:
    """The kind, told which columns beside its records to use, which to check and which to leave."""
    own = set(kind.own)
    tools = None if isinstance(source.tools, list) else source.tools or TOOLS
    system = source.system or None
    optional = {VARIABLES, TOOLS, FUNCTIONS} if source.tools is None else {VARIABLES}
    # A column that a chat is made of gets no second use.
    spoken_for = {name.partition(".")[0] for name in kind.needed if name not in by_steps - own}
    if source.system is None and SYSTEM not in spoken_for:
        system = SYSTEM
        optional.add(SYSTEM)
    if isinstance(kind, PairKind) and not source.prompt:
        optional.add(kind.prompt)
    used = {*own, *optional, *filter(None, (tools, system))}
    # To keep a column, or to filter by it, changes no document. `run_map` sees whether a map does.
    settled = {*used, *spoken_for, *source.ignore_columns}
    if source.tools == []:
        settled.add(TOOLS)
    if isinstance(kind, ReadChatKind):  # Beside a whole chat, it is what the chat was made from.
        settled |= {INSTRUCTION, *(f"{parent}.{INSTRUCTION}" for parent in kind.parents)}
    checked = list(Meaning)
    if isinstance(kind, ReadChatKind):
        checked.remove(Meaning.PROMPT)
    if not isinstance(kind, PairKind) or source.prompt:
        checked.remove(Meaning.TOPIC)
    if source.reference:  # Its records only have to match those of other sources.
        checked = [Meaning.SYSTEM, Meaning.HISTORY]
        settled |= for_maps
    if source.system is False:
        checked.remove(Meaning.SYSTEM)
    copies = {
        name
        for name in kind.columns
        if name in (*own, *kind.parents, FUNCTIONS)
        or meaning_of(name) in (Meaning.SYSTEM, Meaning.HISTORY, Meaning.CONTEXT)
    }
    copies -= {*kind.content_columns, tools, system}
    if isinstance(kind, CompletionKind):  # A prompt of plain text is taken from the text.
        copies.add(kind.prompt)
    return replace(
        kind,
        columns=tuple(sorted({*kind.columns, *used})),
        tools=tools,
        system=system,
        is_system_for_maps=system in for_maps,
        copies=tuple(sorted(copies)),
        optional=tuple(sorted(optional | own if kind.made_from else optional)),
        checked=tuple(checked),
        settled=tuple(sorted(settled)),
        for_maps=tuple(sorted(for_maps)),
    )


def with_record_steps(
    chain: Sequence[Operator], kind: StructuredKind, has_tokens: bool
) -> list[Operator]:
    is_declared = kind.is_declared
    maps = _users_maps(chain)
    makers = _makers(chain, kind.content_columns[0]) if is_declared else maps
    operators: list[Operator] = [] if is_declared else [ExpectChats(kind)]
    after_side_columns = 0
    for operator in chain:
        if isinstance(operator, Barrier):
            operators.append(Parse(kind, is_last=False, has_tokens=has_tokens))
        operators.append(operator)
        if isinstance(kind, DeclaredKind) and kind.side_columns_among(taken_by([operator])):
            after_side_columns = len(operators)
        is_last_maker = bool(makers) and operator is makers[-1]
        if is_last_maker or (is_declared and (isinstance(operator, Barrier) or operator in maps)):
            operators.append(Adopt(kind, is_final=is_last_maker))
    if is_declared:  # A step that takes a side column may drop the record by it, or use it.
        operators.insert(after_side_columns, RefuseIncomplete())
    return [*operators, Parse(kind, is_last=True, has_tokens=has_tokens)]


def _made_from(source: SourceConfig, makers: list[FunctionStep]) -> tuple[str, ...]:
    """`DeclaredKind.made_from`, for a source whose records these maps may make."""
    return (_template(source.text), *sorted(taken_by(makers))) if makers else ()


def _template(name: str) -> str:
    return name if "{" in name else f"{{{name}}}"


def _makers(chain: Sequence[Operator], column: str) -> list[FunctionStep]:
    """The maps that could make `column`: the user's own, up to the first step that takes it."""
    takers = (n for n, operator in enumerate(chain) if column in taken_by([operator]))
    return _users_maps(chain[: next(takers, None)])


def _users_maps(chain: Sequence[Operator]) -> list[FunctionStep]:
    return [step for step in chain if isinstance(step, FunctionStep) and step.is_users_map]
