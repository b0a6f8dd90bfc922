"""Retries requests to a store after transient failures."""

import errno
import logging
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

T = TypeVar("T")

PAUSES = (0.2, 0.5, 1, 2, 4, 8, 16)
_LONGEST_WAIT = 3600
"""If a server asks for a wait of more seconds than this, its error is raised instead."""
_ANNOUNCED_WAIT = 30
# The Hub's header for an exhausted quota, such as `"api";r=0;t=55`, where `t` is seconds to wait.
_RATE_LIMIT = re.compile(r"\br=0\s*;\s*t=(\d+)")
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
# Exception classes are matched by name, since the stores' client libraries are optional.
_TRANSIENT_ERRORS = {
    "ConnectionError",
    "TimeoutError",
    "HTTPClientError",
    "ClientConnectionError",
    "ClientPayloadError",
    "IncompleteRead",
    "IncompleteReadError",
    "TransportError",
}


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, the one that caused it, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def status_of(error: BaseException) -> int | None:
    """The HTTP status of an error from any of the stores' client libraries."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    status = getattr(response, "status_code", None) or getattr(error, "status", None)
    status = status or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def is_transient(error: BaseException) -> bool:
    """Whether the error, or one that caused it, is throttling or a dropped connection."""
    kinds = {kind.__name__ for each in causes(error) for kind in type(each).__mro__}
    if "OfflineModeIsEnabled" in kinds:  # A `ConnectionError` that no wait will mend.
        return False
    return bool(kinds & _TRANSIENT_ERRORS) or any(
        status_of(each) in _TRANSIENT_STATUSES or getattr(each, "errno", None) == errno.EBUSY
        for each in causes(error)
    )


def retrying(request: Callable[[], T], is_retried: Callable[[Exception], bool] = is_transient) -> T:
    """Call `request`, retrying transient failures with backoff, on top of any wait asked for."""
    for pause in PAUSES:
        try:
            return request()
        except Exception as error:
            wait = max(map(_wait_asked, causes(error)))
            if not is_retried(error) or wait > _LONGEST_WAIT:
                raise
        if wait >= _ANNOUNCED_WAIT:
            logging.getLogger("tokenloom").warning("Waiting %d s, as a server asks.", wait)
        # Jitter keeps the workers of a throttled cluster from all retrying at once.
        time.sleep(wait + pause * random.uniform(0.5, 1.5))
    return request()


def _wait_asked(error: BaseException) -> float:
    """The seconds that an error's reply says to wait, in `RateLimit` or `Retry-After`, or 0."""
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    if limit := _RATE_LIMIT.search(headers.get("RateLimit", "")):
        return int(limit[1])
    if (after := headers.get("Retry-After", "")).isdecimal():
        return int(after)
    with suppress(ValueError):
        return max(parsedate_to_datetime(after).timestamp() - time.time(), 0)
    return 0
