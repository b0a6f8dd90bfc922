"""Which units are encoded when: all at once, or for `take: first` in waves until the quota is met.

Only a wave's first unit knows exactly how much of the quota is left, and so where to stop. If the
quota ends in a later one, that unit begins the next wave.
"""

from dataclasses import replace

from tokenloom.stages.encode.part import Summary
from tokenloom.stages.plan import Plan, PlannedUnit, Stop

# Low, since one more wave costs less than reading far past the quota.
_BYTES_GUESSED = {"bytes": 1, "tokens": 2, "documents": 100}
_MARGIN, _MOST_GROWTH = 1.02, 16


class Waves:
    """One source's."""

    def __init__(self, plan: Plan, source: int) -> None:
        keys = plan.job.sources[source]
        self._waiting = [(n, unit) for n, unit in enumerate(plan.units) if unit.source == source]
        self._quota = list(keys.quota.values()) if keys.take == "first" else []
        self._asked = sum(amount.count for amount in self._quota)
        self._taken = self._work = 0

    @property
    def is_capped(self) -> bool:
        return bool(self._quota)

    @property
    def work(self) -> float:
        """A guess at the bytes of text that are still to be read."""
        everything = sum(unit.unit.work for _, unit in self._waiting)
        if not self._quota:
            return everything
        left = max(self._asked - self._taken, 0)
        if not self._work:
            return min(left * _BYTES_GUESSED[self._quota[0].unit], everything)
        return self._work * min(left * _MARGIN / max(self._taken, 1), _MOST_GROWTH)

    def next(self) -> dict[int, PlannedUnit]:
        """By their position in the plan."""
        if not self._quota:
            return dict(self._waiting)
        wave: dict[int, PlannedUnit] = {}
        work, left = self.work, self._asked - self._taken
        for position, unit in self._waiting:
            if left <= 0 or (wave and work <= 0):
                break
            wave[position] = replace(unit, stop=Stop(self._quota[0].unit, left, not wave))
            work -= unit.unit.work
        return wave

    def accept(self, wave: dict[int, PlannedUnit], done: dict[int, Summary | None]) -> list[int]:
        """The positions of the wave's units that count."""
        accepted = []
        for position, unit in wave.items():
            if (summary := done[position]) is None:
                break
            if unit.stop:
                taken = self._taken + summary.total(unit.stop.measure)
                if taken >= self._asked and not unit.stop.is_exact:
                    break
                self._taken, self._work = taken, self._work + unit.unit.work
            accepted.append(position)
            if unit.stop and self._taken >= self._asked:
                break
        del self._waiting[: len(accepted)]
        return accepted
