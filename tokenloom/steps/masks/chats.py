"""The step that renders and tokenizes a chat, and masks all but the assistant's turns.

Only the template may write control tokens: in a message, their strings stay text.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokenloom.config.job import TokenizerConfig
from tokenloom.config.source import SourceConfig
from tokenloom.errors import JobError, TokenloomError
from tokenloom.hashing import fingerprint
from tokenloom.readers.messages import Message, WrongChatError, messages_of, plain_text
from tokenloom.steps.masks.base import IS_AS_READ, SECONDS_PER_BYTE, Masker, Rendered
from tokenloom.steps.masks.template import Template, UnmaskableError
from tokenloom.steps.step import Context, Recipe, Step, Transform
from tokenloom.storage.location import Location
from tokenloom.tokenizers.base import BREAK
from tokenloom.tokenizers.find import chat_templates
from tokenloom.tokenizers.resolve import named_tokens
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import DocumentTokenizer, reference_for

TOOLS = "tools"


@dataclass(frozen=True)
class Chats(Step):
    messages: str
    """The column that holds the messages."""
    tools: str | list[dict[str, Any]]
    """A column, or the tools of every chat."""
    templates: dict[str, str]
    """Jinja by name: `default`, and perhaps `tool_use`."""
    variables: dict[str, Any]
    controls: tuple[str, ...]
    """The strings of the tokenizer's special tokens, longest first."""
    only_last: bool
    bos: int | None

    @classmethod
    def plan(cls, source: SourceConfig, keys: TokenizerConfig, spec: TokenizerSpec) -> "Chats":
        templates = (
            {"default": _given(source.template)} if source.template else chat_templates(spec)
        )
        if "default" not in templates:
            raise JobError(f'{keys.name} has no chat template. Give a Jinja file as "template".')
        tokens = named_tokens(keys, spec)
        ends = (tokens[role] for role in ("bos_token", "eos_token") if role in tokens)
        chats = cls(
            str(source.messages),
            TOOLS if source.tools is None else source.tools,
            {name: templates[name] for name in ("default", "tool_use") if name in templates},
            tokens | source.template_variables,
            tuple(
                sorted({*reference_for(spec).special_tokens(), *ends}, key=lambda c: (-len(c), c))
            ),
            source.train_on == "last",
            # As at inference, where the template alone decides, unless the job insists.
            spec.bos if keys.bos is not None else None,
        )
        try:
            chats._templates()["default"].check(chats.only_last)
        except UnmaskableError as error:
            last = "" if chats.only_last or "follow" not in str(error) else ', or "train_on: last"'
            raise JobError(f"{error}. Use one with {{% generation %}} markers{last}.") from None
        except WrongChatError as error:
            raise JobError(f"on a plain chat, {error}.") from None
        return chats

    @property
    def recipe(self) -> Recipe:
        return {"the chat template": fingerprint(repr(self))}

    @property
    def reads(self) -> list[str]:
        return [self.messages, *([self.tools] if isinstance(self.tools, str) else [])]

    def seconds_per_byte(self, context: Context) -> float:
        return SECONDS_PER_BYTE

    def start(self, context: Context) -> Transform:
        spec = context.spec
        assert spec, "a chat is rendered only in a job with a tokenizer"
        tokenizer = DocumentTokenizer(replace(spec, special="parse"), context.fast)
        tokenizer.probe()
        strings = [c for c in self.controls if len(c) > 1 and spec.special == "text"]
        special = re.compile("|".join(map(re.escape, strings)) or "(?!)")
        return Masker(tokenizer, partial(self._render, self._templates(), special), self.bos, None)

    def _templates(self) -> dict[str, Template]:
        return {n: Template(s, self.variables, self.controls) for n, s in self.templates.items()}

    def _render(
        self,
        templates: dict[str, Template],
        special: re.Pattern[str],
        text: str,
        columns: Mapping[str, Any],
    ) -> Rendered:
        messages = final_messages(text, columns[IS_AS_READ], columns[self.messages], self.messages)
        tools = (columns[self.tools] if isinstance(self.tools, str) else self.tools) or None
        template = templates["tool_use" if tools and "tool_use" in templates else "default"]
        answers = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
        turns = [n for n in answers[-self.only_last :] if messages[n].get("weight", 1)]
        if not turns:
            return Rendered("", [])
        notes, said = [], [messages, tools]
        if (defused := _defused(said, special)) != said:
            notes.append("special_token_as_text")
        if "tool_calls" not in template.source and any(m.get("tool_calls") for m in messages):
            notes.append("tool_calls_left_out_by_the_template")
        return Rendered(*template.render(defused[0], defused[1], turns), tuple(notes))


def final_messages(text: str, is_as_read: bool, value: Any, column: str) -> list[Message]:
    """The messages in `value`, unless a step changed the text and left them as they were."""
    messages = messages_of(value)
    if not is_as_read and text != plain_text(messages):
        raise TokenloomError(
            f'a step changed the text, but a chat is tokenized from "{column}". '
            "Have the step change that column."
        )
    return messages


def _defused(value: Any, special: re.Pattern[str]) -> Any:
    """`value` with a break inside each special token's string, so that it is tokenized as text."""
    if isinstance(value, dict):
        return {_defused(key, special): _defused(item, special) for key, item in value.items()}
    if isinstance(value, list):
        return [_defused(item, special) for item in value]
    while isinstance(value, str) and special.search(value):  # One may lie inside another.
        value = special.sub(lambda found: found[0][0] + BREAK + found[0][1:], value)
    return value


def _given(template: str) -> str:
    """Jinja itself, or the name of a file of it."""
    if "{{" in template or "{%" in template:
        return template
    try:
        return Location.of(template).read().decode("utf-8-sig")
    except (TokenloomError, UnicodeDecodeError) as error:
        raise JobError(f"cannot read the template: {error}") from None
