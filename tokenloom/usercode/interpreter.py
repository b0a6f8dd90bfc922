"""A child process that this one talks to over a socket, and that ends when this one does.

It is a fresh interpreter. Forking is unsafe once a tokenizer has started its threads, and
`multiprocessing` would run the user's script again in every child.
"""

import fcntl
import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

_MAIN = "import sys; sys.path[:] = sys.argv[2:]; from {} import serve; serve(int(sys.argv[1]))"
_ONE_CORE = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1"}
"""Defaults that keep tokenizers, Arrow, NumPy and PyTorch from starting a thread for each core."""
SECONDS_TO_EXIT = 2


class Interpreter:
    """A process that runs `serve(descriptor)` of `module`, and prints to the descriptor `output`."""

    def __init__(self, module: str, output: int) -> None:
        self.channel, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        main = _MAIN.format(module)
        with theirs, lifeline:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", main, str(theirs.fileno()), *map(str, sys.path)],
                env=_ONE_CORE | os.environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(theirs.fileno(), lifeline.fileno()),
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
        self.process.wait()
        self._lifeline.close()
        return self.process.returncode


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
