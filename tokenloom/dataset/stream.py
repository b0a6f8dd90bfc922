"""`Stream`: one split of an open dataset, as tokens, rows or documents."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from tokenloom.dataset.manifest import Manifest, no_tokens
from tokenloom.dataset.sequences import Documents, Rows, Tokens
from tokenloom.dataset.shards import Shards
from tokenloom.dataset.texts import TextDocuments
from tokenloom.storage.location import Location

if TYPE_CHECKING:
    import datasets

    from tokenloom.loader.examples import Examples, PairExamples


class Stream:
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

    def __init__(self, folder: Location, manifest: Manifest, name: str) -> None:
        self._shards = shards = Shards(folder, manifest, name)
        self.name = name
        self.documents = Documents(shards) if manifest["tokenizer"] else TextDocuments(shards)

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self._token_shards)

    @cached_property
    def rows(self) -> Rows:
        return Rows(self._token_shards)

    def to_torch(self, seq_len: int | None = None) -> "Examples | PairExamples":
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
        from tokenloom.loader.examples import Examples, PairExamples

        if self._shards.manifest.get("pairs") and seq_len is None:
            return PairExamples(self)
        return Examples(self, seq_len)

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

    @property
    def _token_shards(self) -> Shards:
        if not self._shards.manifest["tokenizer"]:
            raise no_tokens(self._shards.folder)
        return self._shards

    def __repr__(self) -> str:
        tokens = f", {len(self.tokens):,} tokens" if self._shards.manifest["tokenizer"] else ""
        return f"<Stream {self.name}: {len(self.documents):,} documents{tokens}>"
