"""Bad records under `on_error: skip`: the ceiling on their share, and the file that lists them."""

import json
from collections import Counter
from collections.abc import Iterator

from tokenloom.dataset.manifest import SourceCounts
from tokenloom.errors import TokenloomError
from tokenloom.stages.encode.part import Summary
from tokenloom.stages.plan import Plan
from tokenloom.steps.chain import BAD_RECORD
from tokenloom.storage.segments import Segment
from tokenloom.terminal import one_line


class Ceiling:
    """Judges each file as soon as all of it has been read, so that a wrong input fails early."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._waiting = Counter((u.source, span.name) for u in plan.units for span in u.unit.spans)
        self._examples: dict[int, str] = {}
        self._tallies: dict[tuple[int, str], tuple[int, int, str]] = {}

    def add(self, position: int, summary: Summary) -> None:
        unit = self._plan.units[position]
        for number, tally_of_span in summary.spans.items():
            if tally_of_span.bad:
                example = f"{unit.unit.spans[number].name}: {tally_of_span.cause}"
                self._examples.setdefault(unit.source, example)
        for number, span in enumerate(unit.unit.spans):
            key = unit.source, span.name
            read, bad, cause = self._tallies.pop(key, (0, 0, ""))
            if tally := summary.spans.get(number):
                read, bad, cause = read + tally.read, bad + tally.bad, cause or tally.cause
            self._waiting[key] -= 1
            if self._waiting[key]:
                self._tallies[key] = read, bad, cause
            # A file that is one record can only be all good or all bad.
            elif not (tally and tally.is_one_record):
                self._check(span.name, read, bad, cause)

    def check_source(self, number: int, counts: SourceCounts) -> None:
        name, bad = self._plan.job.sources[number].name, counts["dropped"].get(BAD_RECORD, 0)
        self._check(name, counts["read"], bad, self._examples.get(number, ""))

    def _check(self, place: str, read: int, bad: int, cause: str) -> None:
        most = self._plan.job.on_error.max_share
        if bad > most * read:
            raise TokenloomError(
                f"{one_line(place)}: {bad:,} of {read:,} records are bad, "
                f"for example: {one_line(cause)}.\n"
                f"That is over on_error.max_share ({most:g}). Fix the input, or raise that."
            )


def lines_of(plan: Plan, summaries: list[Summary]) -> Iterator[bytes]:
    """A line of JSON for each record that was skipped, in input order."""
    records = lines = 0
    for unit, summary in zip(plan.units, summaries, strict=True):
        if not unit.unit.spans[0].continues:
            records = lines = 0
        for extent in summary.skipped:
            for row in Segment(plan.parts / summary.part, *extent).read().to_pylist():
                entry = {
                    "source": plan.job.sources[unit.source].name,
                    "file": unit.unit.spans[row["span"]].name,
                    "line": lines + row["mark"] + 1,
                    "record": records + row["record"],
                    "cause": row["cause"],
                    "excerpt": row["excerpt"],
                }
                yield json.dumps(entry).encode() + b"\n"
        records, lines = records + summary.read, lines + summary.lines
