"""Divides the global order of rows into training steps, and each step among the ranks."""

from dataclasses import dataclass

from tokenloom.arrays import Ints
from tokenloom.loader.streams import Streams


@dataclass(frozen=True)
class Schedule:
    """Which rows each rank trains on at each step."""

    order: Streams
    start: int
    stop: int
    """The range of positions in `order` to train on."""
    batch_size: int
    """The rows in one rank's batch."""
    ranks: int

    def __len__(self) -> int:
        return max(-(-(self.stop - self.start) // (self.batch_size * self.ranks)), 0)

    def position(self, step: int) -> int:
        """The position in the order at which a step begins."""
        return min(self.start + step * self.batch_size * self.ranks, self.stop)

    def rows(self, step: int, rank: int) -> Ints:
        """One rank's rows at a step. A short last step is divided evenly, lower ranks first."""
        first = self.position(step)
        per_rank, extra = divmod(self.position(step + 1) - first, self.ranks)
        start, stop = (first + n * per_rank + min(n, extra) for n in (rank, rank + 1))
        return self.order.between(start, stop)
