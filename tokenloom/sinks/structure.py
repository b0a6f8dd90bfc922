"""The steps that keep a chat's messages, or a prompt apart from its completion, in a dataset of documents."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.errors import TokenloomError
from tokenloom.hashing import fingerprint
from tokenloom.parts.kept import keep_column, type_of
from tokenloom.readers.base import as_list
from tokenloom.steps.chats import CHAT, are_chats
from tokenloom.steps.documents import Documents
from tokenloom.steps.masks.completions import completion_start
from tokenloom.steps.step import Recipe, Step

FINAL = "final "
"""The prefix under which a part keeps each content column, as it does `final text`."""
MESSAGE_KEY = "key of a message: "
"""The prefix under which a part's summary has the types of each key of the messages."""


@dataclass(frozen=True)
class KeepChat(Step):
    tools: str | list[dict[str, Any]]
    """A column, or the tools of every chat."""

    @property
    def recipe(self) -> Recipe:
        return {"the chat's columns": fingerprint(repr(self))}

    @property
    def reads(self) -> list[str]:
        return [self.tools] if isinstance(self.tools, str) else []

    def __call__(self, documents: Documents) -> Documents:
        if not are_chats(documents).any():
            return documents
        chats = as_list(documents.columns[CHAT])
        keep_column(documents, f"{FINAL}messages", chats)
        messages = (message for chat in chats for message in chat or ())
        for key, value in (item for message in messages for item in message.items()):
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
        tools = [(chat and each) or None for chat, each in zip(chats, tools, strict=True)]
        if any(tools):
            keep_column(documents, f"{FINAL}tools", tools)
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
        if not len(rows := np.flatnonzero(~are_chats(documents))):
            return documents
        texts, values = documents.text.to_pylist(), as_list(documents.columns[self.completion])
        prompts, completions = [None] * len(texts), [None] * len(texts)
        for row in rows.tolist():
            with _naming(documents, row):
                start = completion_start(texts[row], values[row], self.completion)
            prompts[row], completions[row] = texts[row][:start], texts[row][start:]
        keep_column(documents, f"{FINAL}prompt", prompts)
        keep_column(documents, f"{FINAL}completion", completions)
        return documents


@contextmanager
def _naming(documents: Documents, row: int) -> Iterator[None]:
    try:
        yield
    except TokenloomError as error:
        raise TokenloomError(f"{documents.place(row)}: {error}") from None
