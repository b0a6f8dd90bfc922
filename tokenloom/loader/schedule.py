"""Cuts the one global sequence of rows into steps, and each step among the ranks."""

from dataclasses import dataclass

from tokenloom.arrays import Ints
from tokenloom.loader.order import Order


@dataclass(frozen=True)
class Schedule:
    order: Order
    start: int
    stop: int
    """Positions in the order."""
    batch_size: int
    """For each rank."""
    ranks: int

    def __len__(self) -> int:
        return max(-(-(self.stop - self.start) // (self.batch_size * self.ranks)), 0)

    def position(self, step: int) -> int:
        """Where a step begins."""
        return min(self.start + step * self.batch_size * self.ranks, self.stop)

    def rows(self, step: int, rank: int) -> Ints:
        """The last step may be short, and is shared out evenly, the lower ranks first."""
        first = self.position(step)
        each, extra = divmod(self.position(step + 1) - first, self.ranks)
        start, stop = (first + n * each + min(n, extra) for n in (rank, rank + 1))
        return self.order.between(start, stop)
