"""The one request beyond fsspec's that `staging` needs on Azure."""

import time
from typing import Any

from tokenloom.errors import TokenloomError
from tokenloom.storage.location import Location

POLL_SECONDS = 0.5


def serves(location: Location) -> bool:
    return location.url.startswith(("abfs://", "abfss://", "az://"))


def wait_for_copy(target: Location) -> None:
    """Return once the copy to `target` is complete.

    adlfs only starts a copy. Until it ends the blob is empty, and it fails if its source is deleted.
    """
    while (copy := target.request(_last_copy)).status == "pending":
        time.sleep(POLL_SECONDS)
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
