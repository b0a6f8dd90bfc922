"""What each actor of the encode stage does: read a unit, run the steps, tokenize, write its part."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import (
    Ints,
    from_strings,
    groups_of,
    runs_of,
    table_of,
    to_lists,
)
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Words, hash_each, mix
from tokenloom.sources.base import Bad
from tokenloom.sources.file import stat
from tokenloom.sources.units import Block, read_unit
from tokenloom.stages import kept
from tokenloom.stages.named_arrays import are_empty, arrays_hash, complete, lengths_of
from tokenloom.stages.part import ARRAY, KEPT, PartWriter, Summary, Tally, read_summary
from tokenloom.stages.plan import PlannedUnit, Recipe
from tokenloom.steps.chain import Chain, Drops, drop
from tokenloom.steps.documents import Documents
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.terminal import inert
from tokenloom.tokenizers.reference import MismatchError, NoTokensError
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

CHECK_ONE_IN = 2000
"""The share of documents, chosen by content, that the reference tokenizes as well."""
_BLOCKS_PER_CHUNK = 32


@dataclass
class Encoder:
    recipes: list[Recipe]
    spec: TokenizerSpec
    fast: bool
    seed: int
    skip: bool
    """Whether bad records are skipped, rather than errors."""
    parts: Location

    def __call__(self, unit: PlannedUnit) -> tuple[Summary, bool]:
        """The part's summary, and whether the part was already there."""
        location = self.parts / unit.part
        if (summary := _existing(location)) and (self.skip or not summary.skipped):
            return summary, True
        recipe = self.recipes[unit.source]
        if unit.source not in self._chains:
            self._chains[unit.source] = Chain(recipe.steps, self.seed, self._tokenizer)
        with location.create() as file:
            part = PartWriter(location, file, recipe.request.block_bytes * _BLOCKS_PER_CHUNK)
            for block in read_unit(unit.unit, recipe.fields, recipe.request):
                self._encode(block, self._chains[unit.source], recipe, part)
                _tally(block, part)
            return part.finish(), False

    @cached_property
    def _tokenizer(self) -> DocumentTokenizer:
        return DocumentTokenizer(self.spec, self.fast)

    @cached_property
    def _chains(self) -> dict[int, Chain]:
        return {}

    def _encode(self, block: Block, chain: Chain, recipe: Recipe, part: PartWriter) -> None:
        records, summary = block.records, part.summary
        if records.bad and not self.skip:
            row, bad = min(records.bad.items())
            raise TokenloomError(
                f"{block.place(row)}: {bad.cause}.\n"
                f"{bad.remedy}, or pass --set on_error=skip to count it and go on."
            )
        drops: Drops = {}
        documents = chain(block, drops, summary.filled)
        if documents.arrays:  # First, so that such a document has no say in what arrays there are.
            documents = drop(documents, are_empty(documents), "empty", drops)
        origins = _hashes(records.text)
        content = origins if documents.text is records.text else _hashes(documents.text)
        own = arrays_hash(documents)
        if len(documents):
            try:
                tokenize = partial(self._tokenize, documents, content, block)
                documents.arrays = complete(documents, tokenize, block)
            except _BadRecordError:
                self._encode(block, chain, recipe, part)  # Again, without that record.
                return
            tokenless = are_empty(documents)
            documents = drop(documents, tokenless, "empty", drops)
            content, own = content[~tokenless], own[~tokenless]

        survivors = np.unique(documents.records)
        for record in survivors.tolist() if drops else ():
            drops.pop(record, None)
        summary.kept += len(survivors)
        summary.count_drops(list(drops.values()))
        for note, have in documents.notes.items():
            if count := int(have.sum()):
                summary.notes[note] = summary.notes.get(note, 0) + count
        if len(documents):
            hashes = {"content_high": content[:, 0], "content_low": content[:, 1]}
            origins = origins[documents.records]
            table = hashes | {"origin_high": origins[:, 0], "origin_low": origins[:, 1]}
            table |= {"arrays_hash": own, **_shape(documents, block, summary)}
            payload = hashes | _payload(documents, block, recipe, summary)
            part.add(table_of(table), table_of(payload))

    def _tokenize(
        self, documents: Documents, content: Words, block: Block, rows: Ints
    ) -> pa.LargeListArray:
        documents = documents.take(rows)
        sample = np.flatnonzero(mix("check", *content[rows].T) % np.uint64(CHECK_ONE_IN) == 0)
        try:
            tokens = self._tokenizer.encode_documents(documents.text)
            wrong = self._tokenizer.first_mismatch(documents.text, tokens, sample)
        except NoTokensError as error:
            for row in np.flatnonzero(pc.equal(documents.text, error.text)):
                block.records.bad[int(documents.records[row])] = Bad.of(str(error), error.text)
            raise _BadRecordError from error
        if wrong is not None:
            raise MismatchError.on(block.place(documents.records[wrong]))
        return to_lists(*tokens)


class _BadRecordError(Exception):
    pass


def _tally(block: Block, part: PartWriter) -> None:
    """Count the block's records by their span, and save the bad ones."""
    records, summary = block.records, part.summary
    summary.read += len(records.text)
    summary.lines += records.lines
    summary.repaired += len(records.repaired)
    for span, rows in groups_of(block.spans):
        summary.spans.setdefault(span, Tally(block.nouns[span] == "file")).read += len(rows)
    skipped = []
    for row, bad in sorted(records.bad.items()):
        tally = summary.spans[span := int(block.spans[row])]
        tally.bad, tally.cause = tally.bad + 1, tally.cause or inert(bad.cause)
        place = {"span": span, "mark": records.marks[row], "record": block.numbers[row]}
        skipped.append(place | {"cause": inert(bad.cause), "excerpt": bad.excerpt})
    if skipped:
        part.add_skipped(pa.Table.from_pylist(skipped))


def _existing(location: Location) -> Summary | None:
    try:
        file = stat(location)
    except MissingFileError:
        return None
    return read_summary(location, file.size) if file else None


def _hashes(text: pa.LargeStringArray) -> Words:
    return hash_each(runs_of(*from_strings(text)))


def _shape(documents: Documents, block: Block, summary: Summary) -> dict[str, Any]:
    """The columns `length` and `label`."""
    lengths, *others = map(lengths_of, documents.arrays.values())
    summary.tokens += int(lengths.sum())
    for other in others:
        if summary.ragged is None and len(rows := np.flatnonzero(other != lengths)):
            summary.ragged = block.place(documents.records[rows[0]])

    unset = [None] * (len(documents) if documents.labels else 1)
    each = list(
        zip(*(documents.labels.get(key, unset) for key in ("split", "stream")), strict=True)
    )
    summary.labels += [label for label in dict.fromkeys(each) if label not in summary.labels]
    numbers = {label: number for number, label in enumerate(summary.labels)}
    labels = np.array([numbers[label] for label in each], np.int32)
    return {"length": lengths, "label": np.broadcast_to(labels, len(documents))}


def _payload(
    documents: Documents, block: Block, recipe: Recipe, summary: Summary
) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "file": block.spans[documents.records].astype(np.int32),
        "record": block.numbers[documents.records],
    }
    for name in recipe.keep:
        columns[KEPT + name], kinds = kept.to_text(documents.columns[name])
        summary.kinds.setdefault(name, set()).update(kinds)
    return columns | {ARRAY + name: lists for name, lists in documents.arrays.items()}
