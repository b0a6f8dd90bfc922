"""The keys of a job. `docs/job.md` is the manual."""

from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    model_validator,
)

from tokenloom.config.amounts import parse_amount
from tokenloom.config.pack import PackConfig
from tokenloom.config.source import Amount, FormatConfig, SourceConfig
from tokenloom.config.values import (
    Config,
    Count,
    Name,
    Path,
    Split,
    Token,
    gather,
    listed,
    listed_or_none,
    shorthand,
)


class TokenizerConfig(Config):
    name: Path
    revision: str | None = None
    bos: Token = None
    eos: Token = None
    pad: Token = None
    special: Literal["text", "parse"] = "text"
    backend: Literal["auto", "fast", "reference"] = "auto"


class OnErrorConfig(Config):
    kind: Literal["fail", "skip"] = "fail"
    max_share: Annotated[float, Field(ge=0, le=1)] = 0.5

    @model_validator(mode="before")
    @classmethod
    def _skip_given_a_ceiling(cls, keys: Any) -> Any:
        return {"kind": "skip", **keys} if isinstance(keys, dict) and "max_share" in keys else keys


class DedupConfig(Config):
    kind: Literal["none", "exact", "near"] = "exact"
    scope: Literal["all", "source"] = "all"
    priority: list[str] = []
    threshold: Annotated[float, Field(ge=0.2, le=0.99)] = 0.75
    shingle: Annotated[int, Field(ge=1, le=100)] = 5

    @model_validator(mode="before")
    @classmethod
    def _near_given_a_threshold(cls, keys: Any) -> Any:
        is_near = isinstance(keys, dict) and {"threshold", "shingle"} & keys.keys()
        return {"kind": "near", **keys} if is_near else keys

    @model_validator(mode="after")
    def _threshold_only_if_near(self) -> Self:
        if self.kind == "exact" and (self.threshold, self.shingle) != (0.75, 5):
            raise ValueError('threshold and shingle are for the kind "near"')
        return self

    @property
    def banding(self) -> tuple[int, int]:
        """Bands and rows of 112 hashes: the strictest that finds 3 in 4 pairs at the threshold."""
        shapes = [(112 // rows, rows) for rows in range(112, 0, -1)]
        return next((b, r) for b, r in shapes if 1 - (1 - self.threshold**r) ** b >= 0.75)


class BenchmarkConfig(Config):
    path: Annotated[list[Path], BeforeValidator(listed), Field(min_length=1)]
    name: Name | None = None
    text: Annotated[str, Field(min_length=1)] = "text"
    format: Annotated[FormatConfig, BeforeValidator(shorthand("kind"))] = FormatConfig()
    config: str | None = None
    hub_split: str | None = None
    storage_options: dict[str, Any] = Field({}, repr=False)
    mode: Literal["drop", "report"] = "drop"
    words: Annotated[int, Field(ge=1, le=1000)] = 13
    min_words: Annotated[int, Field(ge=1)] = 6
    max_items: Count | None = None
    ignore: Annotated[list[str], BeforeValidator(listed)] = []


class ExportConfig(Config):
    """A format, with its options beside it or under `options`."""

    format: Any
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, keys: Any) -> Any:
        return gather(keys, cls.model_fields, "options")


class ExpectConfig(Config):
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None


class TuningConfig(Config):
    """How the work is cut up. None of these changes a byte of the result."""

    unit_bytes: Count | None = None
    block_bytes: Count = 2**21
    bucket_documents: Count = 2**20
    group_bytes: Count = 2**28
    gather_bytes: Annotated[int, Field(ge=0)] = 2**32
    fan_out: Annotated[int, Field(ge=2, le=256)] = 256


class Job(Config):
    """A whole job, as in a job file."""

    vars: dict[str, Any] = Field({}, repr=False)
    output: Path | None = None
    parts: Path | None = None
    storage_options: dict[str, Any] = Field({}, repr=False)
    seed: int = 0
    tokenizer: Annotated[TokenizerConfig, BeforeValidator(shorthand("name"))]
    sources: Annotated[list[SourceConfig], Field(min_length=1)]
    budget: Annotated[Amount | None, BeforeValidator(partial(parse_amount, default="tokens"))] = (
        None
    )
    dedup: Annotated[DedupConfig, BeforeValidator(shorthand("kind"))] = DedupConfig(kind="none")
    decontaminate: Annotated[
        list[Annotated[BenchmarkConfig, BeforeValidator(shorthand("path"))]],
        BeforeValidator(listed_or_none),
    ] = []
    splits: dict[Split, Annotated[float, Field(ge=0, lt=1)]] = {}
    on_error: Annotated[OnErrorConfig, BeforeValidator(shorthand("kind"))] = OnErrorConfig()
    shuffle: bool = True
    streams: Literal["merged", "per_source"] = "merged"
    pack: Annotated[PackConfig, BeforeValidator(shorthand("kind"))] = PackConfig()
    shard_tokens: Count = 2**26
    keep_dropped: bool = True
    export: Annotated[
        list[Annotated[ExportConfig, BeforeValidator(shorthand("format"))]], BeforeValidator(listed)
    ] = []
    expect: ExpectConfig = ExpectConfig()
    tuning: TuningConfig = TuningConfig()

    @model_validator(mode="before")
    @classmethod
    def _answers_stay_with_their_questions(cls, keys: Any) -> Any:
        """Given only a `seq_len`, masked data is packed by `best_fit`, not `concat`."""
        pack, sources = (
            keys.get(k) if isinstance(keys, dict) else None for k in ("pack", "sources")
        )
        if not isinstance(pack, dict) or not pack.get("seq_len") or not isinstance(sources, list):
            return keys
        each = [vars(source) if isinstance(source, BaseModel) else source for source in sources]
        masked = any(isinstance(s, dict) and (s.get("messages") or s.get("prompt")) for s in each)
        return keys | {"pack": {"kind": "best_fit", **pack}} if masked else keys

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [source.name for source in self.sources]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f'sources: two are named "{twice[0]}"; give each its own name')
        if "train" in self.splits:
            raise ValueError('splits: leave out "train", which gets whatever the others do not')
        if sum(self.splits.values()) >= 1:
            raise ValueError(
                "splits: the fractions leave nothing for train; keep their sum under 1"
            )
        if self.pack.seq_len and self.shard_tokens < self.pack.seq_len:
            raise ValueError("shard_tokens: a shard must hold at least one row of pack.seq_len")
        return self

    @model_validator(mode="after")
    def _choices_can_be_made(self) -> Self:
        names = [source.name for source in self.sources]
        for name in set(self.dedup.priority) - set(names):
            raise ValueError(f'dedup.priority: there is no source "{name}"')
        if self.budget and self.budget.unit != "tokens":
            raise ValueError('budget: give it in tokens, as in "12B tokens"')
        if all(source.reference for source in self.sources):
            raise ValueError("sources: all are references, so nothing would be written")
        weights = [source.weight for source in self.sources if source.weight is not None]
        if weights and not sum(weights):
            raise ValueError("sources: every weight is 0")
        for source in self.sources:
            key = f"sources.{source.name}"
            if source.reference and self.dedup.kind == "none":
                raise ValueError(f'{key}.reference: this needs "dedup: exact" or "dedup: near"')
            if weights and source.trains and source.weight is None:
                raise ValueError(f"{key}.weight: other sources of train have one, so give it one")
            if source.weight and not source.trains:
                raise ValueError(f"{key}.weight: weights share out train, and it has none of that")
            if source.take == "sample" and not source.steps and source.use is None:
                splits = [source.split] if source.split else ["train", *self.splits]
                for split in source.quota.keys() - splits:
                    raise ValueError(
                        f"{key}.quota.{split}: the source gives only {', '.join(splits)}. Add the "
                        'split to "splits", or have the quota assign it with "take: first"'
                    )
        return self
