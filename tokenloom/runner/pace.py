"""How long one core would take over a job, to choose an engine by."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import replace

from tokenloom.chats.kind import RecordStep
from tokenloom.corpus.score_spreads import NoteScores
from tokenloom.corpus.ties import HashRecords
from tokenloom.errors import TokenloomError
from tokenloom.plan.plan import SourcePlan
from tokenloom.readers.units import Block, Unit, read_unit
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.step import Chain, Context, Step
from tokenloom.steps.tokenize import FAST_RATE, Tokenize

_REFERENCE_ALONE = 15e6
"""Bytes a second, of the part of a reference tokenizer's work that its own threads do not share."""
_TRIAL_SECONDS = 0.04


def guessed_pace(source: SourcePlan, context: Context) -> float:
    """Seconds for each byte of a source, without running anything."""
    seconds = sum(step.seconds_per_byte(context) for stage in source.stages for step in stage.steps)
    return max(seconds, 1 / FAST_RATE)


def shareable_seconds(
    work: Sequence[tuple[SourcePlan, float]], context: Context, enough: float
) -> float:
    """The work that more cores would speed up, given each source with its bytes.

    A filter or a map may take any time, so it is tried, unless the rest is `enough` to decide.
    """

    def unshared(step: Step) -> float:
        """The step's seconds for each byte, but for what its own threads would do."""
        most = 1 / _REFERENCE_ALONE if isinstance(step, Tokenize) else math.inf
        return min(step.seconds_per_byte(context), most)

    seconds = 0.0
    for source, text_bytes in work:
        tried = _triable(source)
        others = [step for stage in source.stages for step in stage.steps][len(tried) :]
        seconds += text_bytes * max(sum(map(unshared, others)), 1 / FAST_RATE)
    for source, text_bytes in work:
        if steps := _triable(source):
            # To read a user's own source may be slow, or have a price.
            can_try = seconds < enough < math.inf and source.config.use is None
            timed = _trial(source, steps, context) if can_try else None
            seconds += text_bytes * (sum(map(unshared, steps)) if timed is None else timed)
    return seconds


def _triable(source: SourcePlan) -> list[Step]:
    """A source's first filters and maps, up to one that is cached and so must not be called twice."""

    def is_triable(step: Step) -> bool:
        if isinstance(step, FunctionStep):
            return not step.definition.is_cached and not step.definition.rate
        return isinstance(step, RecordStep | NoteScores | HashRecords)

    steps = list(itertools.takewhile(is_triable, source.stages[0].steps))
    return steps if any(isinstance(step, FunctionStep) for step in steps) else []


def _trial(source: SourcePlan, steps: list[Step], context: Context) -> float | None:
    """The steps' seconds for each byte. None on an error, which the run itself will report."""
    unit = source.inputs.units[0]
    first = Unit(unit.spans, unit.limit or 2**12)
    try:
        block = next(read_unit(first, source.fields, source.inputs.request), None)
        return _time(Chain(steps, replace(context)), block) if block else None
    except TokenloomError:
        return None


def _time(chain: Chain, block: Block) -> float:
    """Times ever more of the records, each time twice, since a step loads things on first use."""
    count = 1
    while True:
        first = block.between(0, count)
        chain(Documents.of(first, skip=True))
        started = time.perf_counter()
        chain(Documents.of(first, skip=True))
        seconds = time.perf_counter() - started
        if count >= len(block) or seconds > _TRIAL_SECONDS:
            return seconds / max(first.records.text.nbytes, 1)
        count *= 4
