"""Locks on mounts and stores that lack what the usual ones need."""

import errno
import fcntl
import os
from pathlib import Path

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support import build, stored, write_jsonl

from tokenloom import TokenloomError
from tokenloom.storage import lock
from tokenloom.storage.location import Location


def refuse_flock(monkeypatch, code):
    def flock(descriptor, operation):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP])
def test_a_run_on_a_mount_without_locks_leaves_what_any_run_does(code, monkeypatch):
    write_jsonl("in.jsonl", ["a"])
    build("in.jsonl", "usual")
    refuse_flock(monkeypatch, code)
    for texts in (["b"], ["a"]):
        assert stored(build(write_jsonl("in.jsonl", texts))) == texts
    for suffix in ("", ".work"):
        assert sorted(os.listdir(f"out{suffix}")) == sorted(os.listdir(f"usual{suffix}"))


def test_without_locks_a_live_run_shuts_out_a_second_and_a_dead_one_does_not(monkeypatch):
    refuse_flock(monkeypatch, errno.ENOSYS)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1)
    folder = Location.of("out")
    with lock.lock(folder, print) as confirm:
        with pytest.raises(lock.BusyError), lock.lock(folder, print):
            pass
        confirm()
    assert not Path("out").exists()
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
    (folder / lock.LOCK).write(b'{"holder": "dead"}')
    with lock.lock(folder, print) as confirm:
        confirm()


def test_a_store_without_conditional_writes_is_refused_with_a_way_out(monkeypatch):
    def pipe_file(self, path, value, mode="overwrite"):
        raise OSError(errno.ENOSYS, "A header you provided is not implemented")

    monkeypatch.setattr(MemoryFileSystem, "pipe_file", pipe_file)
    with pytest.raises(TokenloomError, match=r"(?s)not implemented.*write to a local folder"):
        build(write_jsonl("in.jsonl", ["a"]), "memory://unconditional/out")
    assert not Location.of("memory://unconditional").files()
