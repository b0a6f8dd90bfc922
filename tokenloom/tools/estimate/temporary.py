"""Moves a plan into a temporary store, for a tool that runs the job's steps and makes no dataset."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from tokenloom.config.job import Job
from tokenloom.dataset.manifest import OLD_STORE
from tokenloom.errors import JobError
from tokenloom.plan.plan import Plan
from tokenloom.steps.asking import AskingStep
from tokenloom.storage.location import Location
from tokenloom.storage.work_folder import marked


@contextmanager
def in_temporary_store(real: Plan, written: Job, store: Location) -> Iterator[Plan]:
    """The plan with all its work in `store`. It reads the job's cache, and can keep replies there.

    `written` is the job as the user wrote it, which may lack an output.
    """
    asks = any(isinstance(step, AskingStep) for step in real.steps)
    if asks and not (written.output or written.parts):
        raise JobError(
            "This command makes calls for generate, and keeps their replies beside the output. "
            "Give the job one, or pass --set output=OUT."
        )
    with marked(real.work, real.output) if asks and not written.parts else nullcontext():
        yield replace(
            real,
            output=store,
            work=store,
            store=store,
            scratch=store / "scratch",
            exports=[],
            real_store=real.store,
            old_store=None if written.parts else real.output / OLD_STORE,
        )
