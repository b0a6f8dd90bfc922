"""Neither a run that has lost its lease nor a power cut spoils a committed dataset."""

import errno
import os
import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import s3fs
from support import build, stored, write_jsonl
from support.s3_server import serving

from tokenloom.storage import lock
from tokenloom.storage.location import Location
from tokenloom.storage.lock import BusyError
from tokenloom.storage.staging import staging_in


@pytest.fixture(scope="module")
def servers():
    """Two doors to the same buckets, so that one run can be stalled while another goes on."""
    with serving() as one, serving() as other:
        yield one, other


class Stall:
    """Holds a matching request, and all that follow it, as if their sender were suspended."""

    def __init__(self, servers, request):
        self.slow, self.quick = servers
        self.begun, self.over = threading.Event(), threading.Event()
        self.fs = s3fs.S3FileSystem(**self.quick.options, use_listings_cache=False)
        self.fs.mkdir(bucket := f"s3://{uuid.uuid4().hex}")
        self.out, self.request, self.skip = f"{bucket}/out", request, 0
        self.slow.fault = self.hold

    def hold(self, method, path):
        if re.fullmatch(self.request, f"{method} {path.partition('/out/')[2]}"):
            if not self.skip:
                self.begun.set()
            self.skip -= 1
        if self.begun.is_set():
            self.over.wait()

    def contents(self):
        names = [name for name in self.fs.find(self.out) if "/." not in name]
        return {name.partition("/out/")[2]: self.fs.cat_file(name) for name in names}

    def check(self, stale, successor):
        """What `successor` leaves while `stale` is held is still there when that has ended."""
        with ThreadPoolExecutor() as threads:
            running = threads.submit(stale, self.slow.options)
            try:
                assert self.begun.wait(60)
                successor(self.quick.options)
                committed = self.contents()
            finally:
                self.over.set()
            assert isinstance(running.exception(), BusyError)
        assert self.contents() == committed
        return committed


@pytest.fixture
def without_waiting_for_the_disk():
    """Unlike other tests, these do flush."""


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "request_held",
    [
        r"PUT \.staging/\w+/train/00000\.tokens\.npy",
        r"PUT valid/00000\.tokens\.npy",  # A file that the successor does not have.
        r"DELETE train/00001\.tokens\.npy",  # The successor writes the same bytes again.
    ],
)
def test_a_run_that_wakes_after_losing_its_lease_changes_nothing(servers, request_held):
    stall = Stall(servers, request_held)
    write_jsonl("in.jsonl", [f"text {n}" for n in range(20)])

    def first_job(options):
        build("in.jsonl", stall.out, storage_options=options, shard_tokens=100)

    def other_job(options):
        build("in.jsonl", stall.out, storage_options=options, splits={"valid": 0.5})

    first_job(stall.quick.options)
    committed = stall.check(other_job, first_job)
    files = build("in.jsonl", shard_tokens=100).manifest["files"]
    assert committed.keys() == {*files, "manifest.json", "SHA256SUMS", "run.json"}
    assert all(committed[name] == Path("out", name).read_bytes() for name in files)
    assert not stall.fs.find(f"{stall.out}/.staging")


def writer(stall, content):
    def write(options):
        with staging_in(Location.of(stall.out, options), print) as staging:
            staging.write({"file": content})

    return write


@pytest.mark.slow
def test_the_last_request_of_a_copy_in_parts_is_shut_out_too(servers, monkeypatch):
    monkeypatch.setattr(s3fs.core, "MANAGED_COPY_THRESHOLD", 4)
    stall = Stall(servers, "POST file")
    stall.skip = 1  # The request that begins the copy.
    assert stall.check(writer(stall, b"stale"), writer(stall, b"new")) == {"file": b"new"}


def test_of_two_runs_that_both_found_the_folder_free_the_later_is_refused(servers):
    stall = Stall(servers, r"PUT \.lock")
    with ThreadPoolExecutor() as threads:
        late = threads.submit(writer(stall, b"late"), stall.slow.options)
        assert stall.begun.wait(60)
        with lock.lock(Location.of(stall.out, stall.quick.options), print) as confirm:
            stall.over.set()
            assert isinstance(late.exception(), BusyError)
            confirm()
    assert not stall.fs.find(stall.out)


def test_every_file_and_folder_is_on_the_disk_before_the_manifest_appears(corpus, monkeypatch):
    events, replace = [], os.replace

    def replacing(source, target):
        replace(source, target)
        events.append(("in", os.stat(os.path.dirname(target)).st_ino, os.path.relpath(target)))

    monkeypatch.setattr(os, "fsync", lambda file: events.append(os.fstat(file).st_ino))
    monkeypatch.setattr(os, "replace", replacing)
    data = build("in", shard_tokens=20_000, export="bin", run={"keep_parts": True})
    out = Path("out").stat().st_ino
    commit = events.index(("in", out, "out/manifest.json"))
    for name in [*data.manifest["files"], "SHA256SUMS", "run.json", "manifest.json"]:
        file = Path("out", name)
        moved = events.index(("in", file.parent.stat().st_ino, str(file)))
        assert file.stat().st_ino in events[:moved]
        folders = {folder.stat().st_ino for folder in file.parents}
        assert folders <= set(events[moved : commit if moved < commit else None])
    assert next(Path("out.work/parts").glob("*.part")).stat().st_ino not in events


def test_a_stream_that_is_linked_to_another_disk_is_copied_there(corpus, monkeypatch):
    def replacing(source, target, replace=os.replace):
        if ".staging" in str(source) and "/out/train/" in str(target):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replacing)
    assert sorted(stored(build("in"))) == sorted(corpus)
    assert not Path("out/.staging").exists()
