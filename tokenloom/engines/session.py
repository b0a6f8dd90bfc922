"""Joins a Ray cluster, or starts a private, silent one that talks to nothing but loopback."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from tokenloom.engines.base import Engine
from tokenloom.errors import TokenloomError
from tokenloom.progress import Reporter
from tokenloom.storage.secrets import redact

# Ray reads its token once in a process, so every Ray that this process starts has the same one.
_TOKEN = secrets.token_hex(32)
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite the name, this is what keeps Ray on loopback. It is read when Ray is imported.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would upload the working directory and build an environment per worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_QUIET = {"RAY_BACKEND_LOG_LEVEL": "fatal"}
SKIPPED_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor")
"""Private methods of Ray's `Node`. The first starts the dashboard, which asks the clouds' metadata
addresses who they are even when it is turned off; no setting prevents that. The others start the
autoscaler and the forwarding of workers' output, which cost a second or two and are not needed."""


@contextmanager
def ray_engine(
    address: str | None, workers: int | None, verbose: bool, report: Reporter
) -> Iterator[Engine]:
    with ExitStack() as stack:
        running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        private = not running and address is None
        if not running:
            settings = {} if verbose else _QUIET
            if private:
                settings = settings | _PRIVATE | {"RAY_AUTH_TOKEN": _TOKEN}
            stack.enter_context(_environment(settings))
            import ray

            stack.callback(ray.shutdown)
            options = {"log_to_driver": verbose, "logging_level": "INFO" if verbose else "CRITICAL"}
            if private:
                _start(workers, verbose, options)
            else:
                _join(str(address), options)
        from tokenloom.engines.ray import RayEngine

        if not verbose:
            stack.enter_context(_silenced("ray", "ray.data"))
        yield RayEngine(workers, private, verbose, report)


def _start(workers: int | None, verbose: bool, options: dict[str, Any]) -> None:
    import ray

    node = getattr(sys.modules.get("ray._private.node"), "Node", None)
    with ExitStack() as stack:
        for name in SKIPPED_SERVICES[:2] if verbose else SKIPPED_SERVICES:
            if hasattr(node, name):
                stack.enter_context(mock.patch.object(node, name, lambda *args, **keys: None))
        try:
            # Tokens never pass through the object store, so it can be small.
            ray.init(
                "local",
                num_cpus=workers,
                include_dashboard=False,
                object_store_memory=2**29,
                **options,
            )
        except Exception as error:
            raise TokenloomError(f"Ray did not start: {error}\nTry --engine inline.") from error


def _join(address: str, options: dict[str, Any]) -> None:
    import ray

    try:
        ray.init(address, **options)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise TokenloomError(
            redact(f"Cannot join the Ray cluster at {address}: {cause}.")
        ) from error


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def _silenced(*names: str) -> Iterator[None]:
    loggers = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
