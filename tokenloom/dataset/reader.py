"""`tokenloom.open`, and the `Dataset` that it returns."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tokenloom.dataset.manifest import Manifest, no_tokens, read_manifest, split_of
from tokenloom.dataset.pairs import array_types
from tokenloom.dataset.stream import Stream
from tokenloom.dataset.work import DROPPED, Work, find_work, no_work
from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.storage.location import Location

if TYPE_CHECKING:
    from tokenloom.tokenizers.tokenizer import Tokenizer
    from tokenloom.tools.search.search import Searcher


class Dataset(Mapping[str, Stream]):
    """A finished dataset, as a read-only mapping from names to streams.

    Get one from `tokenloom.open` or `tokenloom.run`. Files are opened when they are first read,
    and pickling it copies no tokens, so it is cheap to send to worker processes.

    Attributes:
        manifest: The content of `manifest.json`, as `docs/format.md` specifies it.

    Example:
        >>> data = tokenloom.open("out/web")
        >>> list(data)
        ['train']
        >>> text = data.decode(data["train"].documents[0].tokens)
    """

    def __init__(self, folder: Location, manifest: Manifest) -> None:
        self._folder, self.manifest = folder, manifest
        self._streams = {name: Stream(folder, manifest, name) for name in manifest["streams"]}

    @property
    def digest(self) -> str:
        """The SHA-256, in hex, that identifies the dataset's arrays and boundaries, or its texts."""
        return self.manifest["digest"]

    @property
    def path(self) -> str:
        """The dataset's folder or URL."""
        return str(self._folder)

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
        return self._tokenizer.encode(text).tolist()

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
        return self._tokenizer.decode(ids)

    def stream(self, name: str | None = None) -> Stream:
        """Look up a stream that the user named, raising `JobError` if there is none.

        The default is a stream that has documents, preferring train.
        """
        if name is None:
            name = min(self, key=lambda n: (not self[n].documents, split_of(n) != "train"))
        try:
            return self[name]
        except KeyError as error:
            raise JobError(error.args[0]) from None

    def search(
        self,
        text: str,
        *,
        limit: int = 20,
        loose: bool = False,
        batch_size: int | None = None,
        seed: int = 0,
        world_size: int = 1,
        epochs: int = 1,
        seq_len: int | None = None,
        stream: Any = None,
    ) -> dict[str, Any]:
        """Find every occurrence of a text within a document, however the tokenizer cut it.

        It reads the whole dataset, unless `tokenloom index` has been run on it.

        Args:
            text: What to look for, in a document's text, the rest of its chat and its kept columns.
            limit: How many matches to list. All are counted.
            loose: Whether the text also matches in another case, spacing or punctuation.
            batch_size, seed, world_size, epochs, seq_len, stream: A `Loader`'s arguments. With
                `batch_size`, each match also has the `step` and the `rank` that read it.

        Returns:
            The `count`, and `matches` with each one's `stream`, `position`, `row`, `source`, `file`,
            `record` and more, as `tokenloom search --json` prints them.

        Raises:
            JobError: If `text` is empty.

        Example:
            >>> found = tokenloom.open("out/web").search("e", limit=1)
            >>> found["count"] > 1, [match["file"] for match in found["matches"]]
            (True, ['corpus/pages.jsonl'])
        """
        from tokenloom.tools.search.training import Training

        loader = (seed, world_size, epochs, seq_len, stream)
        training = None if batch_size is None else Training(batch_size, *loader)
        return self._searcher.search(text, limit, seq_len, training, loose)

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
        if not self._work:
            raise no_work(self._folder, "The samples of dropped records are")
        return list(self._work.lines(DROPPED))

    def info(self) -> dict[str, Any]:
        """Summarize the dataset, as `tokenloom info --json` does.

        Returns:
            JSON values under `digest`, `streams`, `sources`, `benchmarks`, `tokenizer`, `seq_len`,
            `arrays`, `limit` and `format_version`. A dataset of documents has None as `tokenizer`,
            and one of tokenized preference pairs has `pairs`.

        Example:
            >>> web = tokenloom.open("out/web").info()["sources"]["web"]
            >>> web["read"] == web["kept"] + sum(web["dropped"].values())
            True
        """
        manifest, tokenizer = self.manifest, self.manifest["tokenizer"]
        return {
            "digest": self.digest,
            "streams": {
                n: {**s, "shards": len(s["shards"])} for n, s in manifest["streams"].items()
            },
            "sources": manifest["sources"],
            "benchmarks": manifest["benchmarks"],
            "tokenizer": tokenizer and {k: value for k, value in tokenizer.items() if k != "files"},
            "seq_len": manifest["seq_len"],
            "arrays": array_types(manifest),
            **({"pairs": True} if manifest.get("pairs") else {}),
            **({"removals": manifest["removals"]} if "removals" in manifest else {}),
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

    @property
    def _tokenizer_entry(self) -> dict[str, Any]:
        if not self.manifest["tokenizer"]:
            raise no_tokens(self.path)
        return self.manifest["tokenizer"]

    @cached_property
    def _work(self) -> Work | None:
        return find_work(self._folder, self.manifest)

    @cached_property
    def _searcher(self) -> "Searcher":
        from tokenloom.tools.search.search import Searcher

        return Searcher(self)

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tokenloom.tokenizers.spec import TokenizerSpec
        from tokenloom.tokenizers.tokenizer import Tokenizer

        entry: dict[str, Any] = self._tokenizer_entry | {"files": self._tokenizer_files()}
        return Tokenizer(TokenizerSpec(**entry))

    def _tokenizer_files(self) -> dict[str, bytes]:
        names = self._tokenizer_entry["files"]
        return {name: (self._folder / "tokenizer" / name).read() for name in names}


def open_dataset(
    path: str | os.PathLike[str],
    *,
    vocab_size: int | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Dataset:
    """Open a finished dataset. Only its manifest is read until you ask for data.

    Args:
        path: The dataset's folder or fsspec URL.
        vocab_size: Your model's vocabulary size, to check that it can read the dataset. It may be
            larger than the tokenizer's, as padded embeddings are.
        storage_options: fsspec's options for the URL, such as an endpoint or credentials.

    Returns:
        The `Dataset`, a mapping from names to streams.

    Raises:
        TokenloomError: If `path` holds no finished dataset, its format is newer than this release,
            or `vocab_size` is too small.

    Example:
        >>> data = tokenloom.open("out/web", vocab_size=50304)
        >>> first_tokens = data["train"].tokens[:1024]
    """
    folder = Location.of(path, storage_options)
    data = Dataset(folder, read_manifest(folder))
    if vocab_size is not None and vocab_size < data.vocab_size:
        raise TokenloomError(
            f"{folder} has a vocabulary of {data.vocab_size:,} ({data.manifest['tokenizer']['name']}), "
            f"which a model with {vocab_size:,} cannot read. Build it with the model's tokenizer."
        )
    return data
