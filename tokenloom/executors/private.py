"""Keeps a Ray that tokenloom starts for itself off the network. Never used on a user's cluster.

Left alone, Ray listens on every interface, reports usage, and asks the cloud providers' metadata
addresses where it runs. Settings prevent most of that, and patches of Ray's internals the rest.
"""

import pkgutil
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tokenloom.progress import Reporter

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite the name, this is what keeps Ray on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would upload the working directory and build an environment per worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Otherwise Ray writes one to the home folder. It reads this once in a process.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}

PATCHES = {
    # The dashboard's process looks up the metadata addresses, even with the dashboard turned off.
    "ray._private.node.Node.start_api_server": lambda *arguments, **keys: None,
    # With this, each node's agent runs without its HTTP server and metrics, and starts seconds sooner.
    "ray._private.utils.get_dashboard_dependency_error": lambda: ImportError("Not wanted."),
    # Ray reads the loopback setting when it is imported, which the caller may have done already.
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,
}


@contextmanager
def patched() -> Iterator[None]:
    """Apply `PATCHES` until the block ends. Warns of any that this version of Ray has no place for.

    The warning comes before Ray starts, and is shown even in a quiet run.
    """
    import ray

    with ExitStack() as undo:
        for target, replacement in PATCHES.items():
            path, _, name = target.rpartition(".")
            try:
                owner = pkgutil.resolve_name(path)
                undo.callback(setattr, owner, name, getattr(owner, name))
            except (ImportError, AttributeError):
                Reporter().warn(
                    f"Ray {ray.__version__} has no {target}, so it may reach beyond this machine, "
                    "for example to the clouds' metadata addresses. To prevent that, use "
                    "--engine local, or a version of Ray that tokenloom's requirements allow."
                )
            else:
                setattr(owner, name, replacement)
        yield
