"""Parses chat records, in OpenAI's or ShareGPT's format, into OpenAI's."""

import json
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tokenloom.readers.base import Bad, Column, Records, Request, kind_of
from tokenloom.readers.fields import Fields
from tokenloom.readers.values import parsed, python_values

Message = dict[str, Any]
_ROLES = {"system": "system", "human": "user", "user": "user", "function_call": "assistant"}
_ROLES |= dict.fromkeys(["gpt", "chatgpt", "bard", "bing", "model", "assistant"], "assistant")
_ROLES |= dict.fromkeys(["tool", "observation"], "tool")


class WrongChatError(Exception):
    """A record is not a valid chat. The message says why."""


@dataclass(frozen=True)
class ChatFields(Fields):
    """`Fields` for a source of chats, where `text` names the column of messages.

    Steps get that column in OpenAI's format, and the messages' plain text as the text.
    """

    tools: str | None = None

    @property
    def is_plain(self) -> bool:
        return False

    def apply(self, records: Records, request: Request) -> Records:
        columns, bad = self.columns_of(records), dict(records.bad)
        chats, tools = _values(columns[self.text]), _values(columns.get(self.tools or "", []))
        for row, value in enumerate(chats):
            try:
                if value is None and row not in bad and self.text not in records.fields(row):
                    lacking = Bad.lacking(self.text, records.fields(row))
                    bad[row] = replace(lacking, remedy="Fix the record or the source's `messages`")
                chats[row] = [] if row in bad else messages_of(value)
                if tools:
                    tools[row] = _list(tools[row], "tools") if tools[row] else None
            except WrongChatError as error:
                chats[row], bad[row] = [], Bad.of(f'in "{self.text}", {error}', repr(value))
        columns |= {self.text: chats} | ({self.tools: tools} if self.tools else {})
        text = pa.array(list(map(plain_text, chats)), pa.large_string())
        return replace(records, text=text, columns=columns, bad=bad)


def messages_of(value: Any) -> list[Message]:
    """Validate a list of messages, or its JSON, and convert it to OpenAI's format."""
    return [_message(item, n) for n, item in enumerate(_list(value, "messages"), 1)]


def plain_text(messages: list[Message]) -> str:
    """A chat's contents and tool calls without any template, for filters, hashes and matching."""
    parts = [
        part
        if isinstance(part, str)
        else json.dumps(part, ensure_ascii=False, sort_keys=True, default=str)
        for message in messages
        for part in (message.get("content"), message.get("tool_calls"))
        if part
    ]
    return "\n".join(parts)


def _values(column: Column) -> list[Any]:
    return list(column) if isinstance(column, list) else python_values(column)


def _list(value: Any, what: str) -> list[Any]:
    if not isinstance(value := parsed(value), list):
        raise WrongChatError(f"the {what} are {kind_of(value)}, not an array")
    return value


def _message(item: Any, number: int) -> Message:
    """Validate one message and convert it to OpenAI's format. `number` is for errors."""
    if not isinstance(item, dict):
        raise WrongChatError(f"message {number} is {kind_of(item)}, not an object")
    message = {key: value for key, value in item.items() if value is not None}
    if "role" not in message and "from" in message:
        speaker, value = str(message.pop("from")), message.pop("value", None)
        if speaker not in _ROLES:
            raise WrongChatError(f'message {number} is from "{speaker}", which is no known role')
        message |= {"role": _ROLES[speaker], "content": value}
        if speaker == "function_call":
            calls = parsed(value) if isinstance(parsed(value), list) else [parsed(value)]
            calls = [{"type": "function", "function": call} for call in calls]
            message |= {"content": "", "tool_calls": calls}
    if not isinstance(message.get("role"), str):
        raise WrongChatError(f'message {number} has no "role", or "from" as in ShareGPT')
    if isinstance(parts := message.get("content"), list):
        if not all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in parts):
            raise WrongChatError(f"message {number} has a part that is not text")
        message["content"] = "".join(part["text"] for part in parts)
    if not isinstance(content := message.get("content"), str) and (
        content is not None or not message.get("tool_calls")
    ):
        raise WrongChatError(f"the content of message {number} is {kind_of(content)}, not a string")
    return message
