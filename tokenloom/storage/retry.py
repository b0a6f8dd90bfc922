"""Retries requests to a store after transient failures."""

import errno
import random
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSES = (0.2, 0.5, 1, 2, 4, 8, 16)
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


def is_transient(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, is throttling or a dropped connection."""
    while error is not None:
        response = getattr(error, "response", None)
        status = getattr(error, "status", None) or getattr(error, "code", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if (
            (isinstance(status, int) and status in _TRANSIENT_STATUSES)
            or getattr(error, "errno", None) == errno.EBUSY
            or any(kind.__name__ in _TRANSIENT_ERRORS for kind in type(error).__mro__)
        ):
            return True
        error = error.__cause__
    return False


def retrying(request: Callable[[], T]) -> T:
    """Call `request`, retrying transient failures with exponential backoff."""
    for pause in PAUSES:
        try:
            return request()
        except Exception as error:
            if not is_transient(error):
                raise
        # Jitter keeps the workers of a throttled cluster from all retrying at once.
        time.sleep(pause * random.uniform(0.5, 1.5))
    return request()
