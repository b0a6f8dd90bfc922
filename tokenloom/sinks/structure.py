"""The steps that keep a chat's messages, or a prompt apart from its completion, in a dataset of documents."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tokenloom.errors import TokenloomError
from tokenloom.hashing import fingerprint
from tokenloom.parts.kept import keep_column, type_of
from tokenloom.readers.base import Bad, as_list
from tokenloom.readers.messages import WrongChatError
from tokenloom.steps.documents import Documents
from tokenloom.steps.masks.chats import final_messages
from tokenloom.steps.masks.completions import completion_start
from tokenloom.steps.step import Recipe, Step

FINAL = "final "
"""The prefix under which a part keeps each content column, as it does `final text`."""
MESSAGE_KEY = "key of a message: "
"""The prefix under which a part's summary has the types of each key of the messages."""


@dataclass(frozen=True)
class KeepChat(Step):
    messages: str
    tools: str | list[dict[str, Any]]
    """A column, or the tools of every chat."""

    @property
    def recipe(self) -> Recipe:
        return {"the chat's columns": fingerprint(repr(self))}

    @property
    def reads(self) -> list[str]:
        return [self.messages, *([self.tools] if isinstance(self.tools, str) else [])]

    def __call__(self, documents: Documents) -> Documents:
        chats, bad = [], {}
        is_as_read = (documents.content == documents.ledger.origins[documents.records]).all(1)
        values = as_list(documents.columns[self.messages])
        for row, text in enumerate(documents.text.to_pylist()):
            try:
                with _naming(documents, row):
                    chats.append(final_messages(text, is_as_read[row], values[row], self.messages))
            except WrongChatError as error:
                bad[int(documents.records[row])] = Bad.of(str(error), text)
        if bad:
            return self(documents.reject(bad))
        keep_column(documents, f"{FINAL}messages", chats)
        for key, value in (item for chat in chats for message in chat for item in message.items()):
            kind = (
                "json"
                if type_of(value) == "string" and not isinstance(value, str)
                else type_of(value)
            )
            documents.ledger.types.setdefault(MESSAGE_KEY + key, set()).add(kind)
        is_column = isinstance(self.tools, str)
        tools = (
            as_list(documents.columns[str(self.tools)]) if is_column else [self.tools] * len(chats)
        )
        if any(tools):
            keep_column(documents, f"{FINAL}tools", [each or None for each in tools])
        return documents


@dataclass(frozen=True)
class KeepCompletion(Step):
    completion: str

    @property
    def recipe(self) -> Recipe:
        return {"the completion's column": self.completion}

    @property
    def reads(self) -> list[str]:
        return [self.completion]

    def __call__(self, documents: Documents) -> Documents:
        prompts, completions, values = [], [], as_list(documents.columns[self.completion])
        for row, text in enumerate(documents.text.to_pylist()):
            with _naming(documents, row):
                start = completion_start(text, values[row], self.completion)
            prompts.append(text[:start])
            completions.append(text[start:])
        keep_column(documents, f"{FINAL}prompt", prompts)
        keep_column(documents, f"{FINAL}completion", completions)
        return documents


@contextmanager
def _naming(documents: Documents, row: int) -> Iterator[None]:
    try:
        yield
    except TokenloomError as error:
        raise TokenloomError(f"{documents.place(row)}: {error}") from None
