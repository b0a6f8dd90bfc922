"""What an exporter is, built in or a user's own."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tokenloom.dataset.reader import Dataset
from tokenloom.storage.checksums import SummedFolder


class Exporter:
    """Its options in the job are the arguments of its constructor.

    The methods are called in the order below. Only `write`, or `tasks` and `write_task`, are needed.
    """

    bytes_per_second: ClassVar[float] = 200e6
    """Roughly how fast one core gets through the shards. It decides whether Ray is worth starting."""

    folder_name: ClassVar[str | None] = None
    """Its folder in `OUT/export`. By default, the name of the class."""

    files: Sequence[str | os.PathLike[str]] = ()
    """What it reads beside the dataset. When one changes, the export is written again."""

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        """Raise `JobError` if the format cannot hold these arrays, given with their types.

        Called before any shard is written.
        """

    def check_data(self, data: Dataset) -> None:
        """Raise `TokenloomError` if the finished data will not do. No export is written then."""

    def tasks(self, data: Dataset) -> Sequence[Any]:
        """Plain values, each of which stands for files that can be written apart from the rest."""
        return ()

    def write_task(self, data: Dataset, task: Any, folder: SummedFolder) -> None:
        """Write one task's files. This may run on another machine and instance, and twice."""
        raise NotImplementedError

    def write(self, data: Dataset, folder: SummedFolder) -> None:
        """Make files with `folder.create(name)`, a context manager, or `folder.write(name, data)`.

        Called on the driver, after any tasks.
        """
        if type(self).tasks is Exporter.tasks:
            raise NotImplementedError("an exporter needs a write method")
