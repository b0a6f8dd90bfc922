"""Runs the command line in processes that are forked from one with the slow imports done.

A command still has a process, an environment, streams and an exit status of its own, but starts
in a tenth of the time. Libraries that read the environment as they are imported (Ray,
huggingface_hub, datasets) are left for the command to import.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress

IMPORTS = (
    "tokenloom.cli.main",
    "tokenloom.runner.run",
    "tokenloom.config.syntax",
    "tokenloom.plan.chats",
    "tokenloom.tokenizers.on_gigatoken",
    "pandas",
    "pyarrow.dataset",
    "pyarrow.parquet",
)
_ENVIRONMENT, _FOLDER = dict(os.environ), os.getcwd()
"""The server's, taken before any test has changed them."""


def run(arguments, env=None):
    """What `subprocess.run` returns for `python -m tokenloom ARGUMENTS`, with its output as text."""
    request = json.dumps([arguments, os.getcwd(), dict(os.environ if env is None else env)])
    ours, theirs = os.pipe()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        socket.send_fds(_server(), [request.encode()], [out.fileno(), err.fileno(), theirs])
        os.close(theirs)
        with open(ours) as replies:
            pid = int(replies.readline())
            try:
                status = int(replies.readline())
            except BaseException:  # The test timed out, or was interrupted.
                os.kill(pid, signal.SIGKILL)
                raise
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(arguments, status, out.read(), err.read())


@functools.cache
def _server():
    """A socket to the server, which ends when the socket is closed."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", __file__]
        server = subprocess.Popen(command, stdin=theirs, env=_ENVIRONMENT, cwd=_FOLDER)
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


def _serve():
    """Forks for each request. It returns only in a command's process, which is then set up."""
    requests = socket.socket(fileno=os.dup(0))
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, 2**20, 3)
        if not request:
            with suppress(ChildProcessError):
                while True:
                    os.wait()
            os._exit(0)
        # Forking twice leaves the server free while the first child waits for the second.
        if not os.fork():
            break
        for descriptor in descriptors:
            os.close(descriptor)
    requests.close()
    out, err, replies = descriptors
    if pid := os.fork():
        os.write(replies, b"%d\n" % pid)
        os.write(replies, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(replies)
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), out, err]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.argv[1:], folder, environment = json.loads(request)
    os.chdir(folder)
    sys.path.insert(0, folder)
    os.environ.clear()
    os.environ.update(environment)


if __name__ == "__main__":
    for name in IMPORTS:
        importlib.import_module(name)
    # numba would do this before it loads a command's first kernel.
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
    gc.freeze()
    _serve()
    runpy.run_module("tokenloom", run_name="__main__", alter_sys=True)
