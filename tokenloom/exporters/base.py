"""What an exporter is, built in or a user's own."""

from collections.abc import Mapping, Sequence

from tokenloom.dataset.reader import Dataset
from tokenloom.storage.checksums import SummedFolder


class Exporter:
    """Its options in the job are the arguments of its constructor."""

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        """Raise `JobError` if the format cannot hold these arrays, given with their types.

        Called before any shard is written.
        """

    def write(self, data: Dataset, folder: SummedFolder) -> None:
        """Make files with `folder.create(name)`, a context manager, or `folder.write(name, data)`."""
        raise NotImplementedError
