"""Turns Ctrl-C and SIGTERM into an exception."""

import signal
from typing import Any


class Stopped(BaseException):
    """Unwinds the run, so that Ray is shut down and the output's lock released."""


def stop_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)


def _stop(number: int, frame: Any) -> None:
    raise Stopped(number)
