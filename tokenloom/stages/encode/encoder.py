"""What each actor of the encode stage does: read a unit, encode its blocks, write its part."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tokenloom.errors import TokenloomError
from tokenloom.hashing import fingerprint
from tokenloom.readers.file import stat
from tokenloom.readers.units import read_unit
from tokenloom.stages.encode.blocks import BlockEncoder, Encoded
from tokenloom.stages.encode.filing import file_block
from tokenloom.stages.encode.part import PartWriter, Summary, read_summary
from tokenloom.stages.encode.samples import Sampler
from tokenloom.stages.plan import PlannedUnit, Treatment
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

if TYPE_CHECKING:
    from tokenloom.steps.contamination.index import Finder

_BLOCKS_PER_CHUNK = 32


class _OverfullError(TokenloomError):
    """The quota ends in this unit, but exactly where is not known yet."""


@dataclass
class Encoder:
    treatments: list[Treatment]
    spec: TokenizerSpec
    fast: bool
    seed: int
    skip: bool
    parts: Location
    finder: "Finder | None"

    def __call__(self, unit: PlannedUnit) -> tuple[Summary | None, bool]:
        """The part's summary, and whether the part was already there.

        There is no summary if the unit must wait until it is known how much of a quota is left.
        """
        stop, location = unit.stop, self.parts / unit.part
        summary = self._existing(location)
        if stop and stop.is_exact and not (summary and summary.total(stop.measure) < stop.left):
            location = self.parts / f"{fingerprint(unit.part, stop.measure, stop.left)}.part"
            summary = self._existing(location)
        if summary:
            return summary, True
        try:
            return self._write(unit, location), False
        except TokenloomError:
            if stop and not stop.is_exact:
                return None, False  # It may lie past the quota, where nothing is an error.
            raise

    def _write(self, unit: PlannedUnit, location: Location) -> Summary:
        treatment, sampler = self.treatments[unit.source], Sampler()
        with location.create() as file:
            part = PartWriter(location, file, treatment.request.block_bytes * _BLOCKS_PER_CHUNK)
            for encoded in self._blocks(unit):
                file_block(encoded, treatment, part)
                sampler.add(encoded)
            return part.finish(sampler.chosen())

    def _blocks(self, unit: PlannedUnit) -> Iterator[Encoded]:
        """Up to the record that fills the unit's quota, if it has one."""
        treatment, stop = self.treatments[unit.source], unit.stop
        if unit.source not in self._encoders:
            own = self._tokenizer
            masker = (
                treatment.masking.masker(self.spec, own, self.fast) if treatment.masking else None
            )
            self._encoders[unit.source] = BlockEncoder(
                treatment, own, masker, self.finder, self.seed, self.skip
            )
        encode = self._encoders[unit.source]
        blocks = read_unit(unit.unit, treatment.fields, treatment.request)
        if not stop:
            yield from map(encode, blocks)
            return
        taken = 0
        for whole in blocks:
            waiting = [whole]
            while waiting:
                block = waiting.pop()
                try:
                    encoded = encode(block)
                except TokenloomError:
                    if len(block) < 2 or not stop.is_exact:
                        raise
                    # The record at fault may lie past the quota.
                    middle = len(block) // 2
                    waiting += [block.between(middle, len(block)), block.between(0, middle)]
                    continue
                totals = taken + np.cumsum(encoded.sizes(stop.measure))
                if (filler := np.searchsorted(totals, stop.left)) < len(totals):
                    if not stop.is_exact:
                        raise _OverfullError
                    yield encode(block.between(0, encoded.documents.records[filler] + 1))
                    return
                taken = totals.max(initial=taken)
                yield encoded

    def _existing(self, location: Location) -> Summary | None:
        try:
            file = stat(location)
        except MissingFileError:
            return None
        summary = read_summary(location, file.size) if file else None
        return summary if summary and (self.skip or not summary.skipped) else None

    @cached_property
    def _tokenizer(self) -> DocumentTokenizer:
        return DocumentTokenizer(self.spec, self.fast)

    @cached_property
    def _encoders(self) -> dict[int, BlockEncoder]:
        return {}
