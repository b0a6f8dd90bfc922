"""`tokenloom.open`, and the `Dataset` and the streams that it returns.

They add searching and the views for trainers to the classes of `dataset/`, on which both are built.
Each is imported when it is first called, so that opening a dataset imports neither Arrow nor PyTorch.
"""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from tokenloom.dataset.manifest import read_manifest
from tokenloom.dataset.stored import StoredDataset, StoredStream
from tokenloom.errors import TokenloomError
from tokenloom.storage.location import Location

if TYPE_CHECKING:
    import datasets

    from tokenloom.loader.batch import PairExamples, RowExamples
    from tokenloom.search.searcher import Searcher


class Stream(StoredStream):
    """One split of a dataset, or one folder of a split, as `data[name]` returns it.

    Its sequences can be indexed, sliced and iterated, and read only what is asked for. Do not
    write to the arrays that they return: most are views of memory-mapped files.

    Attributes:
        name: `SPLIT` or `SPLIT/NAME`.
        tokens: All tokens as one sequence, padding included. A slice is a NumPy array.
        rows: The training rows, each a dict of arrays. Empty unless the job has a `seq_len`.
        documents: The documents, each with its origin and its tokens. In a dataset made without a
            tokenizer each has its `text` instead, and `tokens` and `rows` raise `JobError`.

    Example:
        >>> train = tokenloom.open("out/web")["train"]
        >>> train.tokens[10:20].shape
        (10,)
        >>> list(train.rows[0])
        ['input_ids']
        >>> train.documents[0].source
        'web'
    """

    def to_torch(self, seq_len: int | None = None) -> "RowExamples | PairExamples":
        """View the rows as a map-style PyTorch dataset, for Hugging Face's `Trainer` and the like.

        Nothing is copied until a row is read. The trainer shuffles the rows and shares them out.

        Args:
            seq_len: The length of a row. By default the dataset's. A dataset packed as `stream` or
                `concat` can be cut to any length.

        Returns:
            A dataset of dicts with a `Loader`'s keys: `input_ids`, `labels` and `position_ids` as
            int64 tensors, and any other arrays. Its `flatten` is a collator for FlashAttention.
            Each preference pair is a dict of `prompt_ids`, `chosen_ids` and `rejected_ids`.

        Example:
            >>> tokenloom.open("out/web")["train"].to_torch(seq_len=32)[0]["labels"].shape
            torch.Size([32])
        """
        from tokenloom.loader.batch import PairExamples, RowExamples

        if self.reader.has_pairs and seq_len is None:
            return PairExamples(self)
        return RowExamples(self, seq_len)

    def to_datasets(self, seq_len: int | None = None) -> "datasets.Dataset":
        """Copy the stream into the cache of Hugging Face's `datasets`, once, and open it there.

        Args:
            seq_len: As for `to_torch`.

        Returns:
            A memory-mapped `datasets.Dataset` with the rows of `to_torch`. Without any `seq_len` it
            has a row for each document: `input_ids` and `labels`, a preference pair's three arrays, or
            the columns of a dataset that was made without a tokenizer.

        Example:
            >>> tokenloom.open("out/web")["train"].to_datasets().column_names
            ['input_ids', 'labels', 'position_ids']
        """
        from tokenloom.loader.tables import to_datasets

        return to_datasets(self, seq_len)

    def to_ray(self, seq_len: int | None = None) -> Any:
        """View the stream as a lazy Ray `Dataset`, whose tasks read the shards themselves.

        It uses the Ray that is running. If none is, a private one starts, and lasts until exit.

        Args:
            seq_len: As for `to_torch`.

        Returns:
            A `ray.data.Dataset` with the rows of `to_datasets`, in their stored order.

        Example:
            >>> tokenloom.open("out/web")["train"].to_ray().columns()  # doctest: +SKIP
            ['input_ids', 'labels', 'position_ids']
        """
        from tokenloom.loader.tables import to_ray

        return to_ray(self, seq_len)


class Dataset(StoredDataset):
    """A finished dataset, as a read-only mapping from names to streams.

    Get one from `tokenloom.open` or `tokenloom.run`. Files are opened when they are first read,
    and pickling it copies no tokens, so it is cheap to send to worker processes.

    Attributes:
        manifest: The content of `manifest.json`, as `docs/reference/format.md` describes it.

    Example:
        >>> data = tokenloom.open("out/web")
        >>> list(data)
        ['train']
        >>> text = data.decode(data["train"].documents[0].tokens)
    """

    _stream_class = Stream

    def __getitem__(self, name: str) -> Stream:
        return cast(Stream, super().__getitem__(name))

    def search(
        self,
        text: str,
        *,
        limit: int = 20,
        loose: bool = False,
        batch_size: int | None = None,
        seed: int = 0,
        world_size: int = 1,
        epochs: int | None = None,
        steps: int | None = None,
        seq_len: int | None = None,
        stream: Any = None,
        state: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Find every occurrence of a text within a document, however the tokenizer cut it.

        It reads the whole dataset, unless `tokenloom index` has been run on it.

        Args:
            text: What to look for, in a document's text, the rest of its chat and its kept columns.
            limit: How many matches to list. All are counted.
            loose: Whether the text also matches in another case, spacing or punctuation.
            batch_size, seed, world_size, epochs, steps, seq_len, stream: A `Loader`'s arguments. With
                `batch_size`, each match also has the `step` and the `rank` that read it.
            state: A batch's `state`, in place of those arguments, for the steps up to that batch.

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
        from tokenloom.loader.replay import Training

        training = None
        if batch_size is not None or state is not None:
            training = Training(
                batch_size, seed, world_size, epochs, steps, seq_len, stream, 0, state
            )
        return self._searcher.search(text, limit, seq_len, training, loose)

    @cached_property
    def _searcher(self) -> "Searcher":
        from tokenloom.search.searcher import Searcher

        return Searcher(self)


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
