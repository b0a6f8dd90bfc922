"""Finds the forms of a tool call that a template writes correctly without their being converted.

Chats in such a form stay as they are written, and so keep their tokens, their split and their place.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from tokenloom.readers.messages import FLAT_CALLS, STRING_ARGUMENTS, WrongChatError
from tokenloom.steps.masks.template import Template

_ARGUMENTS = '{"QqKeyqQ":1}'
_PROBES = {
    FLAT_CALLS: ({"name": "f", "arguments": {"QqKeyqQ": 1}}, "QqKeyqQ"),
    STRING_ARGUMENTS: ({"function": {"name": "f", "arguments": _ARGUMENTS}}, _ARGUMENTS),
}


def call_forms(templates: Mapping[str, str], variables: Mapping[str, Any]) -> Iterator[str]:
    template = Template(templates.get("tool_use", templates["default"]), variables, ())
    for form, (call, due) in _PROBES.items():
        calls = [{"id": "0" * 9, "type": "function", **call}]
        turn = {"role": "assistant", "content": "", "tool_calls": calls}
        with suppress(WrongChatError):
            if due in template._render([{"role": "user", "content": "One?"}, turn])[0]:
                yield form
