"""`tokenloom.open`."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tokenloom.dataset.lines import json_lines
from tokenloom.dataset.manifest import DROPPED, Manifest, read_manifest, split_of
from tokenloom.dataset.sequences import Documents, Rows, Tokens
from tokenloom.dataset.shards import Shards
from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.storage.location import Location

if TYPE_CHECKING:
    from tokenloom.tokenizers.tokenizer import Tokenizer


class Stream:
    def __init__(self, folder: Location, manifest: Manifest, name: str) -> None:
        self._shards = shards = Shards(folder, manifest, name)
        self.name = name
        self.tokens, self.rows, self.documents = Tokens(shards), Rows(shards), Documents(shards)

    def __repr__(self) -> str:
        return (
            f"<Stream {self.name}: {len(self.documents):,} documents, {len(self.tokens):,} tokens>"
        )


class Dataset(Mapping[str, Stream]):
    """A finished dataset: its streams by name. Files are opened when they are first read."""

    def __init__(self, folder: Location, manifest: Manifest) -> None:
        self._folder, self.manifest = folder, manifest
        self._streams = {name: Stream(folder, manifest, name) for name in manifest["streams"]}

    @property
    def digest(self) -> str:
        return self.manifest["digest"]

    @property
    def path(self) -> str:
        return str(self._folder)

    @property
    def vocab_size(self) -> int:
        return self.manifest["tokenizer"]["vocab_size"]

    def encode(self, text: str) -> list[int]:
        """The text's tokens under the dataset's own tokenizer, without BOS or EOS."""
        return self._tokenizer.encode(text).tolist()

    def decode(self, ids: ArrayLike) -> str:
        return self._tokenizer.decode(ids)

    def stream(self, name: str | None = None) -> Stream:
        """`self[name]` for a name that a user typed. By default train, or the first with documents."""
        if name is None:
            name = min(self, key=lambda n: (not self[n].documents, split_of(n) != "train"))
        try:
            return self[name]
        except KeyError as error:
            raise JobError(error.args[0]) from None

    def dropped(self) -> list[dict[str, Any]]:
        """The saved samples of what each reason dropped."""
        return list(json_lines(self._folder, self.manifest, DROPPED))

    def info(self) -> dict[str, Any]:
        """What `tokenloom info --json` prints."""
        manifest = self.manifest
        return {
            "digest": self.digest,
            "streams": {
                n: {**s, "shards": len(s["shards"])} for n, s in manifest["streams"].items()
            },
            "sources": manifest["sources"],
            "benchmarks": manifest["benchmarks"],
            "tokenizer": {
                key: value for key, value in manifest["tokenizer"].items() if key != "files"
            },
            "seq_len": manifest["seq_len"],
            "arrays": {name: array["dtype"] for name, array in manifest["arrays"].items()},
            "limit": manifest["job"].get("limit"),
            "format_version": manifest["format_version"],
        }

    def __getitem__(self, name: str) -> Stream:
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
        return Dataset, (self._folder, self.manifest)

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tokenloom.tokenizers.spec import TokenizerSpec
        from tokenloom.tokenizers.tokenizer import Tokenizer

        entry: dict[str, Any] = self.manifest["tokenizer"] | {"files": self._tokenizer_files()}
        return Tokenizer(TokenizerSpec(**entry))

    def _tokenizer_files(self) -> dict[str, bytes]:
        names = self.manifest["tokenizer"]["files"]
        return {name: (self._folder / "tokenizer" / name).read() for name in names}


def open_dataset(
    path: str | os.PathLike[str],
    *,
    vocab_size: int | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Dataset:
    """Open a dataset in a folder or at a URL.

    `vocab_size` is the model's. It may be larger than the tokenizer's, as padded embeddings are.
    """
    folder = Location.of(path, storage_options)
    data = Dataset(folder, read_manifest(folder))
    if vocab_size is not None and vocab_size < data.vocab_size:
        raise TokenloomError(
            f"{folder} has a vocabulary of {data.vocab_size:,} ({data.manifest['tokenizer']['name']}), "
            f"which a model with {vocab_size:,} cannot read. Build it with the model's tokenizer."
        )
    return data
