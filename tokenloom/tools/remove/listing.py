"""Makes the `removed.txt` that a job's `exclude` takes."""

from tokenloom.dataset.manifest import REMOVED
from tokenloom.dataset.reader import Dataset
from tokenloom.steps.exclude import HashSet
from tokenloom.tools.remove.choose import Chosen


def removed_list(data: Dataset, chosen: Chosen) -> bytes:
    """The documents that earlier removals took out of `data`, and the chosen ones."""
    earlier = [(data._folder / REMOVED).url] if REMOVED in data.manifest["files"] else []
    listed = HashSet.read(earlier, data._folder.options)
    return HashSet.of(listed.hashes, chosen.hashes.hashes).lines()
