"""The main loop of a worker process of the local engine. `process.py` is the driver's side."""

import gc
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from tokenloom.errors import TokenloomError
from tokenloom.executors.failures import call

Workers = dict[int, Callable[[Any], Any]]
"""The worker object of each pool that this process is serving, by the pool's number."""


def serve(descriptor: int) -> None:
    """Answer the driver's requests on a socket, until the driver closes it.

    A request is `(pool, make_worker, item)`, the last two pickled. With no `pool`, the item is a
    task to call. With no `item`, the pool has ended, and no answer is sent.
    """
    channel = Connection(descriptor)
    # The driver learns of this process's death when the socket closes, so no child may hold it.
    os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=channel.close)
    workers: Workers = {}
    with suppress(EOFError, ConnectionError):
        while True:
            pool, make_worker, item = channel.recv()
            if item is None:
                workers.pop(pool, None)
                gc.collect()
                continue
            try:
                answer = cloudpickle.dumps(call(partial(_work, workers, pool, make_worker, item)))
            except Exception as error:
                answer = cloudpickle.dumps(call(partial(_unexpected, error)))
            channel.send_bytes(answer)
    gc.freeze()  # Or Python searches every library for garbage before it exits.


def _work(workers: Workers, pool: int | None, make_worker: bytes, item: bytes) -> Any:
    if pool is None:
        return pickle.loads(item)()
    if pool not in workers:
        workers[pool] = pickle.loads(make_worker)()
    return workers[pool](pickle.loads(item))


def _unexpected(error: Exception) -> None:
    cause = f"{type(error).__name__}: {error}"
    raise TokenloomError(f"A task failed: {cause}\nRun with --verbose to see more.") from error
