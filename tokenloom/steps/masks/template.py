"""Renders a chat as transformers does, and finds the assistant's turns in the text."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from tokenloom.readers.messages import Message, WrongChatError
from tokenloom.tokenizers.quiet import quiet_transformers

Spans = list[tuple[int, int]]
_MARKERS = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])([^"']*)\1\s*\)""")
_TODAY = datetime(2024, 7, 26)
"""The fixed date for templates that write one, so that tokens do not change from day to day."""
_ANSWER = "QqAnswerqQ"
_PROBE: list[Message] = [
    {"role": "user", "content": "One?"},
    {"role": "assistant", "content": _ANSWER},
    {"role": "user", "content": "Two?"},
    {"role": "assistant", "content": "Two."},
]


class UnmaskableError(WrongChatError):
    """The assistant's turns cannot be located reliably in the template's output."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the chat template cannot be masked reliably: {reason}")


class Template:
    """A Jinja chat template that also finds the character spans to train on.

    If it has `{% generation %}` markers, they give the spans. Otherwise a turn is the text that
    adding its message appends, from after the assistant's header to the end-of-turn token. That is
    valid only if the earlier text does not change, which is checked for each chat.

    `controls` are the special tokens' strings, any of which may end a turn.
    """

    def __init__(self, source: str, variables: Mapping[str, Any], controls: Sequence[str]) -> None:
        self.source = _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), source)
        if re.search(r"strftime_now\s*\(", self.source):
            raise WrongChatError("the chat template reads the clock, so no two runs would agree")
        self._variables, self._controls = variables, tuple(controls)
        self._has_markers = bool(_MARKERS.search(source))
        self._header: str | None = None
        """The text that opens an answer, if the template's generation prompt does not give it."""
        self._trailer = ""
        """The text that follows the last turn of a whole chat."""
        if not self._has_markers:
            self._find_header_and_trailer()

    def check(self, only_last: bool) -> None:
        """Raise `UnmaskableError` unless the spans found in a test chat are the assistant's."""
        text, spans = self.render(_PROBE, None, [3] if only_last else [1, 3])
        trained = "".join(text[start:end] for start, end in spans)
        if "Two." not in trained or "Two?" in trained:
            raise UnmaskableError("its marked text is not the assistant's")

    def render(self, messages: list[Message], tools: Any, turns: list[int]) -> tuple[str, Spans]:
        """The chat's text, and the character spans of the messages whose indices are `turns`."""
        render = partial(self._render, tools=tools)
        text, marked = render(messages)
        if not self._has_markers:
            return text, [self._span(text, messages, turn, render) for turn in turns]
        if len(turns) == sum(message["role"] == "assistant" for message in messages):
            return text, marked
        counts = {n: len(render(messages[:n])[1]) if n else 0 for t in turns for n in (t, t + 1)}
        return text, [span for turn in turns for span in marked[counts[turn] : counts[turn + 1]]]

    def _render(
        self, messages: list[Message], tools: Any = None, prompt: bool = False
    ) -> tuple[str, Spans]:
        quiet_transformers()
        from transformers.utils.chat_template_utils import render_jinja_template

        try:
            texts, spans = render_jinja_template(
                [messages],
                tools,
                chat_template=self.source,
                return_assistant_tokens_mask=self._has_markers,
                add_generation_prompt=prompt,
                **self._variables,
            )
        except MemoryError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")[:200]
            raise WrongChatError(f"the chat template fails ({cause})") from None
        return texts[0], spans[0] if spans else []

    def _find_header_and_trailer(self) -> None:
        """Render a test chat to learn the text that the template puts around an answer."""
        asked, answered, continued = (self._render(_PROBE[:n])[0] for n in (1, 2, 3))
        if _ANSWER not in answered:
            raise UnmaskableError("it leaves out what the assistant says")
        if not continued.startswith(answered) and self._controls:
            ending = rf"{_ANSWER}.*?(?:{'|'.join(map(re.escape, self._controls))})\s*"
            if (turn := re.search(ending, answered, re.S)) and turn[0] in continued:
                self._trailer = answered[turn.end() :]
        before, _, after = answered.removesuffix(self._trailer).partition(_ANSWER)
        if not after:
            raise UnmaskableError(
                "nothing ends the assistant's turn, so no model could learn to stop"
            )
        prompted = self._render(_PROBE[:1], prompt=True)[0]
        if prompted == asked or not answered.startswith(prompted):
            self._header = before.removeprefix(asked.removesuffix(self._trailer))

    def _span(
        self,
        text: str,
        messages: list[Message],
        turn: int,
        render: Callable[..., tuple[str, Spans]],
    ) -> tuple[int, int]:
        """The span in `text` of message `turn`, found by rendering the chat before and through it."""
        through = text if turn + 1 == len(messages) else render(messages[: turn + 1])[0]
        through = through.removesuffix(self._trailer)
        if not text.startswith(through):
            raise UnmaskableError("it writes a turn differently once others follow")
        if not turn:  # Few templates render an empty chat.
            before = render([_PROBE[1]])[0].partition(_ANSWER)[0]
        elif self._header is None:
            before = render(messages[:turn], prompt=True)[0]
        else:
            before = render(messages[:turn])[0].removesuffix(self._trailer) + self._header
        # A header's last space belongs to the answer's first token, and goes with an empty answer.
        if not through.startswith(before) and not through.startswith(before := before.rstrip()):
            raise UnmaskableError("its prompt for an answer is not what it writes before one")
        closed = through.rstrip()
        return len(before), len(closed if closed.endswith(self._controls) else through)
