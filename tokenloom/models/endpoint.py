"""Asks an OpenAI-compatible server for chat completions, many at once and within a job's limits.

It contacts the job's `url` alone: it follows no redirect, and takes no proxy from the environment.
"""

import asyncio
import email.utils
import json
import os
import random
import re
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlsplit

from tokenloom.errors import TokenloomError
from tokenloom.storage.secrets import redact
from tokenloom.terminal import one_line, plural

T = TypeVar("T")
KEY_VARIABLE = "OPENAI_API_KEY"
FAILED = "failed"
TOO_LONG = "too_long"

_STARTS_AT_ONCE = 16
_RETRIES = 3
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 30
_MOST_BUSY_SECONDS = 900
"""How long a server may turn every call away before the job stops."""
_FEWEST_FAILURES = 8
"""From so many failures on, the job stops if they are most of its calls."""
_EXCEEDS_CONTEXT = re.compile(
    r"context[ _-]?(length|size|window)|max_model_len|maximum model length|too many tokens"
    r"|(prompt|input|message)s?\b[^.]{0,40}too long|string_above_max_length|Input validation.*tokens",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"content_(filter|policy)|invalid_prompt", re.IGNORECASE)
_NO_SUCH_MODEL = re.compile(
    r"model_not_found|(invalid|unknown) model|model\b.{0,200}(not exist|not found)|is pinned to",
    re.IGNORECASE,
)


class EndpointError(TokenloomError):
    """No more calls can be made in this run."""


class Reply(NamedTuple):
    text: str
    fault: str | None = None
    """Why there is no usable text: cut_off, refused, too_long or failed."""
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def is_final(self) -> bool:
        """False if the server took no pay, and may answer once it is mended or has a larger context."""
        return self.fault not in (FAILED, TOO_LONG)


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    request: dict[str, Any]
    """Further fields of each request."""
    concurrency: int
    max_calls: int | None
    timeout: float
    api_key: str | None = field(repr=False)
    """None for the one in the environment."""


@dataclass
class Usage:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def add(self, reply: Reply) -> None:
        self.calls += 1
        self.input_tokens += reply.input_tokens
        self.output_tokens += reply.output_tokens


class _TryAgainError(Exception):
    def __init__(self, cause: str, is_unreachable: bool = False) -> None:
        super().__init__(cause)
        self.is_unreachable = is_unreachable


class _BusyError(Exception):
    """A 429 or a 503."""


class Session:
    """All the calls that one run makes for one step."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        key = os.environ.get(KEY_VARIABLE, "") if endpoint.api_key is None else endpoint.api_key
        self._key = key.strip()
        self.paid = Usage()
        """The calls that were answered."""
        self.failed = 0
        self.last_failure = ""
        self._too_long = 0
        self._last_too_long = ""
        self._requests = 0
        self._begun = 0
        self._failed_in_a_row = 0
        self._paused_until = 0.0
        self._busy_since: float | None = None
        self._error: BaseException | None = None

    async def ask_all(
        self, prompts: Iterator[tuple[T, str]], keep: Callable[[T, Reply], Awaitable[None]]
    ) -> None:
        """Ask for each prompt, which is the JSON of its messages, and hand its reply to `keep`.

        A call holds its place among the `concurrency` until its reply is kept. After an error no call
        begins, but those in flight end, since they are paid for.
        """
        self._error = None
        self._has_stopped = asyncio.Event()
        self._starting = asyncio.Semaphore(_STARTS_AT_ONCE)

        async def work(client: Any, most: float) -> None:
            try:
                while most and not self._error and (item := next(prompts, None)):
                    most -= 1
                    await keep(item[0], await self._ask(client, item[1]))
                    if self._is_mostly_failing():
                        raise self.failing()
            except Exception as error:
                self._error = self._error or error
                self._has_stopped.set()

        async with self._client() as client:
            if not self.paid.calls:  # A wrong key, model or address shows in the first call.
                await work(client, 1)
            await asyncio.gather(*(work(client, -1) for _ in range(self._endpoint.concurrency)))
        if self._error:
            raise self._error

    def has_mostly_failed(self, has_older_replies: bool) -> bool:
        """Whether to stop, once all calls have ended. A few new documents may all be bad ones."""
        fewest = _FEWEST_FAILURES if has_older_replies else 1
        return self.failed > self.paid.calls + self._too_long and self.failed >= fewest

    def failing(self) -> EndpointError:
        total = self.failed + self.paid.calls + self._too_long
        return self._stop(
            f"most calls are failing ({self.failed:,} of {total:,} so far), the last with: "
            f"{self.last_failure}. Check the server and `request`"
        )

    def check_context(self) -> None:
        """Raise if the server found every prompt too long, as it does if `max_tokens` fills its context."""
        if self._too_long >= _FEWEST_FAILURES and not self.paid.calls:
            raise self._stop(
                f"all {self._too_long:,} prompts are too long, the last with: {self._last_too_long}. "
                "Give the server a larger context, or lower max_chars or the request's max_tokens"
            )

    def _is_mostly_failing(self) -> bool:
        # Failures come back sooner than replies, so a call in flight counts as a good one.
        is_majority = self.failed >= _FEWEST_FAILURES and self.failed > self._begun / 2
        outage = 2 * self._endpoint.concurrency + 4 * _FEWEST_FAILURES
        return is_majority or self._failed_in_a_row >= outage

    def _client(self) -> Any:
        import openai

        endpoint = self._endpoint
        if not (self._key.isascii() and self._key.isprintable()):
            raise self._stop("the key has characters that no key has. Check api_key")
        limits = type(openai.DEFAULT_CONNECTION_LIMITS)(
            max_connections=endpoint.concurrency, keepalive_expiry=2
        )
        address = urlsplit(endpoint.url)
        return openai.AsyncOpenAI(
            base_url=address._replace(query="").geturl(),
            default_query=dict(parse_qsl(address.query)),
            api_key=self._key or "none",  # The client wants one, even if the server does not.
            max_retries=0,
            timeout=openai.Timeout(endpoint.timeout, connect=min(endpoint.timeout, 20)),
            http_client=openai.DefaultAioHttpClient(
                follow_redirects=False,
                trust_env=False,
                verify=ssl.create_default_context() if address.scheme == "https" else False,
                limits=limits,
            ),
        )

    async def _ask(self, client: Any, prompt: str) -> Reply:
        """One prompt's reply, after as many requests as it takes."""
        self._begun += 1
        endpoint = self._endpoint
        body = {"model": endpoint.model, "messages": json.loads(prompt), **endpoint.request}
        failures = 0
        refusals = 0
        while True:
            await self._take_turn()
            try:
                reply = await self._request(client, body)
                break
            except _BusyError:
                refusals += 1
                if self._paused_until <= time.monotonic():
                    await self._sleep(_backoff(refusals))
            except _TryAgainError as error:
                failures += 1
                if error.is_unreachable and (failures > _RETRIES or not self.paid.calls):
                    raise self._stop(
                        f"the server cannot be reached ({error}). Check url, and that it is running"
                    ) from None
                if failures > _RETRIES:
                    reply = self._failure(str(error))
                    break
                await self._sleep(_backoff(failures))
        self._busy_since = None
        if reply.is_final:
            self.paid.add(reply)
        if reply.fault == FAILED:
            self.failed += 1
            self._failed_in_a_row += 1
        else:
            self._failed_in_a_row = 0
        return reply

    async def _take_turn(self) -> None:
        """Wait as long as the server has asked, and count a request against `max_calls`."""
        # Only a few calls begin in a turn of the event loop. Otherwise all are built before any is sent,
        # and the server and this process take turns at being idle.
        async with self._starting:
            await asyncio.sleep(0)
        while not self._error and (seconds := self._paused_until - time.monotonic()) > 0:
            await self._sleep(seconds)
        if self._error:
            raise self._error
        if self._requests == self._endpoint.max_calls:
            raise self._stop(
                f"max_calls is reached, after {plural(self._requests, 'call')}. Raise it, or leave "
                "it for as many more"
            )
        self._requests += 1

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_stopped.wait(), seconds)

    async def _request(self, client: Any, body: dict[str, Any]) -> Reply:
        import openai

        try:
            # The typed method would take as long again, to check and copy the request and the reply.
            # A relative address would be parsed twice.
            data = await client.post(f"{client.base_url}chat/completions", cast_to=bytes, body=body)
        except openai.APIStatusError as error:
            return self._rejection(error.response)
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            said = self._quoted(str(cause) or str(error))
            raise _TryAgainError(said, _is_unreachable(cause)) from None
        try:
            return _reply_in(json.loads(data))
        except (ValueError, LookupError, TypeError, AttributeError):
            cause = (
                f"the answer is no chat completion: {self._quoted(data.decode(errors='replace'))}"
            )
            if not self.paid.calls and not data.lstrip().startswith(b"{"):
                raise self._stop(f"{cause}. Check url, which mostly ends in /v1") from None
            raise _TryAgainError(cause) from None

    def _rejection(self, response: Any) -> Reply:
        """What an HTTP error means: a reply without text, another try, or the end of the run."""
        status = response.status_code
        text = response.text[:4000]
        said = f"HTTP {status}: {self._quoted(_message_in(response.text))}"
        if status == 401 or (status == 403 and not self.paid.calls):
            # The server's message may quote a part of the key.
            source = KEY_VARIABLE if self._endpoint.api_key is None else "api_key"
            raise self._stop(f"the server refused the key (HTTP {status}). Check {source}")
        if status == 402 or (status == 429 and "insufficient_quota" in text):
            raise self._stop(f"the account has no credit left ({said}). Add some")
        if status < 400:
            raise self._stop(f"the server redirects (HTTP {status}). Give its new address as url")
        if status in (429, 503) and "request too large" not in text.lower():
            self._pause(_asked_wait(response.headers), said)
            raise _BusyError
        if status == 413 or _EXCEEDS_CONTEXT.search(text):
            self._too_long += 1
            self._last_too_long = said
            return Reply("", TOO_LONG)
        if status < 500 and _REFUSED.search(text):
            return Reply("", "refused")
        if status in (404, 405) or (not self.paid.calls and _NO_SUCH_MODEL.search(text)):
            raise self._stop(
                f'the server has no model "{self._endpoint.model}" at this address ({said}). Check '
                "model, and url, which mostly ends in /v1"
            )
        if status >= 500 or status in (408, 409):
            raise _TryAgainError(said)
        return self._failure(said)

    def _pause(self, seconds: float, said: str) -> None:
        """Hold back all calls, since a limit is the account's or the server's and not one call's."""
        now = time.monotonic()
        self._busy_since = self._busy_since or now
        if now + seconds - self._busy_since > _MOST_BUSY_SECONDS:
            minutes = _MOST_BUSY_SECONDS // 60
            raise self._stop(
                f"the server is busy for over {minutes} minutes ({said}). Wait a while"
            )
        self._paused_until = max(self._paused_until, now + seconds)

    def _failure(self, cause: str) -> Reply:
        self.last_failure = cause
        return Reply("", FAILED)

    def _quoted(self, text: str) -> str:
        """A server's or a library's words, without the key."""
        hidden = text.replace(self._key, "***") if self._key else text
        return one_line(redact(hidden[:2000], self._endpoint.url))[:300].rstrip(".")

    def _stop(self, cause: str) -> EndpointError:
        return EndpointError(
            f"generate, at {redact(self._endpoint.url)}: {cause}, and run the job again. The replies "
            "so far are kept."
        )


def _is_unreachable(error: BaseException | None) -> bool:
    """Whether no connection was made. The client calls some of these errors timeouts."""
    import aiohttp

    kinds = aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL
    return error is not None and (isinstance(error, kinds) or _is_unreachable(error.__cause__))


def _reply_in(completion: dict[str, Any]) -> Reply:
    choice = completion["choices"][0]
    message = choice["message"]
    finish = choice.get("finish_reason")
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    if finish in ("abort", "error") or not isinstance(content, str):
        raise ValueError
    fault = None
    if message.get("refusal") or finish == "content_filter":
        fault = "refused"
    elif finish == "length":
        fault = "cut_off"
    usage = completion.get("usage") or {}
    tokens = (int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens"))
    # JSON can hold half of a surrogate pair, which UTF-8 cannot.
    return Reply(re.sub("[\ud800-\udfff]", "\ufffd", content), fault, *tokens)


def _message_in(body: str) -> str:
    """OpenAI nests an error's message under `error`, and older releases of vLLM do not."""
    with suppress(ValueError, AttributeError):
        found = json.loads(body)
        error = found.get("error") or found
        return str(error if isinstance(error, str) else error.get("message") or body)
    return body


def _asked_wait(headers: Any) -> float:
    """The seconds that a 429 or a 503 asks for, or 0."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        with suppress(ValueError):
            return max(0, float(headers.get(name, "")) * unit)
    with suppress(ValueError):
        when = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0, when.timestamp() - time.time())
    return 0


def _backoff(attempt: int) -> float:
    longest = min(_FIRST_WAIT * 2 ** min(attempt - 1, 16), _LONGEST_WAIT)
    return longest * random.SystemRandom().uniform(1, 1.5)
