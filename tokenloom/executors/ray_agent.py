"""Stands in for the two agents of a private Ray's node, which take seconds to start.

The raylet runs this file with an agent's script and arguments. It waits for the agent's ports to be
written, ends if the agent does, and closes the agent's standard input when it ends itself.
"""

import os
import select
import socket
import sys

_UNUSED = -1
_DASHBOARD_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")


def main(command: list[str]) -> None:
    options = dict(argument.partition("=")[::2] for argument in command)

    def announce(name: str, port: int) -> None:
        path = f"{options['--session-dir']}/{name}_{options['--node-id']}"
        with open(f"{path}.new", "w") as file:
            file.write(str(port))
        os.rename(f"{path}.new", path)

    if "--runtime-env-agent-port" not in options:  # The dashboard's agent has nothing to do.
        for name in _DASHBOARD_PORTS:
            announce(name, _UNUSED)
        sys.stdin.read()
        return
    with socket.create_server((options["--node-ip-address"], 0)) as server:
        port = server.getsockname()[1]
        announce("runtime_env_agent_port", port)
        ready, _, _ = select.select([server, sys.stdin], [], [])
    if server in ready:
        # A user's code asks for a runtime environment. The raylet retries until the real agent is up.
        os.execv(sys.executable, [sys.executable, *command, f"--runtime-env-agent-port={port}"])


if __name__ == "__main__":
    main(sys.argv[1:])
