"""Tries a request to a store again when the failure looks as if it will pass."""

import errno
import random
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSES = (0.2, 0.5, 1, 2, 4, 8, 16)
_PASSING_STATUS = {408, 429, 500, 502, 503, 504}
# The clients' exceptions are known by name, since none of those libraries need be installed.
_PASSING_KINDS = {
    "ConnectionError",
    "TimeoutError",
    "HTTPClientError",
    "ClientConnectionError",
    "ClientPayloadError",
    "IncompleteRead",
    "IncompleteReadError",
    "TransportError",
}


def will_pass(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, is throttling or a dropped connection."""
    while error is not None:
        response = getattr(error, "response", None)
        status = getattr(error, "status", None) or getattr(error, "code", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if (
            (isinstance(status, int) and status in _PASSING_STATUS)
            or getattr(error, "errno", None) == errno.EBUSY
            or any(kind.__name__ in _PASSING_KINDS for kind in type(error).__mro__)
        ):
            return True
        error = error.__cause__
    return False


def retrying(request: Callable[[], T]) -> T:
    for pause in PAUSES:
        try:
            return request()
        except Exception as error:
            if not will_pass(error):
                raise
        # The jitter keeps a throttled cluster from coming back in step.
        time.sleep(pause * random.uniform(0.5, 1.5))
    return request()
