"""The driver's handle on one worker process of the local engine.

A worker is a fresh interpreter. Forking is unsafe once a tokenizer has started its threads, and
`multiprocessing` would run the user's script again in every worker.
"""

import fcntl
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Pipe

from tokenloom.errors import TokenloomError

_MAIN = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from tokenloom.executors.local_worker import serve; serve(int(sys.argv[1]))"
)
_ONE_CORE = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1"}
"""Defaults that keep tokenizers, Arrow, NumPy and PyTorch from starting a thread for each core."""
_SECONDS_TO_EXIT = 2


@dataclass
class Call:
    """One call of `Executor.pool` or `Executor.run`, shared by the processes that work on it."""

    pool: int | None = None
    """A number that no other pool has, or None for `run`."""
    make_worker: bytes | None = None
    has_ended: bool = False


class WorkerProcess:
    """A process that starts when it is first asked for something, and again after it has died."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._process: subprocess.Popen[bytes] | None = None
        self._pools: set[int | None] = set()
        self._working_on: Call | None = None
        self._sending = threading.RLock()

    def ask(self, call: Call, item: bytes) -> bytes | None:
        """Have the process work on a pickled item. Returns its answer, or None if it died."""
        if self._process is None or self._process.poll() is not None:
            try:
                self._start()
            except OSError as error:
                raise TokenloomError(
                    f"A worker did not start: {error}. Try fewer --workers, or --engine inline."
                ) from error
        self._working_on = call
        try:
            with self._sending:
                if call.has_ended:
                    raise CancelledError
                is_known = call.pool in self._pools
                self._pools.add(call.pool)
                self._channel.send((call.pool, None if is_known else call.make_worker, item))
            return self._channel.recv_bytes()
        except (EOFError, OSError):
            self.stop(0)
            return None
        finally:
            self._working_on = None

    def end(self, call: Call) -> None:
        """Kill the process if it is still working on `call`, or else free the pool's worker."""
        if self._working_on is call and (process := self._process):
            process.kill()
        elif call.pool is not None and call.pool in self._pools:
            with self._sending, suppress(OSError):
                self._channel.send((call.pool, None, None))

    def stop(self, seconds: float = _SECONDS_TO_EXIT) -> None:
        """Give the process `seconds` to exit, then kill it and whatever it has started."""
        with self._sending:
            process, self._process, self._pools = self._process, None, set()
            if process:
                self._channel.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(seconds)
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.wait()
                self._lifeline.close()

    def _start(self) -> None:
        self.stop(0)
        self._channel, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        output = 2 if self._verbose else subprocess.DEVNULL  # Standard output is for results.
        with theirs, lifeline:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _MAIN, str(theirs.fileno()), *map(str, sys.path)],
                env=_ONE_CORE | os.environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(theirs.fileno(), lifeline.fileno()),
                process_group=0,  # Ctrl-C then reaches only the driver, which stops the workers.
            )
            _kill_on_close(lifeline.fileno(), self._process.pid)


def _kill_on_close(pipe: int, group: int) -> None:
    """Have Linux kill a process group as soon as the writing end of `pipe` is closed.

    Only the driver holds that end, so this works when the driver gets SIGKILL, and when a worker
    is stuck in native code. On other systems a worker outlives its driver until its task ends.
    """
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
