"""Starts or joins Ray quietly, and afterwards restores this process's settings."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from tokenloom.errors import TokenloomError
from tokenloom.executors.base import Executor, is_ray_running
from tokenloom.executors.ray_private import (
    DATA_PATCHES,
    ENVIRONMENT,
    PATCHES,
    QUIET_PATCHES,
    patched,
)
from tokenloom.progress import Reporter
from tokenloom.storage.secrets import redact


@contextmanager
def ray_engine(
    address: str | None, workers: int | None, verbose: bool, report: Reporter
) -> Iterator[Executor]:
    """An executor on the cluster at `address`, or else on a private Ray that ends with the block.

    A Ray that the caller has already started or joined is used as it is, and left running.
    """
    running = is_ray_running()
    is_private = not running and address is None
    with ExitStack() as stack:
        if not running:
            # Every new actor pool logs a harmless error from C++, which only this silences.
            settings = {} if verbose else {"RAY_BACKEND_LOG_LEVEL": "fatal"}
            if is_private:
                settings |= ENVIRONMENT
            stack.enter_context(_environment(settings))
            import ray

            if is_private:
                stack.enter_context(patched(PATCHES if verbose else PATCHES | QUIET_PATCHES))
            stack.callback(ray.shutdown)
            with _keeping_sigterm(), ExitStack() if verbose else _without_stderr():
                _connect(address, workers, verbose)
            if is_private:
                stack.enter_context(patched(DATA_PATCHES))
        from tokenloom.executors.ray import RayExecutor

        if not verbose:
            for logger in map(logging.getLogger, ("ray", "ray.data")):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield stack.enter_context(closing(RayExecutor(workers, is_private, verbose, report)))


def _connect(address: str | None, workers: int | None, verbose: bool) -> None:
    """Join the cluster at `address`, or without one start a private Ray."""
    import ray

    options: dict[str, Any] = {}
    if address is None:
        # The object store has Ray's default size, but takes memory only as GPUs' pools fill it.
        options = {"num_cpus": workers, "include_dashboard": False}
    level = "INFO" if verbose else "CRITICAL"
    try:
        ray.init(address or "local", log_to_driver=verbose, logging_level=level, **options)
    except Exception as error:
        if address is None:
            raise TokenloomError(f"Ray did not start: {error}\nTry --engine local.") from error
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        message = f"Cannot join the Ray cluster at {address}: {cause}."
        raise TokenloomError(redact(message)) from error


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    """Set environment variables. Afterwards undo that, and whatever Ray has set."""
    before = dict(os.environ)
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Put back the handler of SIGTERM, which Ray replaces as it starts."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Discard what is written to descriptor 2, where Ray's C++ side logs whatever its settings."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
