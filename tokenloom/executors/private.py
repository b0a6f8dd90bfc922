"""Keeps a Ray that tokenloom starts for itself private and lean. Never used on a user's cluster.

Ray has no settings for most of this, so parts of it are replaced while the run lasts. Each of those
is private to Ray: one that has gone is passed over, and a test fails to say so.
"""

import importlib
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite the name, this is what keeps Ray on loopback. It is read when Ray is imported.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would upload the working directory and build an environment per worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Otherwise Ray writes one to the home folder. It reads this once in a process.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


def _nothing(*arguments: Any, **keys: Any) -> None:
    return None


class _Absent:
    """Stands in for an actor whose answers nobody waits for."""

    def __getattr__(self, name: str) -> "_Absent":
        if name.startswith("__"):  # Or it could not be pickled.
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any, **keys: Any) -> "_Absent":
        return self


class _FixedCluster:
    """Stands in for Ray Data's autoscaler, whose actor has nothing to scale on one machine."""

    try_trigger_scaling = on_executor_shutdown = _nothing

    def __init__(self, *arguments: Any, **keys: Any) -> None:
        import ray.data

        self._resources = ray.data.ExecutionResources.from_resource_dict(ray.cluster_resources())

    def get_total_resources(self) -> Any:
        return self._resources


WHILE_STARTING = {
    # The dashboard asks the clouds' metadata addresses who they are, even when it is turned off.
    "ray._private.node:Node.start_api_server": _nothing,
    "ray._private.node:Node.start_monitor": _nothing,
    # With this, the node's agent loads none of the dashboard's modules.
    "ray._private.utils:get_dashboard_dependency_error": ImportError,
}
UNLESS_VERBOSE = {"ray._private.node:Node.start_log_monitor": _nothing}
_POOL = "ray.data._internal.execution.operators.actor_pool_map_operator"
# Each of these three actors would take about as long to start as a pool's actor does.
WHILE_RUNNING = {
    f"{_POOL}:get_or_create_actor_location_tracker": _Absent,
    f"{_POOL}:get_actor_locations": lambda actors: {},
    "ray.data._internal.stats:get_or_create_stats_actor": _Absent,
    "ray.data._internal.execution.streaming_executor:create_cluster_autoscaler": _FixedCluster,
}


def find(target: str) -> tuple[Any, str] | None:
    """What holds the attribute that `module:dotted.name` means, and its name, if it exists."""
    module, _, dotted = target.partition(":")
    *path, name = dotted.split(".")
    try:
        owner: Any = importlib.import_module(module)
    except ImportError:
        return None
    for step in path:
        owner = getattr(owner, step, None)
    return (owner, name) if hasattr(owner, name) else None


@contextmanager
def replaced(replacements: Mapping[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            if found := find(target):
                stack.enter_context(mock.patch.object(*found, replacement))
        yield
