"""Nothing that a user's code prints reaches standard output."""

import json
import os
import sys
import threading
from pathlib import Path

import pytest
from support import cli, write_job

from tokenloom.usercode.stdout import diverted_stdout

NOISY = """
import atexit, ctypes, os, sys, tokenloom

def noise(when):
    print(f"noise from Python at {when}")
    print("noise", file=sys.__stdout__)
    os.write(1, b"noise\\n")
    ctypes.CDLL(None).puts(f"noise from C at {when}".encode())

noise("import")
atexit.register(noise, "exit")

class Step(tokenloom.Filter):
    def setup(self):
        noise("setup")

    def __call__(self, text):
        noise("call")

class Source(tokenloom.Source):
    def units(self):
        noise("units")
        return ["only"]

    def read(self, unit):
        noise("read")
        yield {"text": "a"}
"""


@pytest.mark.parametrize("command", [("run", "-o", "out"), ("estimate", "--json")])
def test_a_command_prints_only_its_result(command):
    Path("noisy.py").write_text(NOISY)
    source = {"name": "a", "use": "noisy.py:Source", "steps": ["noisy.py:Step"]}
    done = cli(*command, write_job({"tokenizer": "bytes", "sources": [source]}))
    assert "noise" not in done.stdout
    assert "digest" in (json.loads(done.stdout) if "--json" in command else done.stdout)
    for when in ("import", "units", "read", "setup", "call", "exit"):
        assert f"noise from Python at {when}" in done.stderr
        assert f"noise from C at {when}" in done.stderr


def test_runs_may_overlap_and_the_callers_other_threads_keep_their_output(capfd):
    original, (entered, may_leave) = sys.stdout, (threading.Event(), threading.Event())

    def other_run():
        with diverted_stdout():
            entered.set()
            may_leave.wait()

    (thread := threading.Thread(target=other_run)).start()
    entered.wait()
    print("before")
    with diverted_stdout():
        may_leave.set()
        thread.join()
        print("inside")
        os.write(1, b"raw\n")
    os.write(1, b"after\n")
    assert sys.stdout is original
    assert tuple(capfd.readouterr()) == ("before\nafter\n", "inside\nraw\n")
