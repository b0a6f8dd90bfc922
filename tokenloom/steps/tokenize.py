"""The step that gives each document its tokens, and completes the arrays that earlier steps set."""

import importlib.metadata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from tokenloom.arrays import (
    Array,
    Ints,
    are_valid,
    column,
    expand,
    flatten,
    from_lists,
    from_strings,
    nest,
    offsets_of,
    runs_of,
    to_arrow,
    to_lists,
    to_numpy,
    with_columns,
)
from tokenloom.document import LOSS_MASK
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Hashes, fingerprint, hash_each, mix
from tokenloom.readers.base import Bad
from tokenloom.steps.documents import EMPTY, Documents
from tokenloom.steps.members import marked_members
from tokenloom.steps.step import Context, Recipe, Step, Transform
from tokenloom.tokenizers.base import MismatchError, NoTokensError, NotSpecialError
from tokenloom.tokenizers.marked import has_tokens, in_order
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

CHECK_ONE_IN = 2000
"""The share of documents, chosen by content, that the reference tokenizer checks."""
FAST_RATE = 80e6
WORD_CACHE_RATE = 25e6
REFERENCE_RATE = 3e6
"""Bytes of text a second on one core, reading and storing included."""
UNMASKED = -1
"""What `untrained_heads` gives for a document all of whose tokens are trained on."""


def tokenizer_fingerprint(spec: TokenizerSpec, backend: str) -> str:
    library = {"huggingface": "tokenizers", "tiktoken": "tiktoken"}.get(spec.kind)
    version = library and importlib.metadata.version(library)
    # Whoever asks for the reference backend distrusts the fast path, and so its parts too.
    return fingerprint(spec.fingerprint, version, backend == "reference")


def tokenizing_seconds(context: Context) -> float:
    """For each byte."""
    if context.fast and context.tokenizer.caches_words:
        return 1 / WORD_CACHE_RATE
    is_fast = context.fast or (context.spec and context.spec.kind == "bytes")
    return 1 / (FAST_RATE if is_fast else REFERENCE_RATE)


@dataclass(frozen=True)
class Tokenize(Step):
    tokenizer: str
    """The tokenizer's fingerprint."""
    is_reference: bool
    """Whether the documents are only there to be matched by dedup, and so need no tokens."""

    @property
    def recipe(self) -> Recipe:
        return {"the tokenizer": fingerprint(self.tokenizer, self.is_reference)}

    def seconds_per_byte(self, context: Context) -> float:
        return tokenizing_seconds(context)

    def start(self, context: Context) -> Transform:
        return partial(self._tokenize, context.tokenizer)

    def _tokenize(self, tokenizer: DocumentTokenizer, documents: Documents) -> Documents:
        if documents.arrays:  # First, so that such a document has no say in what arrays there are.
            documents = documents.drop(_are_empty(documents), EMPTY)
        signals = documents.signals | {"arrays_hash": arrays_hash(documents)}
        documents = replace(documents, signals=signals)
        while len(documents) and not self.is_reference:
            try:
                if documents.members is not None:
                    documents = counted(tokenizer, documents, np.ones(len(documents), bool))
                documents.arrays = _complete(documents, partial(_tokens, tokenizer, documents))
                return documents.drop(_are_empty(documents), EMPTY)
            except NoTokensError as error:
                documents = reject_untokenizable(documents, documents.text, error)
        return replace(documents, arrays={})


def rows_to_check(content: Hashes) -> Ints:
    """The texts that the reference tokenizes too, to catch a fault of the fast path."""
    return np.flatnonzero(mix("check", *content.T) % np.uint64(CHECK_ONE_IN) == 0)


def reject_untokenizable(documents: Documents, texts: pa.Array, error: NoTokensError) -> Documents:
    """Treat as bad the records whose text, among `texts`, the tokenizer could not encode."""
    rows = np.flatnonzero(pc.equal(texts, error.text))
    records = documents.records[rows if len(rows) else [0]].tolist()
    return documents.reject(dict.fromkeys(records, Bad.of(str(error), error.text)))


def counted(tokenizer: DocumentTokenizer, documents: Documents, is_plain: Array) -> Documents:
    """The documents with the tokens of the plain ones in `counted`, for the last step to use again."""
    if documents.members is not None and documents.counted is None:
        tokens, members = _encode_joined(tokenizer, documents)
        documents = replace(documents, members=members)
    else:
        plain = np.flatnonzero(is_plain)
        tokens = to_lists(np.empty(0, tokenizer.dtype), np.zeros(len(documents) + 1, np.int64))
        if len(plain):
            made = _tokens(tokenizer, documents, plain)
            tokens = made if is_plain.all() else _with_rows(tokens, plain, made)
    fields = [to_arrow(_text_keys(documents) * is_plain), tokens]
    return replace(documents, counted=pa.StructArray.from_arrays(fields, ["key", "tokens"]))


def _text_keys(documents: Documents) -> Hashes:
    """A hash of all that decides each document's tokens."""
    keys = documents.content[:, 0].copy()
    if documents.placed is not None:
        keys[documents.have_placed()] = hash_each(
            runs_of(*from_strings(documents.placed.drop_null()))
        )[:, 0]
    return keys


def _tokens(tokenizer: DocumentTokenizer, documents: Documents, rows: Ints) -> pa.LargeListArray:
    documents = documents.take(rows)
    if documents.counted is None:
        return _encode(tokenizer, documents)
    keys, tokens = documents.counted.flatten()
    changed = np.flatnonzero(to_numpy(keys) != _text_keys(documents))
    if not len(changed):
        return tokens
    return _with_rows(tokens, changed, _encode(tokenizer, documents.take(changed)))


@contextmanager
def _naming_the_place(documents: Documents) -> Iterator[None]:
    try:
        yield
    except NotSpecialError as error:
        place = documents.place(error.row)
        raise TokenloomError(f"{place}: a step placed a token, but {error}") from None


def _encode_joined(
    tokenizer: DocumentTokenizer, documents: Documents
) -> tuple[pa.LargeListArray, pa.LargeListArray]:
    """The documents' tokens, and their members with the place of each among those.

    Each member is tokenized alone. No token then belongs to two records, so one can be taken out.
    """
    members, firsts = flatten(documents.members)
    owners, numbers = expand(np.diff(firsts))
    marked = marked_members(documents)
    with _naming_the_place(documents):
        ids, cuts = tokenizer.encode_marked(marked, numbers == 0, documents.text, owners)
    content = np.stack([column(members, "content_high"), column(members, "content_low")], axis=1)
    is_fast = tokenizer.on_reference is not tokenizer
    for number in rows_to_check(content).tolist() if is_fast else ():
        one = slice(number, number + 1)
        arguments = marked[one], numbers[one] == 0, documents.text, owners[one]
        expected, _ = tokenizer.on_reference.encode_marked(*arguments)
        if not np.array_equal(ids[cuts[number] : cuts[number + 1]], expected):
            raise MismatchError.on(documents.place(owners[number]))
    starts = cuts[:-1] - cuts[firsts[owners]] + (tokenizer.bos is not None)
    members = with_columns(members, offset=starts, length=np.diff(cuts))
    return to_lists(*tokenizer.with_ends((ids, cuts[firsts]))), nest(members, firsts)


def _encode(tokenizer: DocumentTokenizer, documents: Documents) -> pa.LargeListArray:
    with _naming_the_place(documents):
        tokens = tokenizer.encode_documents(documents.text, documents.placed)
    checked = rows_to_check(documents.content)
    wrong = tokenizer.first_mismatch(documents.text, tokens, checked, documents.placed)
    if wrong is not None:
        raise MismatchError.on(documents.place(wrong))
    return to_lists(*tokens)


def _complete(
    documents: Documents, tokenize: Callable[[Ints], pa.LargeListArray]
) -> dict[str, Any]:
    """Every array of every document: those that steps set, and the others' tokens."""
    arrays = dict(documents.arrays)
    plain = np.flatnonzero(~documents.have_arrays())
    if len(plain) == len(documents):
        return {"input_ids": tokenize(plain)}
    first = next(iter(arrays))
    if len(plain):
        if first != "input_ids":
            raise _lacking(documents.place(plain[0]), first)
        arrays[first] = _with_rows(arrays[first], plain, tokenize(plain))
    for name, lists in arrays.items():
        if not lists.null_count:
            continue
        rows = np.flatnonzero(~are_valid(lists))
        if len(rows) == len(lists) and name != first:
            continue  # Only documents that a later filter dropped had it.
        if name != LOSS_MASK:
            raise _lacking(documents.place(rows[0]), name)
        offsets = offsets_of(lengths_of(arrays[first])[rows])
        arrays[name] = _with_rows(lists, rows, to_lists(np.ones(offsets[-1], np.uint8), offsets))
    others = sorted(n for n in arrays if n != first and not arrays[n].null_count)
    return {name: arrays[name] for name in (first, *others)}


def lengths_of(lists: pa.LargeListArray) -> Ints:
    return np.diff(from_lists(lists)[1])


def arrays_hash(documents: Documents) -> Hashes:
    """Tells apart documents of equal text. Tokens that come from the text alone add nothing.

    A placed token differs from its string, but a rearranged text is still a copy of the original.
    """
    total = np.zeros(len(documents), np.uint64)
    if documents.placed is not None:
        for row, marked in enumerate(documents.placed.to_pylist()):
            if marked and has_tokens(marked):
                total[row] = xxhash.xxh3_64_intdigest(in_order(marked))
    for name, lists in documents.arrays.items():
        hashes = mix(name, *hash_each(runs_of(*from_lists(lists))).T)
        total += np.where(np.asarray(lists.is_valid()), hashes, np.uint64(0))
    return total


def _with_rows(lists: pa.LargeListArray, rows: Ints, others: pa.Array) -> pa.LargeListArray:
    positions = np.arange(len(lists))
    positions[rows] = len(lists) + np.arange(len(rows))
    return pc.take(pa.concat_arrays([lists, others]), positions)


def _lacking(place: str, name: str) -> TokenloomError:
    return TokenloomError(
        f'{place}: the document has no array "{name}", though others do. '
        f"Have the step set the same arrays on all; only {LOSS_MASK} may be left out."
    )


def _are_empty(documents: Documents) -> Any:
    """Which documents have an array of tokens that is empty."""
    first = next(iter(documents.arrays.values()))
    return (lengths_of(first) == 0) & are_valid(first)


def untrained_heads(masks: pa.LargeListArray) -> Ints:
    """How many tokens come before the first that is trained on, or UNMASKED if all are."""
    values, offsets = from_lists(masks)
    starts, ends = offsets[:-1], offsets[1:]

    def first(marked: Array) -> Ints:
        positions = np.append(np.flatnonzero(marked), len(values))
        return np.minimum(positions[np.searchsorted(positions, starts)], ends)

    return np.where(first(values == 0) == ends, UNMASKED, first(values != 0) - starts)
