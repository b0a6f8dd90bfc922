"""Plans the job's `exclude`."""

from collections.abc import Sequence
from typing import Any

from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.catalog import StoredPart
from tokenloom.corpus.verdicts import Barrier
from tokenloom.pipeline.operators import Operator
from tokenloom.pipeline.plan import Plan
from tokenloom.progress import Reporter
from tokenloom.steps.exclude import Exclude, HashSet


class Exclusion:
    """The lists that a job excludes, read once for all of its sources."""

    def __init__(self, job: Job) -> None:
        hashes = HashSet.read(job.exclude, job.storage_options)
        self._step = Exclude(hashes) if job.exclude else None

    def steps_for(self, source: SourceConfig) -> list[Exclude]:
        """The step that drops a source's excluded documents, if it has one."""
        return [self._step] if self._step and not source.reference else []

    def around(
        self, listed: list[Any], source: SourceConfig, chain: Sequence[Operator]
    ) -> list[Any]:
        """A source's listed steps, with those that drop the excluded documents."""
        if not self._step or source.reference:
            return listed
        # Also first, so that no step is paid for them, unless that would change a corpus step.
        if chain and not any(isinstance(operator, Barrier) for operator in chain):
            return [self._step, *listed, self._step]
        return [*listed, self._step]


def report_unmatched(plan: Plan, parts: Sequence[StoredPart], report: Reporter) -> None:
    """Say how many entries of the job's `exclude` matched nothing."""
    steps = (step for source in plan.sources for stage in source.stages for step in stage.steps)
    step = next((step for step in steps if isinstance(step, Exclude)), None)
    if step:
        matched = set().union(*(part.summary.exclusions for part in parts))
        count = len(step.hashes.keys)
        report.say(f"exclude: {count - len(matched):,} of {count:,} entries matched nothing.")
