"""Runs a step's code in a process of its own, which may be killed, or crash, without the worker.

Nothing else can end a call that is stuck in compiled code, or that catches every exception.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from tokenloom.errors import StepError
from tokenloom.steps.blame import what_it_did
from tokenloom.steps.results import WrongResultError
from tokenloom.usercode.interpreter import Interpreter, connect

Work = Callable[..., Iterator[Any]]
CRASHES = 2
"""How often a step must crash in one place to be blamed, since a process may be killed by chance."""
_RESULT, _END, _ERROR, _PAUSE, _RESUME = range(5)
"""The kinds of message from the child. The last two stop and start the clock."""
_TICK = 0.25
"""The most seconds that one wait can count for, so that time spent suspended does not."""


class TimedOutError(WrongResultError):
    """The next result took longer than the timeout."""


class CrashedError(WrongResultError):
    """The process died before it gave the next result."""


class Isolated:
    """Stands in for `make()`, a function that yields results, and calls it in a child process.

    The child starts, and calls `make`, on the first call and on the next after each failure. Each
    result may take `timeout` seconds. The clock stands still during `make`, until the function has
    returned its iterator, and while the child imports a module or numba compiles.
    """

    def __init__(self, name: str, make: Callable[[], Work], timeout: float | None) -> None:
        self._name = name
        self._make = make
        self._timeout = timeout
        self._child: Interpreter | None = None

    def __call__(self, *arguments: Any) -> Iterator[Any]:
        crashes = 0
        while not self._child:
            try:
                self._start()
            except CrashedError as error:
                crashes += 1
                if crashes == CRASHES:
                    raise StepError(f"As it was set up, the step {self._name} {error}.") from None
        yield from self._ask(arguments)

    def _start(self) -> None:
        self._child = Interpreter(__name__, output=2)
        self._finalizer = weakref.finalize(self, self._child.stop)
        list(self._ask(self._make))

    def _ask(self, request: Any) -> Iterator[Any]:
        assert self._child
        channel = self._child.channel
        is_running = False
        spent = 0.0
        try:
            channel.send_bytes(_dumps(request, "takes"))
            while True:
                if is_running and self._timeout:
                    before = time.monotonic()
                    is_ready = channel.poll(min(self._timeout - spent, _TICK))
                    spent += min(time.monotonic() - before, _TICK)
                    if not is_ready and spent >= self._timeout:
                        raise TimedOutError(f"timed out after {self._timeout:g} s")
                    if not is_ready:
                        continue
                kind, value = channel.recv()
                if kind == _END:
                    return
                if kind == _ERROR:
                    raise value
                if kind == _RESULT:
                    yield value
                    spent = 0
                else:
                    is_running = kind == _RESUME
        except (EOFError, OSError):
            status = self._stop(1)
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise CrashedError(
                f"killed its worker ({how}). It crashes there, or needs too much memory: fix the "
                "step, or filter out such records before it"
            ) from None
        except BaseException:
            self._stop(0)
            raise

    def _stop(self, seconds: float) -> int:
        assert self._child
        child = self._child
        self._child = None
        self._finalizer.detach()
        return child.stop(seconds)


def _dumps(value: Any, verb: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise WrongResultError(
            f"runs in a process of its own, because of its timeout or of a crash, but it {verb} "
            f"something that cannot be pickled: {error.__context__ or error}"
        ) from error


def serve(descriptor: int) -> None:
    """The child's main loop. The first request is `make`, and each later one a call's arguments."""
    channel = connect(descriptor)
    clock = _Clock(channel)
    work = None
    with suppress(EOFError, ConnectionError):
        while True:
            request = channel.recv_bytes()
            try:
                if work is None:
                    work = pickle.loads(request)()
                else:
                    results = work(*pickle.loads(request))
                    with clock.running():
                        for result in results:
                            channel.send_bytes(_dumps((_RESULT, result), "returned"))
                channel.send((_END, None))
            except (Exception, SystemExit) as error:
                sent = error if type(error) is StepError else WrongResultError(what_it_did(error))
                sent.add_note(f"In the step's process:\n{traceback.format_exc()}")
                channel.send((_ERROR, sent))
    gc.freeze()  # Or Python searches every library for garbage before it exits.


class _Clock:
    """In the child: tells the parent which time counts.

    Loading on first use must not count, or the step would time out again in each new process.
    """

    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self._owner = os.getpid(), threading.get_ident()
        self._pauses = 1
        self._watches_numba = False
        # Every way to import a module that is not yet loaded ends in this function.
        machinery: Any = sys.modules["_frozen_importlib"]
        self._import = machinery._find_and_load
        machinery._find_and_load = self._paused_import

    @contextmanager
    def running(self) -> Iterator[None]:
        self._watch_numba()
        self._pause(-1)
        try:
            yield
        finally:
            self._pause(1)

    def _pause(self, change: int) -> None:
        if (os.getpid(), threading.get_ident()) == self._owner:
            was_paused = bool(self._pauses)
            self._pauses += change
            if bool(self._pauses) != was_paused:
                self._channel.send((_RESUME if was_paused else _PAUSE, None))

    def _paused_import(self, name: str, *arguments: Any) -> Any:
        if self._pauses:
            return self._import(name, *arguments)
        self._pause(1)
        try:
            return self._import(name, *arguments)
        finally:
            self._watch_numba()
            self._pause(-1)

    def _watch_numba(self) -> None:
        """numba holds one lock while it compiles a function, or loads it from its cache."""
        events: Any = sys.modules.get("numba.core.event")
        if not self._watches_numba and {"register", "Listener"} <= {*dir(events)}:
            methods = {"on_start": lambda *_: self._pause(1), "on_end": lambda *_: self._pause(-1)}
            events.register("numba:compiler_lock", type("Pause", (events.Listener,), methods)())
            self._watches_numba = True
