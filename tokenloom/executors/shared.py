"""A run's engine, which its exports share if it is Ray. If not, they start one only if that pays."""

from contextlib import ExitStack

from tokenloom.executors.base import Executor
from tokenloom.executors.choose import EngineChoice
from tokenloom.executors.inline import InlineExecutor
from tokenloom.progress import Reporter

_SMALL_SECONDS = 2
"""Less work than this does not repay even the start of workers on a Ray that is running."""


class Engines(ExitStack):
    """What it starts runs until it is closed."""

    def __init__(self, choice: EngineChoice, report: Reporter) -> None:
        super().__init__()
        self.choice, self._report = choice, report
        self._engine: Executor = InlineExecutor()

    def start(self, seconds: float) -> Executor:
        """`seconds` is a guess at how long one core would take."""
        if isinstance(self._engine, InlineExecutor):
            self._engine = self.enter_context(self.choice.start(seconds, self._report))
        return self._engine

    def for_export(self, tasks: int, seconds: float) -> Executor:
        if tasks < 2 or (seconds < _SMALL_SECONDS and self.choice.name == "auto"):
            return InlineExecutor()
        return self.start(seconds)
