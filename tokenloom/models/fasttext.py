"""Reads, writes and runs a fastText classifier, `.bin` or `.ftz`.

The file holds a header, a dictionary of words and labels, an input matrix with a row for each word
and each bucket of n-grams, and an output matrix with a row for each label.

The file is mapped into memory. To replace a model while a job runs, move a new file over it, and never
write into it.
"""

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, from_strings
from tokenloom.errors import JobError
from tokenloom.models.base import Precision, Predict
from tokenloom.storage.mapping import map_file

if TYPE_CHECKING:
    from tokenloom.kernels.fasttext import Dictionary

MAGIC = 793712314
VERSION = 12
SUPERVISED = 3
HIERARCHICAL, SOFTMAX = 1, 3
"""Two of the kinds of `loss`. With the others, each label has a sigmoid of its own."""
LABEL = "__label__"
_HEADER = struct.Struct("<14id3i2q")
_AFTER_WORD = struct.Struct("<xq?")
_ENTRY = rb"[^\0]*+\0.{9}"
_CENTROIDS = 256


class Header(NamedTuple):
    """The defaults are the library's, for the fields that only its training reads."""

    magic: int = MAGIC
    version: int = VERSION
    dim: int = 1
    window: int = 5
    epochs: int = 5
    min_count: int = 1
    negatives: int = 5
    word_ngrams: int = 1
    loss: int = SOFTMAX
    model: int = SUPERVISED
    buckets: int = 0
    shortest: int = 0
    longest: int = 0
    update_rate: int = 100
    sampling: float = 1e-4
    entries: int = 0
    words: int = 0
    labels: int = 0
    tokens: int = 0
    kept_buckets: int = -1
    """How many buckets are left in a pruned model."""


class Quantized(NamedTuple):
    """A matrix of a `.ftz` file. Each of a row's `codes` chooses `width` columns of `centroids`."""

    codes: Array
    norms: Array
    centroids: Array
    width: int


@dataclass(frozen=True)
class ModelFile:
    """The large arrays are views of the mapped file, which all processes of a machine share."""

    header: Header
    entries: Array
    labels: list[tuple[str, int]]
    """Each one's name, without fastText's prefix, and its count in the training data."""
    kept_buckets: Array
    """Pairs of a bucket and its row."""
    input: Array | Quantized
    output: Array | Quantized


def is_fasttext(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == struct.pack("<i", MAGIC)


def read_model(path: Path) -> ModelFile:
    """Raises `JobError` unless the file is whole. The kernels rely on the sizes checked here."""
    with path.open("rb") as file:
        reader = _Reader(map_file(file.fileno()))
    try:
        header = Header(*reader.unpack(_HEADER.format))
        _check(header.magic == MAGIC and header.version <= VERSION)
        if header.model != SUPERVISED:
            raise JobError(f"{path} holds word vectors, and no classifier. Use a supervised model.")
        if header.version < VERSION:  # The library ignores these in older classifiers.
            header = header._replace(longest=0)
        return _read_rest(reader, header)
    except (ValueError, OverflowError, struct.error):
        raise JobError(
            f"{path} is not a whole fastText model. Copy or download it again."
        ) from None


def dictionary_of(words: Sequence[bytes], labels: Sequence[str]) -> bytes:
    entries = [word + _AFTER_WORD.pack(1, False) for word in words]
    return b"".join(entries + [f"{LABEL}{n}".encode() + _AFTER_WORD.pack(1, True) for n in labels])


def model_bytes(header: Header, dictionary: bytes, input: Array, output: Array) -> bytes:
    matrices = (
        struct.pack("<?2q", False, *m.shape) + m.astype("<f4").tobytes() for m in (input, output)
    )
    return b"".join([_HEADER.pack(*header), dictionary, *matrices])


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.at = 0

    def unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values

    def array(self, dtype: str, *shape: int) -> Array:
        _check(min(shape) >= 0)
        values = np.frombuffer(self.data, dtype, math.prod(shape), self.at)
        self.at += values.nbytes
        return values.reshape(shape)

    def entries(self, count: int) -> memoryview:
        found = re.compile(b"(?:%b){%d}+" % (_ENTRY, count), re.S).match(self.data, self.at)
        if not found:
            raise ValueError
        self.at = found.end()
        return self.data[found.start() : found.end()]


def _read_rest(reader: _Reader, header: Header) -> ModelFile:
    has_ngrams = header.word_ngrams > 1 or header.longest > 0
    _check(min(header.dim, header.labels, header.word_ngrams) > 0 and header.buckets >= has_ngrams)
    _check(header.words >= 0 and header.entries == header.words + header.labels)
    start = reader.at
    labels = []
    reader.entries(header.words)
    for entry in re.findall(_ENTRY, reader.entries(header.labels), re.S):
        name = entry[: -_AFTER_WORD.size]
        count, _ = _AFTER_WORD.unpack_from(entry, len(name))
        labels.append((name.decode(errors="replace").removeprefix(LABEL), count))
    entries = np.frombuffer(reader.data[start : reader.at], np.uint8)
    kept = reader.array("<u4", max(header.kept_buckets, 0), 2)
    _check(bool((kept < [header.buckets, len(kept)]).all()))
    buckets = header.buckets if has_ngrams and header.kept_buckets < 0 else len(kept)
    (is_quantized,) = reader.unpack("?")
    input = _matrix(reader, is_quantized, header.words + buckets, header.dim)
    output = _matrix(reader, reader.unpack("?")[0] and is_quantized, header.labels, header.dim)
    return ModelFile(header, entries, labels, kept, input, output)


def _matrix(reader: _Reader, is_quantized: bool, needed_rows: int, dim: int) -> Array | Quantized:
    has_norms = is_quantized and reader.unpack("?")[0]
    rows, columns = reader.unpack("<2q")
    _check(rows >= needed_rows and columns == dim)
    if not is_quantized:
        return reader.array("<f4", rows, dim)
    codes = reader.array("u1", *reader.unpack("<i"))
    centroids, width = _centroids(reader, dim)
    norms = np.ones(rows, np.float32)
    if has_norms:
        norm_codes = reader.array("u1", rows)
        norms = _centroids(reader, 1)[0][norm_codes, 0]
    return Quantized(codes.reshape(rows, -(-dim // width)), norms, centroids, width)


def _centroids(reader: _Reader, dim: int) -> tuple[Array, int]:
    """A row for each code, with the sub-quantizers side by side, and how wide each of those is."""
    columns, _, width, _ = reader.unpack("<4i")
    _check(columns == dim and width > 0)
    widths = [min(width, dim - first) for first in range(0, dim, width)]
    return np.hstack([reader.array("<f4", _CENTROIDS, each) for each in widths]), width


def _check(is_sound: bool) -> None:
    if not is_sound:
        raise ValueError


class FastText:
    """A `Classifier` that runs from its mapped file."""

    libraries = ()

    def __init__(self, path: Path, pinned: str | None = None) -> None:
        self._file = read_model(path)
        self.reference = str(path)
        self.pinned = pinned or str(path)
        self.labels = [name for name, _ in self._file.labels]

    def load(self, on_gpu: bool = False, precision: Precision = "float32") -> Predict:
        file = self._file
        labels = np.arange(len(self.labels), dtype=np.int32)
        weights = _sum_rows(labels, np.arange(len(labels) + 1), file.output).T.copy()
        dictionary = indexed(file.header, file.entries, file.kept_buckets)
        children = _huffman_tree([count for _, count in file.labels])
        return partial(self._predict, dictionary, weights, children)

    def _predict(
        self, dictionary: "Dictionary", weights: Array, children: Ints, texts: pa.LargeStringArray
    ) -> Array:
        from tokenloom.kernels import fasttext

        rows, offsets = fasttext.features(*from_strings(texts), dictionary)
        outputs = fasttext.outputs(_sum_rows(rows, offsets, self._file.input), offsets, weights)
        if self._file.header.loss == SOFTMAX:
            fasttext.softmax(outputs)
        elif self._file.header.loss == HIERARCHICAL:
            fasttext.hierarchical(outputs, children)
        else:
            fasttext.one_versus_all(outputs)
        return np.minimum(outputs, 1)  # fastText adds 0.00001 to every probability.


def indexed(header: Header, entries: Array, kept_buckets: Array | None = None) -> "Dictionary":
    """A model's dictionary, with the tables that the kernel looks words and buckets up in."""
    from tokenloom.kernels.fasttext import Dictionary, index_entries

    rows = np.full(header.buckets if header.kept_buckets >= 0 else 0, -1, np.int32)
    if kept_buckets is not None:
        rows[kept_buckets[:, 0]] = kept_buckets[:, 1]
    ngrams = header.word_ngrams, header.shortest, header.longest
    tables = index_entries(entries, header.entries)
    return Dictionary(entries, *tables, header.words, header.buckets, rows, *ngrams)


def _sum_rows(rows: Array, offsets: Ints, matrix: Array | Quantized) -> Array:
    from tokenloom.kernels.fasttext import sum_quantized_rows, sum_rows

    if isinstance(matrix, Quantized):
        return sum_quantized_rows(rows, offsets, *matrix)
    return sum_rows(rows, offsets, matrix)


def _huffman_tree(counts: list[int]) -> Ints:
    """The two children of each inner node. The labels come first, the commonest first of all."""
    labels = len(counts)
    counts = list(counts)
    children: list[int] = []
    leaf, node = labels - 1, labels
    for _ in range(2 * (labels - 1)):
        if leaf >= 0 and (node == len(counts) or counts[leaf] < counts[node]):
            children.append(leaf)
            leaf -= 1
        else:
            children.append(node)
            node += 1
        if len(children) % 2 == 0:
            counts.append(counts[children[-2]] + counts[children[-1]])
    return np.array(children, np.int64).reshape(-1, 2)
