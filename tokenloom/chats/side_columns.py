"""The columns that trainers read beside a chat, a completion or a pair, and what each means.

An answer must not be trained on without what it was written for, or against its record's verdict.
So each such column is used, or is found in the text already, or makes the record a bad one.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import lru_cache
from typing import Any

from tokenloom.chats.messages import (
    Message,
    WrongChatError,
    are_messages,
    decoded,
    flag_of,
    has_content,
    messages_of,
    plain_text,
    says_something,
    strings_in,
)
from tokenloom.readers.base import Bad

SYSTEM = "system"
TOOLS = "tools"
HISTORY = "history"
FUNCTIONS = "functions"
VARIABLES = "chat_template_kwargs"
"""The column in which TRL's datasets have variables for the chat template."""
INSTRUCTION = "instruction"
_CONTEXTS = (INSTRUCTION, "input", "context", "documents")
_LABELS = ("label", "kto_tag")
_WEIGHTS = ("weight", "loss_weight", "loss_scale", "sample_weight")
_VAGUE = ("label", "weight")
"""The names that a set of classes or of measurements may have too."""
_BAD_WORDS = ("bad", "rejected", "undesirable")
_KTO_LAYOUTS = ({"prompt", "completion"}, {INSTRUCTION, "input", "output", SYSTEM, HISTORY})
_HARMLESS = ("reasoning", "reasoning_content", "thinking", "chosen", "rejected")
SIDE_COLUMNS = (*_CONTEXTS, *_LABELS, *_WEIGHTS, *_HARMLESS, TOOLS, FUNCTIONS, VARIABLES)
"""The columns that are known by their whole names. The others are known by their words."""

_LABEL = re.compile(r"[\w./-]*", re.ASCII)
"""A value such as `helpful-base`, which names a task and does not set one."""
_QUESTION_MARK = re.compile(r"[\w)$'\"”»] ?[?？؟](?![\w=&])|[^\x00-\x7f][?？]")
"""Ends a question, as the one in a URL or after SQL's `=` does not."""
_PROSE = (
    r"(?:\pL[\pM\pP]*\s+(?:\S+\s+){2}\S)|\s\S+\p{Sentence_Terminal}$"
    r"|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{6}"
)
"""Four words, a sentence of two, or as much in a script without spaces."""
_ABOUT_A_SIDE = re.compile("(?i)chosen|rejected")
_SYSTEM_WORDS = {SYSTEM, "sys", "systemprompt", "sysprompt"}
_HISTORY_WORDS = {HISTORY, "chathistory"}
_MEDIA_WORDS = {"image", "img", "picture", "photo", "video", "audio"}
_CHAT_WORDS = {"chat", "conversation", "conv", "dialog", "dialogue", "message", "msg", "turn"}
_CHAT_WORDS |= {"prompt", INSTRUCTION, "text", "content", "context"}
_FILE_WORDS = {"path", "url", "uri", "link", "file", "filename", "filepath", "name", "list"}
_FILE_WORDS |= {"byte", "data", "base", "b"}  # The last two are the words of base64 and b64.
_KEY_WORDS = _SYSTEM_WORDS | _HISTORY_WORDS | _MEDIA_WORDS
_PROMPT_WORDS = {"prompt", "question", "query", "querie", "problem", INSTRUCTION, "input"}
_PROMPT_WORDS |= {"context", "conversation", "dialog", "dialogue", "chat", "message"}
_TOPIC_WORDS = {"task", "request", "user", "human", "q", "post", "article", "passage", "document"}
_TOPIC_WORDS |= {"text", "content", "title", "body", "statement", "description", "topic"}


class Meaning(StrEnum):
    """What a column beside a chat holds."""

    VERDICT = auto()
    SYSTEM = auto()
    HISTORY = auto()
    MEDIA = auto()
    CONTEXT = auto()
    OTHER = auto()
    """The report names it if it goes unused."""
    PROMPT = auto()
    """What was asked, under a name such as `question`, or another wording of it."""
    TOPIC = auto()
    """A name such as `task` or `post`, which is taken for the prompt only if there is no other.

    A name that means nothing is checked as one of these too, but only for prose."""


PROMPTS = (Meaning.PROMPT, Meaning.TOPIC, None)
"""The meanings of the columns that may hold what a record's answer was written for."""


@dataclass(frozen=True)
class Asked:
    """What comes before a record's answer."""

    text: str
    question: str | None
    """Its last part that a user says. None for what two sides of plain text merely begin with."""
    is_whole_chat: bool = False
    """Whether the answers came in chats that have their own prompt."""
    is_from_prompt_column: bool = False
    """Whether a column such as `prompt` or `question` is in the record, so that others are spare."""
    sides: tuple[str, ...] = ()
    """All that each side of a pair says."""

    @property
    def has_prompt(self) -> bool:
        if self.question is not None:
            return bool(self.question.strip())
        # Sides that share a whole line, as transcripts do, or a question, begin with a prompt.
        return "\n" in self.text.strip() or _has_question(self.text)


MARKED_BAD = "marked_bad"
"""The drop reason of a record whose label or weight says not to train on it."""
DOOMED = "marked_bad."
"""The start of the note on such a record, while a map may yet put the column to use."""
UNUSED = "unused_column."
MISSING = "missing_column."
"""The start of the note on a record that is refused, unless a step drops it first."""
UNCLEAR = "unclear_column."
"""The start of the note on what may be a verdict or a class. It stops the job in the same way."""


def last_part(name: str) -> str:
    return name.rpartition(".")[2]


def parents_of(name: str) -> list[str]:
    """The objects that a nested field is in: `a` and `a.b` for `a.b.c`."""
    return [name[:end] for end, letter in enumerate(name) if letter == "."]


def is_among(name: str, names: Collection[str]) -> bool:
    """Whether a column is one of these, or is inside one."""
    return any(each in names for each in (name, *parents_of(name)))


@lru_cache(maxsize=4096)
def meaning_of(name: str) -> Meaning | None:
    """What a column's name says that it holds. None if that has no bearing on a chat."""
    name = last_part(name)
    if name in (*_LABELS, *_WEIGHTS):
        return Meaning.VERDICT
    if name in SIDE_COLUMNS:
        return Meaning.CONTEXT if name in _CONTEXTS else Meaning.OTHER
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    words = [word if word in _KEY_WORDS else word.removesuffix("s") for word in words]
    if _KEY_WORDS.isdisjoint(words):
        # So `user_query` and `question_body` are prompts, but not `question_id` or `input_ids`.
        if not words or not set(words) <= _PROMPT_WORDS | _TOPIC_WORDS:
            return None
        return Meaning.TOPIC if _PROMPT_WORDS.isdisjoint(words) else Meaning.PROMPT
    # So `operating_system`, `edit_history` and `image_license` mean nothing that changes a chat.
    if set(words) - _CHAT_WORDS <= _SYSTEM_WORDS:
        return Meaning.SYSTEM
    if set(words) - _CHAT_WORDS <= _HISTORY_WORDS:
        return Meaning.HISTORY
    subject = [word for word in words if word not in _FILE_WORDS][-1]
    return Meaning.MEDIA if subject in _MEDIA_WORDS else Meaning.OTHER


def name_pattern(meanings: Collection[Meaning]) -> str:
    """Is found in the name of every column that may have such a meaning, beyond `SIDE_COLUMNS`."""
    if Meaning.TOPIC in meanings:
        return "."
    words = set(_KEY_WORDS)
    if Meaning.PROMPT in meanings:
        words |= _PROMPT_WORDS
    return "(?i)" + "|".join(sorted(words))


def are_kto_columns(names: Iterable[str]) -> bool:
    """Whether these are the columns that KTO's trainers make a prompt and an answer of."""
    last_parts = set(map(last_part, names))
    return any(last_parts <= layout for layout in _KTO_LAYOUTS)


def is_marked_bad(name: str, value: Any, has_kto_layout: bool) -> bool:
    """Whether a column clearly says that the record's answer is not to be learnt."""
    name = last_part(name)
    if name in _VAGUE and not has_kto_layout:
        return False
    if name in _LABELS:
        return str(value).lower() == "false"
    return name in _WEIGHTS and _is_not_positive(value)


def asked_in(messages: list[Message], is_whole_chat: bool = False) -> Asked:
    """What the messages before an answer ask."""
    questions = [message for message in messages if message["role"] == "user"]
    return Asked(plain_text(messages), plain_text(questions[-1:]), is_whole_chat)


def note_on(name: str, value: Any, text: str, asked: Asked) -> str | None:
    """The note on a column of a record whose chat, completion or pair has this text."""
    meaning = meaning_of(name)
    if meaning in (Meaning.TOPIC, None):
        return MISSING + name if _is_only_prompt(name, value, asked) else None
    if meaning is Meaning.VERDICT:
        if _is_not_positive(value) or str(value).strip().lower() in _BAD_WORDS:
            return UNCLEAR + name
        return None if flag_of(value) == 1 or value in (None, "") else UNUSED + name
    if not has_content(value):
        return None
    if meaning is Meaning.MEDIA:
        return MISSING + name
    if meaning is Meaning.PROMPT:
        return _note_on_prompt(name, value, asked)
    # An answer that quotes its context does not put that in the prompt.
    if is_in(asked.text if meaning is Meaning.CONTEXT else text, value):
        return None
    return MISSING + name if meaning in (Meaning.HISTORY, Meaning.CONTEXT) else UNUSED + name


def _is_only_prompt(name: str, value: Any, asked: Asked) -> bool:
    """Whether a pair has no prompt, and this column, whose name does not say so, may hold it."""
    if asked.has_prompt or not has_content(value) or is_in(asked.text, value):
        return False
    if meaning_of(name) is Meaning.TOPIC:
        return not (isinstance(value, str) and _LABEL.fullmatch(value))
    if _ABOUT_A_SIDE.search(last_part(name)):
        return False
    import regex

    sides = [side.split() for side in asked.sides]
    others = (each for each in strings_of(value) if each.split() not in sides)
    return any(_has_question(each) or regex.search(_PROSE, each.strip()) for each in others)


def _has_question(text: str) -> bool:
    return bool(_QUESTION_MARK.search(text))


def _is_needed(value: Any, asked: Asked) -> bool:
    """Whether the answer may depend on a column that is named as a prompt, and is not in the prompt.

    Beside a prompt, such a column is mostly an id, another wording, or what the prompt was made from.
    """
    if not asked.has_prompt:
        return not (isinstance(value, str) and _LABEL.fullmatch(value) and not value.isalpha())
    if asked.is_whole_chat or asked.is_from_prompt_column or _has_question(asked.text):
        return False
    return any(map(_has_question, strings_of(value)))


def _note_on_prompt(name: str, value: Any, asked: Asked) -> str | None:
    """The note on a column whose name says that it holds a prompt."""
    question = (asked.question or "").strip()
    chat = history_of(value)
    # A chat or a `prompt` may hold the record's own question with an instruction or a template around it.
    said = [plain_text([turn]) for turn in chat if turn["role"] == "user"]
    if not said and last_part(name) == "prompt":
        said = ["\n".join(strings_of(value))]
    own = next((n for n, each in enumerate(said) if question and is_in(each, question)), None)
    if own is not None:
        if not is_in(asked.text, said[:own]):
            return UNUSED + name if asked.is_whole_chat else MISSING + name
        return None if is_in(asked.text, said[own]) else UNUSED + name
    if is_in(asked.text, said or value):
        return None
    is_another_chat = question and chat and chat[-1]["role"] == "assistant"
    return MISSING + name if _is_needed(value, asked) and not is_another_chat else UNUSED + name


def lacks(text: str, value: Any) -> bool:
    """Whether a value says anything that the text does not."""
    return has_content(value) and not is_in(text, value)


def is_in(text: str, value: Any) -> bool:
    """Whether a text has all that a value says, whatever the white space."""
    if isinstance(value, str) and value in text:
        return True
    history = history_of(value)
    said = [plain_text([message]) for message in history] if history else strings_of(value)
    words = " ".join(text.split())
    return all(" ".join(string.split()) in words for string in said)


def strings_of(value: Any) -> Iterator[str]:
    """The strings in a column's value, which may be nested or be JSON."""
    return strings_in(_decoded_if_sound(value))


def history_of(value: Any) -> list[Message]:
    """The messages in a list of them, or of [question, answer] pairs. Any other value has none."""
    turns = _decoded_if_sound(value)
    if isinstance(turns, list) and all(_is_exchange(turn) for turn in turns):
        return [
            {"role": role, "content": content}
            for turn in turns
            for role, content in zip(("user", "assistant"), turn, strict=True)
        ]
    try:
        return messages_of(turns) if are_messages(turns) else []
    except WrongChatError:
        return []


def add_history(messages: list[Message], value: Any) -> None:
    """Put earlier turns after a chat's system prompt, unless the chat has them already."""
    history = history_of(value)
    start = _opening_length(messages)
    opening = history[: _opening_length(history)]
    turns = history[len(opening) :]
    present = messages[start : start + len(turns)]
    if plain_text(present) != plain_text(turns):
        messages[start:start] = turns
    if not start:
        messages[:0] = opening


def open_with(messages: list[Message], system: Any) -> bool:
    """Put a system prompt first in a chat that has none. Returns False if the prompt goes unused."""
    if not says_something(system):
        return True
    is_message = isinstance(system, dict) and "role" in system
    try:
        opening = messages_of([system if is_message else {"role": SYSTEM, "content": system}])
    except WrongChatError:
        return False
    own = [message for message in messages if message["role"] in (SYSTEM, "developer")]
    if isinstance(system, int | float) or plain_text(own).strip():
        return any(message.get("content") == opening[0].get("content") for message in own)
    messages[:] = opening + [message for message in messages if message not in own]
    return True


def refusal(name: str, text: str) -> Bad:
    """Why a record cannot do without its column `name`, and the ways out."""
    ignore = f"`ignore_columns: [{name}]`"
    if meaning_of(name) is Meaning.MEDIA:
        cause = f'the answer may depend on "{name}", which tokens of text cannot hold'
        remedy = f"If the text is complete without it, give the source {ignore}"
    elif meaning_of(name) is Meaning.SYSTEM:
        cause = f'the record has a system prompt in "{name}", which its text lacks'
        remedy = f"Give the source `system: {name}` to open a chat with it, `system: false` to leave it out"
    else:
        cause = f'the answer may depend on "{name}", which is not in the prompt'
        remedy = f"Name {{{name}}} in the source's `prompt` or `messages`"
        if meaning_of(name) in PROMPTS or last_part(name) in (INSTRUCTION, "input"):
            remedy += f" (`prompt: {name}` if it is the whole prompt)"
        remedy += f", give the source {ignore}"
    return Bad.of(cause, text, remedy)


def unclear_verdict(name: str) -> str:
    """Why a job stops at a column that may mark bad answers. To skip them could lose a whole class."""
    return (
        f'"{name}" may mark this answer as bad, or may only be a class or a measurement.\n'
        f'If it marks bad answers, drop them with the step `condition` or a filter on "{name}". '
        f"If not, give the source `ignore_columns: [{name}]`."
    )


def _is_not_positive(value: Any) -> bool:
    flag = flag_of(value)
    return flag is not None and flag <= 0


def _is_exchange(turn: Any) -> bool:
    is_two = isinstance(turn, list | tuple) and len(turn) == 2
    return is_two and all(isinstance(said, str) for said in turn)


def _opening_length(messages: list[Message]) -> int:
    """How many messages at the start are system prompts."""
    others = (n for n, m in enumerate(messages) if m["role"] not in (SYSTEM, "developer"))
    return next(others, len(messages))


def _decoded_if_sound(value: Any) -> Any:
    """What a string holds if it is a list or an object. Otherwise the value itself."""
    try:
        inner = decoded(value)
    except WrongChatError:
        return value
    return inner if isinstance(inner, list | dict) else value
