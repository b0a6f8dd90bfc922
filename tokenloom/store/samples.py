"""A sample of what each reason dropped: the records with the lowest keys, which come from their text."""

from collections import defaultdict
from typing import Any

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.hashing import Hashes, mix
from tokenloom.steps.documents import BAD_RECORD, LONGEST_SAMPLE, SAMPLES, Documents
from tokenloom.steps.exclude import EXCLUDED

_NEVER_SAMPLED = (BAD_RECORD, EXCLUDED)


def sample_keys(origin_high: Hashes, origin_low: Hashes) -> Ints:
    return (mix("dropped", origin_high, origin_low) >> np.uint64(1)).astype(np.int64)


class Sampler:
    """Collects a unit's candidates for the sample. Of equal records, the first stands for all."""

    def __init__(self) -> None:
        self._best: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        """For each reason, its samples by their keys."""
        self._highest: dict[str, int] = {}
        """For each reason that has all its samples, the highest of their keys."""

    def add(self, documents: Documents) -> None:
        block = documents.ledger.block
        reasons = documents.dropped_records()
        rows = np.array(sorted(reasons), np.int64)
        keys = sample_keys(*documents.ledger.origins[rows].T)
        for key, row in sorted(zip(keys.tolist(), rows.tolist(), strict=True)):
            reason = reasons[row]
            if reason in _NEVER_SAMPLED or key > self._highest.get(reason, key):
                continue
            best = self._best[reason]
            if key not in best:
                text = block.records.text[row].as_py()[:LONGEST_SAMPLE]
                place = {"file": int(block.spans[row]), "record": int(block.numbers[row])}
                best[key] = {"reason": reason, "key": key, "row": row, **place, "text": text}
            if len(best) > SAMPLES:
                del best[max(best)]
            if len(best) == SAMPLES:
                self._highest[reason] = max(best)

    def chosen(self) -> list[dict[str, Any]]:
        return [sample for best in self._best.values() for sample in best.values()]
