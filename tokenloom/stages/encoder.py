"""What each actor of the encode stage does: read a unit, run the steps, tokenize, write its part."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Ints, from_lists, from_strings, offsets_of, runs_of, table_of, to_lists
from tokenloom.dataset.manifest import LOSS_MASK
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Words, hash_each, mix
from tokenloom.sources.listing import stat
from tokenloom.sources.units import Block, read_unit
from tokenloom.stages import kept
from tokenloom.stages.part import ARRAY, KEPT, PartWriter, Summary, read_summary
from tokenloom.stages.plan import PlannedUnit, Recipe
from tokenloom.steps.chain import Chain, Drops, drop
from tokenloom.steps.documents import Documents
from tokenloom.storage.location import Location, MissingFileError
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
    parts: Location

    def __call__(self, unit: PlannedUnit) -> tuple[Summary, bool]:
        """The part's summary, and whether the part was already there."""
        location = self.parts / unit.part
        if summary := _existing(location):
            return summary, True
        recipe = self.recipes[unit.source]
        if unit.source not in self._chains:
            self._chains[unit.source] = Chain(recipe.steps, self.seed, self._tokenizer)
        with location.create() as file:
            part = PartWriter(location, file, recipe.request.block_bytes * _BLOCKS_PER_CHUNK)
            for block in read_unit(unit.unit, recipe.request):
                self._encode(block, self._chains[unit.source], recipe, part)
            return part.finish(), False

    @cached_property
    def _tokenizer(self) -> DocumentTokenizer:
        return DocumentTokenizer(self.spec, self.fast)

    @cached_property
    def _chains(self) -> dict[int, Chain]:
        return {}

    def _encode(self, block: Block, chain: Chain, recipe: Recipe, part: PartWriter) -> None:
        records, summary = block.records, part.summary
        if records.bad:
            row = min(records.bad)
            remedy = "Fix the record"
            if records.bad[row].startswith("there is no"):
                remedy += ", or choose another field with --text or the source's key `text`"
            raise TokenloomError(f"{block.place(row)}: {records.bad[row]}.\n{remedy}.")
        drops: Drops = {}
        documents = chain(block, drops, summary.filled)
        origins = _hashes(records.text)
        content = origins if documents.text is records.text else _hashes(documents.text)
        own = _arrays_hash(documents)
        if len(documents):
            documents.arrays = self._arrays(documents, content, block)
            tokenless = _lengths(next(iter(documents.arrays.values()))) == 0
            documents = drop(documents, tokenless, "empty", drops)
            content, own = content[~tokenless], own[~tokenless]

        survivors = np.unique(documents.records)
        for record in survivors.tolist() if drops else ():
            drops.pop(record, None)
        summary.read += len(records.text)
        summary.kept += len(survivors)
        summary.repaired += len(records.repaired)
        summary.count_drops(list(drops.values()))
        if len(documents):
            hashes = {"content_high": content[:, 0], "content_low": content[:, 1]}
            origins = origins[documents.records]
            table = hashes | {"origin_high": origins[:, 0], "origin_low": origins[:, 1]}
            table |= {"arrays_hash": own, **_shape(documents, block, summary)}
            part.add(
                table_of(table), table_of(hashes | _payload(documents, block, recipe, summary))
            )

    def _arrays(self, documents: Documents, content: Words, block: Block) -> dict[str, Any]:
        """Every array of every document: those that steps set, and the others' tokens."""
        arrays, plain = dict(documents.arrays), np.flatnonzero(~documents.have_arrays())
        if len(plain) == len(documents):
            return {"input_ids": self._tokenize(documents, content, block)}
        first = next(iter(arrays))
        if len(plain):
            if first != "input_ids":
                raise _lacking(block, documents.records[plain[0]], first)
            tokens = self._tokenize(documents.take(plain), content[plain], block)
            arrays[first] = _fill_nulls(arrays[first], plain, tokens)
        for name, lists in arrays.items():
            if not len(rows := np.flatnonzero(np.asarray(lists.is_null()))):
                continue
            if len(rows) == len(lists) and name != first:
                continue  # Only documents that a later filter dropped had it.
            if name != LOSS_MASK:
                raise _lacking(block, documents.records[rows[0]], name)
            offsets = offsets_of(_lengths(arrays[first])[rows])
            arrays[name] = _fill_nulls(
                lists, rows, to_lists(np.ones(offsets[-1], np.uint8), offsets)
            )
        others = sorted(n for n in arrays if n != first and not arrays[n].null_count)
        return {name: arrays[name] for name in (first, *others)}

    def _tokenize(self, documents: Documents, content: Words, block: Block) -> pa.LargeListArray:
        tokens = self._tokenizer.encode_documents(documents.text)
        sample = np.flatnonzero(mix("check", *content.T) % np.uint64(CHECK_ONE_IN) == 0)
        if (row := self._tokenizer.first_mismatch(documents.text, tokens, sample)) is not None:
            from tokenloom.tokenizers.checked import MismatchError

            raise MismatchError.on(block.place(documents.records[row]))
        return to_lists(*tokens)


def _existing(location: Location) -> Summary | None:
    try:
        file = stat(location)
    except MissingFileError:
        return None
    return read_summary(location, file.size) if file else None


def _hashes(text: pa.LargeStringArray) -> Words:
    return hash_each(runs_of(*from_strings(text)))


def _lengths(lists: pa.LargeListArray) -> Ints:
    return np.diff(from_lists(lists)[1])


def _arrays_hash(documents: Documents) -> Words:
    """Tells apart documents of equal text. Tokens that come from the text alone add nothing."""
    total = np.zeros(len(documents), np.uint64)
    for name, lists in documents.arrays.items():
        hashes = mix(name, *hash_each(runs_of(*from_lists(lists))).T)
        total += np.where(np.asarray(lists.is_valid()), hashes, np.uint64(0))
    return total


def _fill_nulls(lists: pa.LargeListArray, rows: Ints, others: pa.Array) -> pa.LargeListArray:
    positions = np.arange(len(lists))
    positions[rows] = len(lists) + np.arange(len(rows))
    return pc.take(pa.concat_arrays([lists, others]), positions)


def _lacking(block: Block, record: int, name: str) -> TokenloomError:
    return TokenloomError(
        f'{block.place(record)}: the document has no array "{name}", though others do. '
        f"Have the step set the same arrays on all; only {LOSS_MASK} may be left out."
    )


def _shape(documents: Documents, block: Block, summary: Summary) -> dict[str, Any]:
    """The columns `length` and `label`."""
    lengths, *others = map(_lengths, documents.arrays.values())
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
