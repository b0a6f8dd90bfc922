"""Progress and messages on standard error: a bar on a terminal, or plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from typing import TypeVar

from tokenloom.terminal import inert, plural, size

T = TypeVar("T")
LOG_SECONDS = 10


class Reporter:
    """Prints a run's messages and progress, unless it is `quiet`."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet

    def say(self, message: str) -> None:
        if not self._quiet:
            print(inert(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.say(f"Warning: {message}")

    def counting(self, name: str, results: Iterable[T]) -> Iterator[T]:
        """Yield `results` unchanged, logging how many are done every `LOG_SECONDS`."""
        logged = time.monotonic()
        for count, result in enumerate(results, 1):
            if time.monotonic() - logged >= LOG_SECONDS:
                logged = time.monotonic()
                self.say(f"{name}, {plural(count, 'task')} done")
            yield result

    @contextmanager
    def progress(self, name: str, total: int) -> Iterator[Callable[[int], None]]:
        """Show a stage's progress through `total` bytes. Call the yielded function with each amount."""
        started = logged = time.monotonic()
        done = 0
        first: tuple[float, int] | None = None
        has_bar = not self._quiet and sys.stderr.isatty()

        def advance(amount: int) -> None:
            nonlocal done, logged, first
            done += amount
            now = time.monotonic()
            # The rate is measured from the first result, so that it leaves out the workers' start.
            first = first or (now, done)
            rate = (done - first[1]) / (now - first[0]) if now - first[0] > 1 else 0
            status = f"{size(done)} of {size(total)}"
            if rate:
                left = timedelta(seconds=round((total - done) / rate))
                status += f", {rate / 1e6:.1f} MB/s, {left} left"
            if show:
                show(completed=done, description=status)
            elif now - logged >= LOG_SECONDS and done < total:
                logged = now
                self.say(f"{name}: {status}")

        with _bar(name, total) if has_bar else nullcontext() as show:
            yield advance
        seconds = max(time.monotonic() - started, 1e-3)
        if done:
            speed = f", {done / seconds / 1e6:.1f} MB/s" if done / seconds >= 1e5 else ""
            self.say(f"{name}: {size(done)} in {seconds:.1f} s{speed}")


@contextmanager
def _bar(name: str, total: int) -> Iterator[Callable[..., None]]:
    """Draws a bar, above which messages appear. Yields `Progress.update` for its task."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = TextColumn(f"{name:<6}"), BarColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield partial(bar.update, bar.add_task("starting", total=total))


class Stopwatch(dict[str, float]):
    """The seconds spent in each phase of a run. `with stopwatch("write"):` adds to one."""

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self[phase] = round(self.get(phase, 0) + time.monotonic() - started, 3)
