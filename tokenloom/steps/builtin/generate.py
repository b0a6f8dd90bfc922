"""Asks a language model about each document, through an OpenAI-compatible server. The replies are
cached. Needs the extra `generate`. A document without a usable reply is dropped as `cut_off`,
`refused`, `empty`, `unparsable`, `too_long` or `failed`.
"""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator
from pydantic.dataclasses import dataclass

from tokenloom.document import Document
from tokenloom.errors import TokenloomError, needs_extra
from tokenloom.models.endpoint import Endpoint, Reply
from tokenloom.nested import leaves
from tokenloom.readers.values import parsed
from tokenloom.steps.asking import AskingStep
from tokenloom.steps.base import Map
from tokenloom.steps.builtin.parameters import STRICT, Text

MESSAGES = "messages"
Messages = list[dict[str, Any]]

_NAME = re.compile(r"\{(\{[^\W\d][\w.]*\}|[^\W\d][\w.]*)\}")
"""A column in braces, or in double braces for those characters. Other braces, as in JSON, are text."""
_NOT_IN_REQUEST = {
    "model": "give it beside the step",
    "messages": "give prompt and system beside the step",
    "stream": "replies are taken whole",
    "n": "each prompt gets one reply",
}
_THINK, _END_THINK = "<think>", "</think>"
_FENCED = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL | re.IGNORECASE)
_DIGITS = r"\d{1,15}(?:\.\d{1,15})?"
_NUMBER = re.compile(rf"(?<![\w.])-?{_DIGITS}(?!\w|\.\d)")
_SCALE = re.compile(
    rf"(?:/|\bout of) ?{_DIGITS}|\b(?:scale of|from) {_DIGITS} ?(?:to|-|–) ?{_DIGITS}"
    rf"|\({_DIGITS} ?(?:to|-|–) ?{_DIGITS}\)"
)
_LABEL = r"(?<![a-z])(?:score|grade|rating|answer)(?: is| of)?"
_VALUE = rf"[\s*\"']{{0,9}}({_NUMBER.pattern})(?![-–,]\d)"
_STATED = re.compile(rf"{_LABEL}[ *\"']{{0,3}}[:=]{_VALUE}", re.IGNORECASE)
"""As in "Grade: 2", which counts before a mention such as "for grade 5 pupils"."""
_MENTIONED = re.compile(_LABEL + _VALUE, re.IGNORECASE)


@dataclass(config=STRICT)
class Generate(Map):
    url: Text
    """The server, up to `/v1`. No redirect or proxy is followed."""
    model: Text
    """The model's name on that server."""
    prompt: Text | None = None
    """The question. `{text}` and `{COLUMN}` stand for the document's values. Without a prompt, the
    source's chat is sent."""
    system: Text | None = None
    """A system prompt, written like `prompt`."""
    column: Text | None = None
    """The column for the reply. Unset, the reply is the new text. With `messages`, it is a chat's
    answer."""
    parse: Literal["text", "number", "json"] = "text"
    """What to read from the reply."""
    keep_original: bool = False
    """Keeps a rewritten document beside its rewrite."""
    max_chars: PositiveInt | None = None
    """How much of each value goes into the prompt. A longer text is noted as `shortened`."""
    request: dict[str, Any] = Field(default_factory=dict)
    """Further fields of the request, such as `temperature`."""
    api_key: str | None = Field(default=None, repr=False)
    """By default `OPENAI_API_KEY`. Never recorded."""
    concurrency: PositiveInt = 16
    """The calls in flight for the whole job."""
    max_calls: NonNegativeInt | None = None
    """Stops a run after this many requests, retries included. The next run resumes."""
    timeout: PositiveFloat = 600
    """Seconds to wait for one reply."""

    planned_as = AskingStep
    batch = True
    is_quick = True
    ignored_parameters = ("url", "api_key", "concurrency", "max_calls", "timeout")
    version = "1"
    """Raise this with any change to what is made of a reply. The replies stay cached."""

    @field_validator("api_key", mode="before")
    @staticmethod
    def _as_string(key: Any) -> str | None:
        """Any value passes, since an error would quote it."""
        return None if key is None else str(key)

    def __post_init__(self) -> None:
        self._check()
        needs_extra("generate", "openai", "To use generate")
        named = _NAME.findall(f"{self.system or ''} {self.prompt or ''}")
        names = [name for name in dict.fromkeys(named) if not name.startswith("{")]
        if self.prompt and not names:
            raise ValueError("prompt: write {text} where the document goes, or a column in braces")
        self.columns = [name for name in names if name != "text"]
        if not self.prompt:
            self.columns.append(MESSAGES)
        self.makes_chats = self.column == MESSAGES
        if self.column and not self.makes_chats:
            kind = {"text": str, "number": float, "json": object}[self.parse]
            self.sets = {self.column: kind}
        limits = self.concurrency, self.max_calls, self.timeout
        self.endpoint = Endpoint(self.url, self.model, self.request, *limits, self.api_key)

    def _check(self) -> None:
        address = urlsplit(self.url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError("url: give the server's address, such as http://localhost:8000/v1")
        if "@" in address.netloc:
            raise ValueError("url: leave out the user and the password, and give an api_key")
        if not self.prompt and self.column != MESSAGES:
            raise ValueError("give a prompt, or column: messages to answer a source's chats")
        if self.column == "text":
            raise ValueError("column: leave it out, and the reply is the new text")
        if self.parse != "text" and self.column in (None, MESSAGES):
            raise ValueError(f"parse: {self.parse} needs a column of its own to put the value in")
        if self.keep_original and self.column:
            raise ValueError("keep_original: with a column, the text stays anyway. Leave one out")
        if names := sorted(self.request.keys() & _NOT_IN_REQUEST.keys()):
            raise ValueError(f'request: leave out "{names[0]}": {_NOT_IN_REQUEST[names[0]]}')
        try:
            json.dumps(self.request, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("request: its values must be those of JSON") from None

    @staticmethod
    def quotes_text(parameter: str, value: Any) -> bool:
        is_text = any(isinstance(leaf, str) for leaf in leaves(value))
        return is_text and parameter in ("prompt", "system", "request")

    @property
    def asking(self) -> dict[str, Any]:
        """All that a reply depends on, besides the document."""
        return {"model": self.model, "prompt": [self.system, self.prompt], "request": self.request}

    def messages(self, text: str, columns: dict[str, Any]) -> Messages:
        """What the server is sent. A value is put in as it is, and never read for braces."""
        values = {**columns, "text": text}

        def value_of(match: re.Match[str]) -> str:
            if match[1].startswith("{"):
                return match[1]
            value = values[match[1]]
            if not isinstance(value, str):
                value = "" if value is None else json.dumps(value, ensure_ascii=False, default=str)
            return value[: self.max_chars]

        if self.prompt:
            messages = [{"role": "user", "content": _NAME.sub(value_of, self.prompt)}]
        else:
            messages = _question(columns[MESSAGES])
        if self.system and messages and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": _NAME.sub(value_of, self.system)})
        return messages

    def __call__(
        self, text: str, columns: dict[str, Any], reply: Reply | None = None
    ) -> Sequence[Document]:
        """What becomes of a document, given its reply."""
        assert reply
        made = self._document(text, columns, reply)
        is_shortened = self.max_chars is not None and len(text) > self.max_chars
        if is_shortened and not made.drop:
            made.notes = ["shortened"]
        if not self.keep_original:
            return [made]
        # The record is not dropped, so the fault is counted as a note.
        return [Document(notes=[made.drop])] if made.drop else [Document(), made]

    def _document(self, text: str, columns: dict[str, Any], reply: Reply) -> Document:
        if reply.fault:
            return Document(drop=reply.fault)
        answer = self._answer(text, columns, reply.text)
        if not answer.strip():
            return Document(drop="empty")
        if not self.column:
            return Document(answer)
        if self.makes_chats:
            turn = {"role": "assistant", "content": reply.text}
            return Document(columns={MESSAGES: [*self.messages(text, columns), turn]})
        value: Any = answer.strip()
        if self.parse != "text":
            value = number_in(answer) if self.parse == "number" else json_in(answer)
        if value is None:
            return Document(drop="unparsable")
        return Document(columns={self.column: value})

    def _answer(self, text: str, columns: dict[str, Any], reply: str) -> str:
        """A reply without the reasoning at its start."""
        before, end, after = reply.partition(_END_THINK)
        if before.lstrip().startswith(_THINK):
            return after.lstrip()
        # The templates of DeepSeek-R1 and its kin open the tag, so the reply only closes it.
        if end and _THINK not in before and end not in str(self.messages(text, columns)):
            return after.lstrip()
        return reply


def _question(chat: Any) -> Messages:
    """A chat without its last answer, if it ends in one."""
    messages = parsed(chat)
    if not isinstance(messages, list) or not all(
        isinstance(each, dict) and "role" in each for each in messages
    ):
        raise TokenloomError(
            '"messages" holds no chat. Give the source "messages: messages", or the step a prompt'
        )
    messages = list(messages)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    return messages


def number_in(reply: str) -> int | float | None:
    """The number that a reply gives, or None if it has none, or several and no sign of which."""
    text = _SCALE.sub(" ", reply)
    lines = [line.strip(" \t*#.") for line in text.strip().splitlines()]
    alone = [line for line in lines[:1] + lines[-1:] if _NUMBER.fullmatch(line)]
    stated = _STATED.findall(text)[-1:]
    for found in (stated, alone, _MENTIONED.findall(text), _NUMBER.findall(text)):
        if len(set(map(float, found))) == 1:
            return float(found[0]) if "." in found[0] else int(found[0])
    return None


def json_in(reply: str) -> Any:
    """The value of a reply that is JSON, or has one block of JSON. Otherwise None."""
    fenced = _FENCED.findall(reply)
    for text in (reply, *(fenced if len(fenced) == 1 else ())):
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            continue
        return None if isinstance(value, float) and not math.isfinite(value) else value
    return None
