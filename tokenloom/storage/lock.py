"""Lets one run at a time write to a folder. A dead run's lock does not block."""

import fcntl
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from tokenloom.errors import TokenloomError
from tokenloom.storage.location import Location, MissingFileError

LOCK = ".lock"
LEASE_SECONDS = 15.0
"""A lease that is not renewed for this long belongs to a dead run."""

Confirm = Callable[[], None]


def lock(folder: Location, say: Callable[[str], None]) -> AbstractContextManager[Confirm]:
    """Lock `folder` for a block. The yielded function raises if the lock has since been lost."""
    return _flock(folder) if folder.is_local else _Lease(folder, say).held()


class BusyError(TokenloomError):
    """Another run holds the lock."""


def _busy(folder: Location) -> BusyError:
    return BusyError(
        f"{folder}: another run is writing here. Wait for it to end, or choose another output."
    )


@contextmanager
def _flock(folder: Location) -> Iterator[Confirm]:
    """Lock a local folder with `flock`, which the system releases if the process dies."""
    path, existed = (folder / LOCK).url, folder.exists()
    try:
        os.makedirs(folder.url, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        if error.filename == path and isinstance(error, FileNotFoundError):
            raise _busy(folder) from None  # The last holder has just removed the folder.
        raise TokenloomError(f"{folder}: cannot write here: {error.strerror}.") from None

    def confirm() -> None:
        # A holder deletes the file on release, so the file that was locked may no longer exist.
        if not (os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(descriptor))):
            raise _busy(folder)

    with open(descriptor, "rb"):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy(folder) from None
        confirm()
        try:
            yield confirm
        finally:
            with suppress(OSError, TokenloomError):
                confirm()
                os.unlink(path)
                if not existed:
                    os.rmdir(folder.url)  # Only succeeds if the run left nothing.


class _Lease:
    """A lock for a remote folder: a file that names its holder, rewritten every few seconds.

    A waiting run watches for the file to change, so the machines' clocks need not agree.
    """

    def __init__(self, folder: Location, say: Callable[[str], None]) -> None:
        self._folder, self._file, self._say = folder, folder / LOCK, say
        self._holder = uuid.uuid4().hex
        self._released = threading.Event()

    @contextmanager
    def held(self) -> Iterator[Confirm]:
        self._wait_for_expiry()
        self._write()
        # Of two runs that both found the folder free, only the later writer reads itself back.
        time.sleep(LEASE_SECONDS / 30)
        self._confirm()
        renewing = threading.Thread(target=self._renew, daemon=True)
        renewing.start()
        try:
            yield self._confirm
        finally:
            self._released.set()
            renewing.join()
            with suppress(TokenloomError):
                self._confirm()
                self._folder.remove([LOCK])

    def _wait_for_expiry(self) -> None:
        """Wait until any existing lease is released or expires. Raises if it is renewed."""
        if (seen := self._read()) is None:
            return
        self._say(
            f"{self._folder} is locked. Waiting up to {LEASE_SECONDS:.0f} s for a sign of life."
        )
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 15)
            if (now := self._read()) is None:
                return
            if now != seen:
                raise _busy(self._folder)

    def _renew(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 5):
            # A failed renewal is tried again; if it costs the lease, `_confirm` says so.
            with suppress(TokenloomError):
                self._confirm()
                self._write()

    def _confirm(self) -> None:
        if self._holder.encode() not in (self._read() or b""):
            raise _busy(self._folder)

    def _read(self) -> bytes | None:
        try:
            return self._file.read()
        except MissingFileError:
            return None

    def _write(self) -> None:
        self._file.write(json.dumps({"holder": self._holder, "renewed": time.time()}).encode())
