"""The settings and patches of a *private* Ray, which tokenloom starts for itself.

Left alone, Ray listens on every interface, reports usage, and asks the cloud providers' metadata
addresses where it runs. It also starts seven Python processes that one machine has no use for, which
together cost more than a small job. Nothing here is used on a user's cluster.
"""

import pkgutil
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psutil

from tokenloom.executors import ray_agent
from tokenloom.progress import Reporter

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite the name, this is what keeps Ray on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would upload the working directory and build an environment per worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # At Ray's default of 15, its workers get almost no time on a machine that is busy.
    "RAY_worker_niceness": "0",
    # Otherwise Ray writes one to the home folder. It reads this once in a process.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


def _nothing(*arguments: Any, **keys: Any) -> None:
    pass


def _agent_command(component: str, session_dir: str, unbuffered: bool = True) -> list[str]:
    return [sys.executable, "-I", "-S", ray_agent.__file__]


def _kill_all_processes(node: Any, **how: bool) -> None:
    """End a node's processes and all that they have started, without Ray's seconds of grace."""
    started = [info.process for infos in node.all_processes.values() for info in infos]
    doomed = []
    for child in started:
        if child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(child.pid)
                process.suspend()  # So that the raylet starts no worker after they are listed.
                doomed += [*process.children(recursive=True), process]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for child in started:
        child.wait()
    node.all_processes.clear()


class _NoActor:
    """Stands in for the handle of an actor whose answers nobody reads."""

    def __getattr__(self, method: str) -> "_NoActor":
        if method.startswith("_"):
            raise AttributeError(method)
        return self

    remote = _nothing


class _OneMachine:
    """Ray Data's cluster autoscaler for a cluster that cannot grow. Ray's own starts an actor."""

    def __init__(self, *arguments: Any, **keys: Any) -> None:
        import ray.data

        self._resources = ray.data.ExecutionResources.from_resource_dict(ray.cluster_resources())

    def get_total_resources(self) -> Any:
        return self._resources

    try_trigger_scaling = _nothing
    on_executor_shutdown = _nothing


PATCHES: dict[str, Any] = {
    # The dashboard's process looks up the metadata addresses, even with the dashboard turned off.
    "ray._private.node.Node.start_api_server": _nothing,
    "ray._private.services._build_python_executable_command_memory_profileable": _agent_command,
    # Saves importing the dashboard's libraries to find out.
    "ray._private.utils.get_dashboard_dependency_error": lambda: ImportError("Not wanted."),
    # Ray reads the loopback setting when it is imported, which the caller may have done already.
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,
    "ray._private.node.Node.start_monitor": _nothing,  # The autoscaler.
    "ray._private.node.Node.kill_all_processes": _kill_all_processes,
}

QUIET_PATCHES = {"ray._private.node.Node.start_log_monitor": _nothing}
"""For a run that does not show what its workers print."""

_DATA = "ray.data._internal"
_POOL = f"{_DATA}.execution.operators.actor_pool_map_operator"
DATA_PATCHES = {
    f"{_DATA}.stats.get_or_create_stats_actor": _NoActor,
    f"{_DATA}.stats._StatsManager.gen_dataset_id_from_stats_actor": lambda: secrets.token_hex(8),
    f"{_DATA}.execution.streaming_executor.create_cluster_autoscaler": _OneMachine,
    f"{_POOL}.get_or_create_actor_location_tracker": _NoActor,
    f"{_POOL}.get_actor_locations": lambda actors: {},
}
"""These leave out Ray Data's three helper actors. They import Ray Data, so they are applied last."""


@contextmanager
def patched(patches: Mapping[str, Any]) -> Iterator[None]:
    """Apply patches until the block ends. Warns of any that this version of Ray has no place for.

    The warning is shown even in a quiet run.
    """
    import ray

    with ExitStack() as undo:
        for target, replacement in patches.items():
            path, _, name = target.rpartition(".")
            try:
                owner = pkgutil.resolve_name(path)
                undo.callback(setattr, owner, name, vars(owner)[name])
            except (ImportError, AttributeError, KeyError):
                Reporter().warn(
                    f"Ray {ray.__version__} has no {target}, so it may reach beyond this machine, "
                    "for example to the clouds' metadata addresses. To prevent that, use "
                    "--engine local, or a version of Ray that tokenloom's requirements allow."
                )
            else:
                setattr(owner, name, replacement)
        yield
