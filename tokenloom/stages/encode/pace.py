"""How long one core would take over the work, known well enough to choose an engine by."""

import math
import time
from collections.abc import Mapping

from tokenloom.errors import TokenloomError
from tokenloom.readers.units import Block, Unit, read_unit
from tokenloom.stages.plan import Plan
from tokenloom.steps.chain import Chain, Drops
from tokenloom.tokenizers.tokenizer import Tokenizer

# Bytes of text a second, on a core on which Ray takes `RAY_SECONDS`.
_FAST, _REFERENCE, _STEP, _MASKING, _MINHASH = 80e6, 3e6, 20e6, 5e6, 50e6
_REFERENCE_ALONE = 15e6
"""The part of the reference's work that its own threads do not share out already."""
_TRIAL_SECONDS = 0.04


def guess(plan: Plan, source: int, fast: bool) -> float:
    """Seconds for each byte of a source, without running anything."""
    return (
        _without_steps(plan, source, fast, _REFERENCE) + len(plan.treatments[source].steps) / _STEP
    )


def shareable_seconds(plan: Plan, work: Mapping[int, float], fast: bool, enough: float) -> float:
    """What more cores would speed up, given the bytes of each source.

    A step may take any time, so it is tried, unless the rest is `enough` to decide already.
    """
    seconds = sum(
        size * _without_steps(plan, n, fast, _REFERENCE_ALONE) for n, size in work.items()
    )
    for source, size in work.items():
        if steps := plan.treatments[source].steps:
            # To read a user's own source may be slow, or have a price.
            can_try = seconds < enough < math.inf and plan.job.sources[source].use is None
            tried = _trial(plan, source, fast) if can_try else None
            seconds += size * (len(steps) / _STEP if tried is None else tried)
    return seconds


def _without_steps(plan: Plan, source: int, fast: bool, reference: float) -> float:
    treatment = plan.treatments[source]
    rate = _FAST if fast or plan.tokenizer.kind == "bytes" else reference
    return 1 / rate + bool(treatment.masking) / _MASKING + bool(treatment.minhash) / _MINHASH


def _trial(plan: Plan, source: int, fast: bool) -> float | None:
    """The steps' seconds for each byte. None on an error, which the run itself will report."""
    treatment, unit = plan.treatments[source], plan.inputs[source].units[0]
    first = Unit(unit.spans, unit.limit or 2**12)
    try:
        block = next(read_unit(first, treatment.fields, treatment.request), None)
        chain = Chain(treatment.steps, plan.job.seed, Tokenizer(plan.tokenizer, fast))
        return _time(chain, block) if block else None
    except TokenloomError:
        return None


def _time(chain: Chain, block: Block) -> float:
    """Times ever more of the records, each time twice, since a step loads things on first use."""
    count = 1
    while True:
        some = block.between(0, count)
        chain(some, Drops(), set())
        started = time.perf_counter()
        chain(some, Drops(), set())
        seconds = time.perf_counter() - started
        if count >= len(block) or seconds > _TRIAL_SECONDS:
            return seconds / max(some.records.text.nbytes, 1)
        count *= 4
