"""Turns a block of records into tokenized documents. Writes and counts nothing."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Ints, from_strings, runs_of, to_lists
from tokenloom.config.amounts import Measure
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Hashes, hash_each, mix
from tokenloom.readers.base import Bad
from tokenloom.readers.units import Block
from tokenloom.stages.encode.masking import BadRecordError, with_masks
from tokenloom.stages.encode.named_arrays import are_empty, arrays_hash, complete, lengths_of
from tokenloom.stages.plan import Treatment
from tokenloom.steps.chain import Chain, Drops, drop
from tokenloom.steps.documents import Documents
from tokenloom.steps.masks.base import Masker
from tokenloom.terminal import one_line
from tokenloom.tokenizers.base import MismatchError, NoTokensError
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

if TYPE_CHECKING:
    from tokenloom.steps.contamination.index import Finder

CHECK_ONE_IN = 2000
"""The share of documents, chosen by content, that the reference tokenizes as well."""


@dataclass(frozen=True)
class Encoded:
    block: Block
    origins: Hashes
    """Of each record."""
    drops: Drops
    """The records that no document is left of."""
    filled: set[str]
    leaks: Ints
    """Records (first row), and the benchmark items (second) that were found in them."""
    documents: Documents
    content: Hashes
    arrays_hash: Hashes

    def sizes(self, measure: Measure) -> Ints:
        """What each document costs a quota."""
        if measure == "bytes":
            return np.diff(from_strings(self.documents.text)[1]) + 1
        if measure == "tokens" and self.documents.arrays:
            return lengths_of(next(iter(self.documents.arrays.values())))
        return np.full(len(self.documents), measure == "documents", np.int64)


class BlockEncoder:
    def __init__(
        self,
        treatment: Treatment,
        tokenizer: DocumentTokenizer,
        masker: Masker | None,
        finder: "Finder | None",
        seed: int,
        skip: bool,
    ) -> None:
        """`skip` is whether bad records are skipped, rather than errors."""
        self._treatment, self._tokenizer, self._skip = treatment, tokenizer, skip
        self._chain = Chain(treatment.steps, seed, tokenizer)
        self._masker, self._finder = masker, finder

    def __call__(self, block: Block) -> Encoded:
        while True:
            with suppress(BadRecordError):
                return self._encode(block)

    def _encode(self, block: Block) -> Encoded:
        records = block.records
        if records.bad and not self._skip:
            row, bad = min(records.bad.items())
            raise TokenloomError(
                f"{block.place(row)}: {one_line(bad.cause)}.\n"
                f"{bad.remedy}, or pass --set on_error=skip to count it and go on."
            )
        drops, filled = Drops(), set[str]()
        documents = self._chain(block, drops, filled)
        documents, leaks = self._decontaminated(documents, drops)
        if self._masker and len(documents):
            checked = _checked(_hashes(documents.text))
            documents = with_masks(documents, self._masker, block, checked, drops)
        if documents.arrays:  # First, so that such a document has no say in what arrays there are.
            documents = drop(documents, are_empty(documents), "empty", drops)
        origins = _hashes(records.text)
        content = origins if documents.text is records.text else _hashes(documents.text)
        own = arrays_hash(documents)
        if self._treatment.is_reference:
            documents.arrays = {}
        elif len(documents):
            tokenize = partial(self._tokenize, documents, content, block)
            documents.arrays = complete(documents, tokenize, block)
            tokenless = are_empty(documents)
            documents = drop(documents, tokenless, "empty", drops)
            content, own = content[~tokenless], own[~tokenless]
        for record in np.unique(documents.records).tolist() if drops else ():
            drops.pop(record, None)
        return Encoded(block, origins, drops, filled, leaks, documents, content, own)

    def _decontaminated(self, documents: Documents, drops: Drops) -> tuple[Documents, Ints]:
        """What the job holds out may well be the benchmark itself, and is left alone."""
        if not self._finder or not self._treatment.leaks:
            return documents, np.empty((2, 0), np.int64)
        splits = documents.labels.get("split", [None] * len(documents))
        trains = [split == "train" if split else self._treatment.leaks.trains for split in splits]
        searched = np.flatnonzero(trains)
        rows, items, is_fatal = self._finder(documents.take(searched).text)
        leaks = np.unique(np.stack([documents.records[searched[rows]], items]), axis=1)
        doomed = np.isin(np.arange(len(documents)), searched[rows[is_fatal]])
        return drop(documents, doomed, "contaminated", drops), leaks

    def _tokenize(
        self, documents: Documents, content: Hashes, block: Block, rows: Ints
    ) -> pa.LargeListArray:
        documents = documents.take(rows)
        sample = _checked(content[rows])
        try:
            tokens = self._tokenizer.encode_documents(documents.text)
            wrong = self._tokenizer.first_mismatch(documents.text, tokens, sample)
        except NoTokensError as error:
            for row in np.flatnonzero(pc.equal(documents.text, error.text)):
                block.records.bad[int(documents.records[row])] = Bad.of(str(error), error.text)
            raise BadRecordError from error
        if wrong is not None:
            raise MismatchError.on(block.place(documents.records[wrong]))
        return to_lists(*tokens)


def _checked(content: Hashes) -> Ints:
    return np.flatnonzero(mix("check", *content.T) % np.uint64(CHECK_ONE_IN) == 0)


def _hashes(text: pa.LargeStringArray) -> Hashes:
    return hash_each(runs_of(*from_strings(text)))
