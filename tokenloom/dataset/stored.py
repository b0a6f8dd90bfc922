"""An open dataset and its streams. `api.py` derives the public classes from them."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tokenloom.dataset.base import DatasetReader, DocumentSequence
from tokenloom.dataset.manifest import Manifest, split_of
from tokenloom.dataset.shards import Shards
from tokenloom.dataset.texts import TextReader
from tokenloom.dataset.tokens import PairReader, Rows, TokenReader, Tokens
from tokenloom.dataset.work import DROPPED, Work, find_work, no_work
from tokenloom.document import PAIR_PARTS
from tokenloom.errors import JobError, suggest
from tokenloom.storage.location import Location

if TYPE_CHECKING:
    from tokenloom.tokenizers.tokenizer import Tokenizer

ShardId = tuple[str, int]
"""A stream's name, and a shard's number in that stream."""


def reader_for(manifest: Manifest) -> DatasetReader:
    """The reader for the kind of dataset that a manifest describes."""
    if not manifest["tokenizer"]:
        return TextReader(manifest)
    return PairReader(manifest) if manifest.get("pairs") else TokenReader(manifest)


class MaskRun(NamedTuple):
    """A range of a stream that is trained on throughout, or not at all."""

    start: int
    stop: int
    is_trained: bool | None
    """None if the dataset does not say which tokens are trained on."""
    heading: str = ""
    """In a pair, which part this is."""


class StoredStream:
    """One stream of a dataset, as sequences of tokens, rows and documents."""

    def __init__(
        self, folder: Location, reader: DatasetReader, name: str, shards: type[Shards] = Shards
    ) -> None:
        self.name = name
        self.reader = reader
        self.shards = shards(folder, reader.manifest, name)
        self.documents = DocumentSequence(self.shards, reader)

    @cached_property
    def tokens(self) -> Tokens:
        self.reader.require_tokens(self.shards.folder)
        return Tokens(self.shards)

    @cached_property
    def rows(self) -> Rows:
        self.reader.require_tokens(self.shards.folder)
        return Rows(self.shards)

    def mask_runs(self, start: int, stop: int) -> Iterator[MaskRun]:
        """Cut a range of tokens where its loss mask changes, or where a part of a pair ends."""
        if not self.reader.mask:
            yield MaskRun(start, stop, None)
            return
        values = self.shards.read(self.reader.mask, start, stop)
        if not self.reader.has_pairs:
            values = values != 0
        changes = np.flatnonzero(values[1:] != values[:-1]) + 1
        for begin, end in itertools.pairwise([0, *changes.tolist(), len(values)]):
            heading = PAIR_PARTS[values[begin]] if self.reader.has_pairs else ""
            yield MaskRun(start + begin, start + end, bool(values[begin]), heading)

    def __repr__(self) -> str:
        tokens = f", {len(self.tokens):,} tokens" if self.reader.has_tokens else ""
        return f"<Stream {self.name}: {len(self.documents):,} documents{tokens}>"


class StoredDataset(Mapping[str, StoredStream]):
    """A finished dataset, as a mapping from names to streams. Its `reader` knows its kind."""

    _stream_class = StoredStream
    _shards_class = Shards

    def __init__(self, folder: Location, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.reader = reader_for(manifest)
        self._streams = {
            name: self._stream_class(folder, self.reader, name, self._shards_class)
            for name in manifest["streams"]
        }

    @property
    def digest(self) -> str:
        """The SHA-256, in hex, that identifies the dataset's arrays and boundaries, or its texts."""
        return self.manifest["digest"]

    @property
    def path(self) -> str:
        """The dataset's folder or URL."""
        return str(self.folder)

    @property
    def vocab_size(self) -> int:
        """The number of token ids. A model's embedding needs at least this many rows."""
        return self._tokenizer_entry["vocab_size"]

    def encode(self, text: str) -> list[int]:
        """Tokenize text with the tokenizer that is stored in the dataset.

        Args:
            text: The text to tokenize.

        Returns:
            The token ids, without BOS or EOS.

        Example:
            >>> tokenloom.open("out/web").encode("Hi")  # Made with `tokenizer: bytes`.
            [72, 105]
        """
        return self.tokenizer.encode(text).tolist()

    def decode(self, ids: ArrayLike) -> str:
        """Turn token ids back into text with the tokenizer that is stored in the dataset.

        Args:
            ids: A list or a one-dimensional array of token ids.

        Returns:
            The text, with any special tokens spelled out.

        Example:
            >>> data = tokenloom.open("out/web")
            >>> data.decode(data.encode("Hello, world"))
            'Hello, world'
        """
        return self.tokenizer.decode(ids)

    def stream(self, name: str | None = None) -> StoredStream:
        """Look up a stream that the user named, raising `JobError` if there is none.

        The default is a stream that has documents, preferring train.
        """
        if name is None:
            name = min(self, key=lambda n: (not self[n].documents, split_of(n) != "train"))
        try:
            return self[name]
        except KeyError as error:
            raise JobError(error.args[0]) from None

    def dropped(self) -> list[dict[str, Any]]:
        """Read the saved samples of dropped records: a few for each reason.

        Returns:
            A dict for each sample, with its `reason`, its `text` and its origin. There are none if
            the job set `keep_dropped: false`.

        Raises:
            JobError: If the dataset's work folder, which holds them, is missing.

        Example:
            >>> [(each["reason"], each["text"]) for each in tokenloom.open("out/web").dropped()]
            [('length.too_few_chars', 'Hi')]
        """
        if not any(source["dropped"] for source in self.manifest["sources"].values()):
            return []
        if not self.work:
            raise no_work(self.folder, "The samples of dropped records are")
        return list(self.work.lines(DROPPED))

    def info(self) -> dict[str, Any]:
        """Summarize the dataset, as `tokenloom info --json` does.

        Returns:
            JSON values under `digest`, `streams`, `sources`, `benchmarks`, `tokenizer`, `seq_len`,
            `arrays`, `limit` and `format_version`. A dataset of documents has None as `tokenizer`,
            and one of tokenized preference pairs has `pairs`. If train was mixed, `mix` has its cells.

        Example:
            >>> web = tokenloom.open("out/web").info()["sources"]["web"]
            >>> web["read"] == web["kept"] + sum(web["dropped"].values())
            True
        """
        manifest = self.manifest
        tokenizer = manifest["tokenizer"]
        summary = {
            "digest": self.digest,
            "streams": {
                name: {**stream, "shards": len(stream["shards"])}
                for name, stream in manifest["streams"].items()
            },
            "sources": manifest["sources"],
            "benchmarks": manifest["benchmarks"],
            "tokenizer": tokenizer and {k: value for k, value in tokenizer.items() if k != "files"},
            "seq_len": manifest["seq_len"],
            "arrays": self.reader.array_types,
        }
        if self.reader.has_pairs:
            summary["pairs"] = True
        if "mix" in manifest:
            summary["mix"] = manifest["mix"]
        if "removals" in manifest:
            summary["removals"] = manifest["removals"]
        summary["limit"] = manifest["job"].get("limit")
        summary["format_version"] = manifest["format_version"]
        return summary

    def shard_ids(self) -> list[ShardId]:
        """Every shard of every stream, in stored order."""
        return [(name, number) for name in self for number in range(self[name].shards.count)]

    @cached_property
    def work(self) -> Work | None:
        """What the dataset's work folder holds, or None if that is missing."""
        return find_work(self.folder, self.manifest)

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from tokenloom.tokenizers.spec import TokenizerSpec
        from tokenloom.tokenizers.tokenizer import Tokenizer

        entry: dict[str, Any] = self._tokenizer_entry | {"files": self.tokenizer_files()}
        return Tokenizer(TokenizerSpec(**entry))

    def tokenizer_files(self) -> dict[str, bytes]:
        names = self._tokenizer_entry["files"]
        return {name: (self.folder / "tokenizer" / name).read() for name in names}

    @property
    def _tokenizer_entry(self) -> dict[str, Any]:
        self.reader.require_tokens(self.folder)
        return self.manifest["tokenizer"]

    def __getitem__(self, name: str) -> StoredStream:
        if name not in self._streams:
            raise KeyError(f'{self.path} has no stream "{name}". {suggest(str(name), self)}')
        return self._streams[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._streams)

    def __len__(self) -> int:
        return len(self._streams)

    def __repr__(self) -> str:
        return f"<Dataset {self.path}: {', '.join(self)}; digest {self.digest[:12]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.manifest)
