"""Reads the records of a source of chats."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tokenloom.readers.base import Bad, Column, Records, Request
from tokenloom.readers.fields import Fields
from tokenloom.readers.messages import WrongChatError, messages_of, plain_text, tools_of
from tokenloom.readers.values import python_values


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
                    tools[row] = tools_of(tools[row])
            except WrongChatError as error:
                chats[row], bad[row] = [], Bad.of(f'in "{self.text}", {error}', repr(value))
        columns |= {self.text: chats} | ({self.tools: tools} if self.tools else {})
        text = pa.array(list(map(plain_text, chats)), pa.large_string())
        return replace(records, text=text, columns=columns, bad=bad)


def _values(column: Column) -> list[Any]:
    return list(column) if isinstance(column, list) else python_values(column)
