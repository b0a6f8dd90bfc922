"""A sample of what each reason dropped: the records with the lowest keys, which come from their text."""

from collections import defaultdict
from typing import Any

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.hashing import Hashes, mix
from tokenloom.stages.encode.blocks import Encoded
from tokenloom.steps.chain import BAD_RECORD

SAMPLES = 10
"""For each source and reason."""
LONGEST_SAMPLE = 4000
"""In characters."""


def sample_keys(origin_high: Hashes, origin_low: Hashes) -> Ints:
    return (mix("dropped", origin_high, origin_low) >> np.uint64(1)).astype(np.int64)


class Sampler:
    """One unit's candidates. Of equal records, the first stands for all."""

    def __init__(self) -> None:
        self._best: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)

    def add(self, encoded: Encoded) -> None:
        block, rows = encoded.block, np.array(sorted(encoded.drops), np.int64)
        keys = sample_keys(*encoded.origins[rows].T)
        bars = {r: max(best) for r, best in self._best.items() if len(best) == SAMPLES}
        for key, row in sorted(zip(keys.tolist(), rows.tolist(), strict=True)):
            if (reason := encoded.drops[row]) == BAD_RECORD or key > bars.get(reason, key):
                continue
            if key not in (best := self._best[reason]):
                text = block.records.text[row].as_py()[:LONGEST_SAMPLE]
                place = {"file": int(block.spans[row]), "record": int(block.numbers[row])}
                best[key] = {"reason": reason, "key": key, **place, "text": text}
            if len(best) > SAMPLES:
                del best[max(best)]
            if len(best) == SAMPLES:
                bars[reason] = max(best)

    def chosen(self) -> list[dict[str, Any]]:
        return [sample for best in self._best.values() for sample in best.values()]
