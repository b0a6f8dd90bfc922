"""A child process that this one talks to over a socket, and that ends when this one does.

It is a fresh interpreter, or a fork where `forks.is_safe`. `multiprocessing` would run the user's
script again in every child.
"""

import fcntl
import importlib
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe

from tokenloom.usercode.forks import Fork

COLLECT_AFTER = 20_000
"""New objects between searches for garbage. At Python's default, those take a fifth of an import."""
_MAIN = f"""
import gc, sys
gc.set_threshold({COLLECT_AFTER})
sys.path[:] = sys.argv[2:]
from {{}} import serve
serve(int(sys.argv[1]))
"""
_ONE_CORE = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1"}
"""Defaults that keep tokenizers, Arrow, NumPy and PyTorch from starting a thread for each core."""
SECONDS_TO_EXIT = 2


class Interpreter:
    """A process that runs `serve(descriptor)` of `module`, and prints to the descriptor `output`."""

    process: "subprocess.Popen[bytes] | Fork"

    def __init__(self, module: str, output: int, fork: bool = False) -> None:
        self.channel, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        with theirs, lifeline:
            descriptors = theirs.fileno(), lifeline.fileno()
            if fork:
                self.process = Fork(partial(_serve, module, descriptors[0]), descriptors, output)
            else:
                command = [sys.executable, "-u", "-c", _MAIN.format(module), str(descriptors[0])]
                self.process = subprocess.Popen(
                    [*command, *map(str, sys.path)],
                    env=_ONE_CORE | os.environ,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=descriptors,
                    process_group=0,  # Ctrl-C then reaches only the driver, which stops its children.
                )
            _kill_on_close(lifeline.fileno(), self.process.pid)

    def stop(self, seconds: float = SECONDS_TO_EXIT) -> int:
        """Give it `seconds` to exit, kill it and whatever it has started, and return its status."""
        self.channel.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        status = self.process.wait()
        self._lifeline.close()
        return status


def _serve(module: str, descriptor: int) -> None:
    """What `_MAIN` does, in a fork. The threads of its libraries' pools were left in the parent."""
    import pyarrow as pa

    os.environ.update(_ONE_CORE)
    pa.set_cpu_count(1)
    importlib.import_module(module).serve(descriptor)


def connect(descriptor: int) -> Connection:
    """In the child: the other end of `Interpreter.channel`."""
    channel = Connection(descriptor)
    # The parent learns of this process's death when the socket closes, so no child may hold it.
    os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=channel.close)
    return channel


def _kill_on_close(pipe: int, group: int) -> None:
    """Have Linux kill a process group as soon as the writing end of `pipe` is closed.

    Only the parent holds that end, so this works when the parent gets SIGKILL, and when the child
    is stuck in native code. On other systems a child outlives its parent until its task ends.
    """
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
