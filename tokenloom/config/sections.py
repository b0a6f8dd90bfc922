"""The models of a job's top-level sections, other than its sources. The reference is generated from them."""

import os
from collections import Counter
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from tokenloom.config.amounts import parse_amount
from tokenloom.config.source import FormatConfig
from tokenloom.config.values import (
    ColumnName,
    Config,
    Count,
    Name,
    Path,
    Token,
    gather,
    listed,
    shorthand,
)

IN_TOKENS = BeforeValidator(partial(parse_amount, default="tokens"))
"""Parses an amount, and takes a bare number for tokens."""


class TokenizerConfig(Config):
    """The `tokenizer` section: which tokenizer to use, and its special tokens."""

    name: Path
    """A Hugging Face name or folder, a `tokenizer.json`, `tiktoken:NAME` or `bytes`."""
    revision: str | None = None
    """A branch, tag or commit on the Hub."""
    bos: Token = None
    """Begins each document: a token, an id or `false`. By default what the tokenizer adds."""
    eos: Token = None
    """Ends each document, written likewise. By default the tokenizer's EOS, or an encoder's `[SEP]`."""
    pad: Token = None
    """The padding token, or its id. By default EOS, or an encoder's own."""
    special: Literal["text", "parse"] = "text"
    """`parse` turns a special token's string in a document into that token."""
    add: Annotated[list[Annotated[str, Field(min_length=2)]], BeforeValidator(listed)] = []
    """New special tokens for steps to place. In a document they stay text."""
    backend: Literal["auto", "fast", "reference"] = "auto"
    """`reference` avoids the fast path, and `fast` requires it."""

    @model_validator(mode="after")
    def _adds_each_once(self) -> Self:
        for string, count in Counter(self.add).items():
            if count > 1:
                raise ValueError(f'add has "{string}" twice. List each token once')
        return self


class OnErrorConfig(Config):
    """The `on_error` section: what to do with records that cannot be processed."""

    kind: Literal["fail", "skip"] = "fail"
    """`skip` counts a bad record and lists it in `OUT.work/skipped.jsonl`."""
    max_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The run still fails if more than this share of a file or a source is bad."""

    @model_validator(mode="before")
    @classmethod
    def _max_share_implies_skip(cls, raw: Any) -> Any:
        return {"kind": "skip", **raw} if isinstance(raw, dict) and "max_share" in raw else raw


class DedupConfig(Config):
    """The `dedup` section: how duplicates are found, and which copy is kept."""

    kind: Literal["none", "exact", "near"] = "exact"
    """`exact` drops equal texts, and `near` similar ones too."""
    scope: Literal["all", "source", "held_out"] = "all"
    """`source` matches within each source. `held_out` drops only train's copies of other splits.
    References match in every scope."""
    priority: list[str] = []
    """Sources whose copies are kept, the best first."""
    threshold: Annotated[float, Field(ge=0.2, le=0.99)] = 0.75
    """The Jaccard similarity from which texts are near-duplicates."""
    shingle: Annotated[int, Field(ge=1, le=100)] = 5
    """The words in each n-gram that texts are compared by."""
    verify: bool = True
    """`false` merges MinHash's matches without comparing them, as FineWeb does."""
    prefer: Annotated[str, Field(min_length=1)] | None = None
    """A column. The copy with the highest value is kept."""

    @model_validator(mode="before")
    @classmethod
    def _threshold_implies_near(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        if "threshold" in raw or "shingle" in raw or raw.get("verify"):
            raw = {"kind": "near", **raw}
        # Only near dedup can leave matches unverified.
        return raw if raw.get("kind") == "near" else {**raw, "verify": True}

    @model_validator(mode="after")
    def _threshold_only_if_near(self) -> Self:
        if self.kind == "exact" and (self.threshold, self.shingle) != (0.75, 5):
            raise ValueError('threshold and shingle are for the kind "near"')
        return self

    @property
    def banding(self) -> tuple[int, int]:
        """The LSH bands and rows per band, out of 112 MinHash values.

        This is the strictest shape that finds 85% of the pairs whose similarity is the threshold.
        Without `verify`, a false match loses a document, so 75% are enough.
        """
        recall = 0.85 if self.verify else 0.75
        shapes = [(112 // rows, rows) for rows in range(112, 0, -1)]
        return next((b, r) for b, r in shapes if 1 - (1 - self.threshold**r) ** b >= recall)


class BenchmarkConfig(Config):
    """An entry of `decontaminate`: a benchmark, and how its text is matched."""

    path: Annotated[list[Path], BeforeValidator(listed), Field(min_length=1)]
    """A file, folder, glob or fsspec URL, or a list of them."""
    name: Name | None = None
    """The benchmark's name in the counts. By default each file is a benchmark."""
    text: Annotated[str, Field(min_length=1)] = "text"
    """The field with an item, or a template of several."""
    format: Annotated[FormatConfig, shorthand("kind")] = FormatConfig()
    """How to read the files, if their names do not say."""
    config: str | None = None
    """The configuration of a dataset on the Hugging Face Hub."""
    hub_split: str | None = None
    """The split to read. By default all."""
    storage_options: dict[str, Any] = Field({}, repr=False)
    """fsspec's options, such as an endpoint or credentials. Never recorded."""
    mode: Literal["drop", "report"] = "drop"
    """`report` lists the matches and drops nothing."""
    words: Annotated[int, Field(ge=1, le=1000)] = 13
    """How many words in a row make a match."""
    min_words: Annotated[int, Field(ge=1)] | None = None
    """A shorter item is looked for if it has this many words. By default all are, but for common
    phrases."""
    max_items: Count | None = None
    """Ignores n-grams that more items than this share."""
    ignore: Annotated[list[str], BeforeValidator(listed)] = []
    """Boilerplate that does not count as a match."""


class ExportConfig(Config):
    """An entry of `export`: a format, with its options beside it or under `options`."""

    format: Any
    """A built-in format, or an exporter as `file.py:Name`."""
    options: dict[str, Any] = {}
    """The format's options. They may also stand beside `format`."""

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, raw: Any) -> Any:
        return gather(raw, cls.model_fields, "options")


class ExpectConfig(Config):
    """The `expect` section: checks on the finished dataset."""

    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """With any other digest, the run fails and commits nothing."""


class TuningConfig(Config):
    """The `tuning` section: task and block sizes. None changes a byte of the result."""

    unit_bytes: Count | None = None
    """The input that one task reads. By default 32 MiB, or up to 256 MiB of a large file."""
    block_bytes: Count = 2**21
    """The bytes of input that steps see at a time."""
    bucket_documents: Count = 2**20
    """The documents that one task orders."""
    group_bytes: Count = 2**28
    """The bytes that a repartitioning task reads. It needs about twice that in memory."""
    gather_bytes: Annotated[int, Field(ge=0)] = 2**32
    """Local parts up to this total size are gathered without a repartition."""
    fan_out: Annotated[int, Field(ge=2, le=256)] = 256
    """The most partitions that one repartition pass writes."""


class ExcludeConfig(Config):
    """An entry of `exclude` that is not a removed.txt: a list of passages, or of URLs."""

    passages: Path | None = None
    """A file with a text on each line. Drops documents that quote one in any case, spacing or
    punctuation."""
    urls: Path | None = None
    """A file with a URL on each line. Drops those pages."""
    column: ColumnName = "url"
    """The column of URLs."""
    missing: Literal["keep"] | None = None
    """`keep` accepts a file without any URL."""

    @model_validator(mode="after")
    def _names_one_file(self) -> Self:
        if bool(self.passages) == bool(self.urls):
            raise ValueError("give either passages or urls. For both, write two entries")
        if self.passages and self.column != "url":
            raise ValueError("column is for urls. Passages are looked for in every column")
        return self

    @property
    def path(self) -> str:
        return str(self.passages or self.urls)


def _one_kind(value: Any, either: ValidatorFunctionWrapHandler) -> Any:
    """Validate a mapping alone, so that an error does not also say that it is no path."""
    if isinstance(value, dict):
        return ExcludeConfig.model_validate(value)
    if not value or not isinstance(value, str | os.PathLike | ExcludeConfig):
        raise ValueError("write the path of a removed.txt, {passages: FILE} or {urls: FILE}")
    return either(value)


ExcludeEntry = Annotated[Path | ExcludeConfig, WrapValidator(_one_kind)]


class ArrayConfig(Config):
    """An entry of `pack.arrays`: how one named array is padded."""

    length: Count | None = None
    """The length of the array's rows. By default `seq_len`."""
    fill: int | float | None = None
    """The padding value. By default the pad token for the first array, and 0 for others."""


class PackConfig(Config):
    """The `pack` section: how documents are laid out in rows."""

    kind: Literal["stream", "concat", "best_fit", "pad"] = "stream"
    """`stream` has no rows, `concat` cuts wherever a row ends, `best_fit` cuts no document that
    fits a row, and `pad` has one document in each. With `seq_len` the default is `concat`, or
    `best_fit` for chats and completions."""
    seq_len: Count | None = None
    """The tokens in a row."""
    overflow: Literal["auto", "split", "truncate", "drop"] = "auto"
    """What `best_fit` and `pad` do with a document longer than a row. `auto` splits it, or drops it
    if it has a loss mask."""
    min_tail: Annotated[int, Field(ge=0)] = 0
    """Leaves out a split document's last piece if that is shorter."""
    side: Literal["right", "left"] = "right"
    """Where `pad` puts the padding."""
    arrays: dict[Name, ArrayConfig] = {}
    """For `pad`, maps the names of arrays that steps set to their padding."""

    @property
    def end_to_end(self) -> bool:
        """Whether documents run on from one row into the next."""
        return self.kind in ("stream", "concat")

    @property
    def widths(self) -> dict[str, int]:
        """The row length of each array that sets its own, and so is not cut with the tokens."""
        return {name: array.length for name, array in self.arrays.items() if array.length}

    @model_validator(mode="before")
    @classmethod
    def _seq_len_implies_concat(cls, raw: Any) -> Any:
        if isinstance(raw, dict) and raw.get("seq_len") is not None:
            return {"kind": "concat", **raw}
        return raw

    @model_validator(mode="after")
    def _options_match_kind(self) -> Self:
        if self.kind == "stream" and self.seq_len:
            raise ValueError('kind "stream" has no rows: remove seq_len, or use kind "concat"')
        if self.kind != "stream" and not self.seq_len:
            raise ValueError(f'kind "{self.kind}" needs seq_len, the number of tokens in a row')
        if self.end_to_end and (self.overflow != "auto" or self.min_tail):
            raise ValueError('overflow and min_tail are for the kinds "best_fit" and "pad"')
        if self.kind != "pad" and (self.side != "right" or self.arrays):
            raise ValueError('side and arrays are for the kind "pad"')
        if self.min_tail and self.overflow not in ("auto", "split"):
            raise ValueError('min_tail is for "overflow: split"')
        if self.widths and self.overflow == "split":
            raise ValueError("arrays of different lengths cannot be split: truncate or drop them")
        return self
