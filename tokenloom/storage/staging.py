"""Changes a locked folder so that neither a power cut nor a run that has lost the lock can spoil it.

Every file is first written to the run's own staging folder. The run then checks its lock, and moves
the file into place. Whoever takes the lock next deletes all staging folders before it looks at
anything else. So a run that stalls before the check fails it, and one that stalls after it has
nothing left to move.

Two gaps remain. Only S3 deletes on a condition, so on another store a run that stalls after its check
can still delete a newer dataset's file. And a move can find its source again after two stalls: the
driver's amid its moves, and that of a worker whose task was given to another, which stages the file
again. A stalled run may also leave hidden files, or make a run that is in progress fail.
"""

import errno
import operator
import os
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tokenloom.errors import TokenloomError
from tokenloom.storage.location import Location
from tokenloom.storage.lock import BusyError, Confirm, lock

STAGING = ".staging"
_S3 = ("s3://", "s3a://")
_AZURE = ("abfs://", "abfss://", "az://")
_THREADS = 16
_COPIES_PER_TASK = 64

Run = Callable[[list[Callable[[], None]]], Iterable[Any]]
"""Runs tasks, perhaps on other machines, as its result is iterated."""
RUN_HERE: Run = partial(map, operator.call)
POLL_SECONDS = 0.5


class Staging:
    """One run's way to change the folder `target`. New files are written below `folder`."""

    def __init__(self, target: Location, confirm: Confirm = lambda: None) -> None:
        self.target = target
        self.confirm = confirm
        self.folder = target / STAGING / uuid.uuid4().hex

    def flush(self, names: Collection[str]) -> None:
        """Wait until these staged files are on the disk. Call it before `move`."""
        if self.target.is_local:
            _in_threads(_flush, [self.folder / name for name in names])

    def move(self, names: list[str], run: Run = RUN_HERE) -> None:
        """Move staged files into the target. On a URL that is a copy within the store, by `run`."""
        self.confirm()
        if self.target.is_local:
            for name in names:
                _rename(self.folder / name, self.target / name)
            self._flush_folders(names)
            return
        batches = (names[n : n + _COPIES_PER_TASK] for n in range(0, len(names), _COPIES_PER_TASK))
        copy = partial(_copy, self.folder, self.target)
        list(run([partial(_in_threads, copy, batch) for batch in batches]))

    def write(self, *groups: Mapping[str, bytes]) -> None:
        """Write small files to the target. Each group is in place, durably, before the next."""
        files = {name: data for group in groups for name, data in group.items()}
        for name, data in files.items():
            (self.folder / name).write(data)
        self.flush(files)
        for group in groups:
            self.move(list(group))

    def remove(self, names: list[str]) -> None:
        """Delete these files of the target."""
        if not names:
            return
        if self.target.url.startswith(_S3):
            tombstone = self.folder / ".tombstone"
            tombstone.write(self.folder.url[-32:].encode())
            self.confirm()
            _in_threads(partial(_delete_through, tombstone), [self.target / n for n in names])
            return
        self.confirm()
        self.target.remove(names)
        if self.target.is_local:
            self._flush_folders(names)

    def _flush_folders(self, names: list[str]) -> None:
        folders = {".", "..", *(str(folder) for name in names for folder in Path(name).parents)}
        _in_threads(_flush, [self.target / n for n in folders if (self.target / n).exists()])


@contextmanager
def staging_in(target: Location, say: Callable[[str], None]) -> Iterator[Staging]:
    """Lock `target` for a block, and shut out the runs that held it before."""
    with lock(target, say) as confirm:
        left = clear(target / STAGING, confirm)
        if target.url.startswith(_S3):
            _abort_copies(target, {name.partition("/")[2]: n for name, n in left.items()})
        staging = Staging(target, confirm)
        try:
            yield staging
        except TokenloomError:
            try:  # If the lock is lost, that is the cause, and not the staged file that is missing.
                confirm()
            except BusyError:
                raise
            except TokenloomError:
                pass
            raise
        finally:
            with suppress(TokenloomError, OSError):
                staging.folder.remove_tree()
                if target.is_local:
                    os.rmdir((target / STAGING).url)


def clear(folder: Location, confirm: Confirm) -> dict[str, int]:
    """Delete a working folder of the lock's holder, and return the sizes of the files that it had."""
    files = folder.files()
    confirm()  # After the listing, which therefore has nothing of a later holder's.
    if folder.is_local:
        folder.remove_tree()
    else:
        folder.remove(files)
    return files


def _in_threads(action: Callable[[Any], None], items: list[Any]) -> None:
    """Runs flushes or requests at once, so that they share a journal commit or a round trip."""
    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(action, items))


def _flush(location: Location) -> None:
    with location._translating_errors(OSError):
        try:
            descriptor = os.open(location.url, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            # Some mounts cannot flush, and the output's parent need not be readable.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
                raise


def _rename(source: Location, target: Location) -> None:
    with target._translating_errors(OSError):
        os.makedirs(os.path.dirname(target.url), exist_ok=True)
        try:
            os.replace(source.url, target.url)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # A subfolder of the target is on another disk.
            source.copy(target, os.path.getsize(source.url))
            os.unlink(source.url)
            _flush(target)


def _copy(source: Location, target: Location, name: str) -> None:
    def copy(filesystem: Any, path: str) -> None:
        staged = (source / name).filesystem()[1]
        if filesystem.async_impl:  # An object store, which has neither folders nor renaming.
            filesystem.cp_file(staged, path)
        else:
            filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            filesystem.mv(staged, path)

    (target / name).request(copy)
    if target.url.startswith(_AZURE):
        _wait_for_copy(target / name)


def _delete_through(tombstone: Location, file: Location) -> None:
    """On S3, delete `file` by requests that do nothing once the staged file `tombstone` is gone.

    A condition on the file's own ETag would not do, since a later run may write the same bytes. So
    the tombstone, whose content is unique, is copied over the file, and only that copy is deleted.
    """

    def delete(filesystem: Any, path: str) -> None:
        source = _place(*tombstone.filesystem())
        place = _place(filesystem, path)
        copied = filesystem.call_s3("copy_object", CopySource=source, **place)["CopyObjectResult"]
        with suppress(FileNotFoundError):  # The client has repeated a request that succeeded.
            try:
                filesystem.call_s3("delete_object", IfMatch=copied["ETag"], **place)
            except OSError as error:
                if error.errno != errno.ENOSYS:
                    raise
                # The store has no conditional deletes. The copy has just shown that the lock is held.
                filesystem.call_s3("delete_object", **place)

    file.request(delete)


def _abort_copies(folder: Location, sizes: Mapping[str, int]) -> None:
    """On S3, abort unfinished copies to these files of `folder`, whose staged sources are gone.

    A large file is copied in parts, and the request that joins them no longer needs the source.
    """
    from s3fs.core import MANAGED_COPY_THRESHOLD

    large = {name for name, size in sizes.items() if size > MANAGED_COPY_THRESHOLD}

    def abort(filesystem: Any, path: str) -> None:
        bucket, prefix, _ = filesystem.split_path(f"{path}/")
        request = {"Bucket": bucket, "Prefix": prefix}
        page = {"IsTruncated": True}
        while page["IsTruncated"]:
            markers = [name for name in ("KeyMarker", "UploadIdMarker") if f"Next{name}" in page]
            after = {name: page[f"Next{name}"] for name in markers}
            page = filesystem.call_s3("list_multipart_uploads", **request, **after)
            uploads: Any = page.get("Uploads", [])
            for upload in (each for each in uploads if each["Key"].removeprefix(prefix) in large):
                with suppress(FileNotFoundError):  # It has just been completed.
                    filesystem.abort_mpu(bucket, upload["Key"], upload["UploadId"])

    if large:
        folder.request(abort)


def _place(filesystem: Any, path: str) -> dict[str, str]:
    bucket, key, _ = filesystem.split_path(path)
    return {"Bucket": bucket, "Key": key}


def _wait_for_copy(target: Location) -> None:
    """On Azure, return once the copy to `target` is complete.

    adlfs only starts a copy. Until it ends the blob is empty, and it fails if its source is deleted.
    """
    copy = target.request(_last_copy)
    while copy.status == "pending":
        time.sleep(POLL_SECONDS)
        copy = target.request(_last_copy)
    if copy.status not in ("success", None):
        raise TokenloomError(
            f"{target}: Azure did not finish copying it ({copy.status_description or copy.status}). "
            "Run again."
        )


def _last_copy(filesystem: Any, path: str) -> Any:
    from fsspec.asyn import sync

    async def ask() -> Any:
        container, name, _ = filesystem.split_path(path)
        async with filesystem.service_client.get_blob_client(container, name) as blob:
            return (await blob.get_blob_properties()).copy

    return sync(filesystem.loop, ask)
