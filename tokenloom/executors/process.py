"""The driver's handle on one worker process of the local engine."""

import subprocess
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass

from tokenloom.errors import TokenloomError
from tokenloom.usercode.interpreter import SECONDS_TO_EXIT, Interpreter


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
        self._output = 2 if verbose else subprocess.DEVNULL  # Standard output is for results.
        self._child: Interpreter | None = None
        self._pools: set[int | None] = set()
        self._working_on: Call | None = None
        self._sending = threading.RLock()

    def start(self, fork: bool = False) -> Interpreter:
        self.stop(0)
        try:
            self._child = Interpreter("tokenloom.executors.local_worker", self._output, fork)
        except OSError as error:
            raise TokenloomError(
                f"A worker did not start: {error}. Try fewer --workers, or --engine inline."
            ) from error
        return self._child

    def ask(self, call: Call, item: bytes, is_last_try: bool) -> bytes | None:
        """Have the process work on a pickled item. Returns its answer, or None if it died."""
        if (child := self._child) is None or child.process.poll() is not None:
            child = self.start()
        self._working_on = call
        try:
            with self._sending:
                if call.has_ended:
                    raise CancelledError
                make_worker = None if call.pool in self._pools else call.make_worker
                self._pools.add(call.pool)
                child.channel.send((call.pool, make_worker, item, is_last_try))
            return child.channel.recv_bytes()
        except (EOFError, OSError):
            self.stop(0)
            return None
        finally:
            self._working_on = None

    def end(self, call: Call) -> None:
        """Kill the process if it is still working on `call`, or else free the pool's worker."""
        if (child := self._child) is None:
            return
        if self._working_on is call:
            child.process.kill()
        elif call.pool is not None and call.pool in self._pools:
            with self._sending, suppress(OSError):
                child.channel.send((call.pool, None, None, False))

    def stop(self, seconds: float = SECONDS_TO_EXIT) -> None:
        """Give the process `seconds` to exit, then kill it and whatever it has started."""
        with self._sending:
            child, self._child, self._pools = self._child, None, set()
            if child:
                child.stop(seconds)
