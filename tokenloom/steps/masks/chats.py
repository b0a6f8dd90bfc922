"""Chats, of which the assistant's turns are trained on. Only the template writes control tokens."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokenloom.config.job import TokenizerConfig
from tokenloom.config.source import SourceConfig
from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers.messages import WrongChatError, messages_of, plain_text
from tokenloom.steps.masks.base import AS_READ, Masker, Rendered
from tokenloom.steps.masks.template import Template, UnmaskableError
from tokenloom.storage.location import Location
from tokenloom.tokenizers.base import BREAK
from tokenloom.tokenizers.find import chat_templates
from tokenloom.tokenizers.reference import reference_for
from tokenloom.tokenizers.resolve import named_tokens
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

TOOLS = "tools"


@dataclass(frozen=True)
class Chats:
    messages: str
    tools: str | list[dict[str, Any]]
    """A column, or the tools of every chat."""
    templates: dict[str, str]
    """`default`, and perhaps `tool_use`."""
    variables: dict[str, Any]
    controls: tuple[str, ...]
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

    def masker(self, spec: TokenizerSpec, own: DocumentTokenizer, fast: bool) -> Masker:
        tokenizer = DocumentTokenizer(replace(spec, special="parse"), fast)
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
        messages = messages_of(columns[self.messages])
        if text not in (columns[AS_READ], plain_text(messages)):
            raise TokenloomError(
                f'a step changed the text, but a chat is tokenized from "{self.messages}". '
                "Have the step change that column."
            )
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


def _defused(value: Any, special: re.Pattern[str]) -> Any:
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
