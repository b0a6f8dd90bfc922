"""The model of a job, and the rules between its keys. The reference is generated from them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from tokenloom.config.amounts import Measure
from tokenloom.config.mix import MixConfig, PhaseConfig
from tokenloom.config.sections import (
    IN_TOKENS,
    BenchmarkConfig,
    DedupConfig,
    ExcludeEntry,
    ExpectConfig,
    ExportConfig,
    OnErrorConfig,
    PackConfig,
    TokenizerConfig,
    TuningConfig,
)
from tokenloom.config.source import Amount, SourceConfig, StepConfig
from tokenloom.config.values import Config, Count, Path, Split, listed, listed_or_none, shorthand
from tokenloom.errors import suggest

Layout = Literal["merged", "per_source"]


class Job(Config):
    """A validated job, with the keys of a job file as its attributes.

    Args:
        **keys: The keys of a job file, shorthands included. Only `sources` is required.
            Strings are taken as they are, without `${...}` substitution.

    Raises:
        pydantic.ValidationError: If a key is unknown or a value is invalid.

    Example:
        >>> job = tokenloom.Job(tokenizer="bytes", sources=[{"name": "web", "path": "corpus"}])
        >>> job.tokenizer.name, job.sources[0].path
        ('bytes', ['corpus'])
        >>> data = tokenloom.run(job, output="out/job", quiet=True)
    """

    vars: dict[str, Any] = Field({}, repr=False)
    """Values for `${vars.NAME}`."""
    output: Path | None = None
    """The folder or URL to write."""
    work: Path | None = None
    """The folder for all that must not be published. By default `OUT.work`."""
    parts: Path | None = None
    """A store for parts and cached results, which is kept and which jobs may share."""
    storage_options: dict[str, Any] = Field({}, repr=False)
    """fsspec's options, such as an endpoint or credentials. Never recorded."""
    seed: int = 0
    """Seeds the shuffle and the steps that use randomness, but not the splits."""
    tokenizer: Annotated[TokenizerConfig, shorthand("name")] | None = None
    """The tokenizer. Without one, the result is documents in Parquet."""
    sources: Annotated[list[SourceConfig], Field(min_length=1)]
    """Where the records come from."""
    steps: list[Annotated[StepConfig, shorthand("use")]] = []
    """Steps for every source, which run after the source's own."""
    budget: Annotated[Amount | None, IN_TOKENS] = None
    """The size of train, as in `12B tokens`."""
    mix: MixConfig | None = None
    """How train is shared among sources, or among the values of columns."""
    scale: Annotated[float, Field(gt=0, le=1)] = 1
    """Shrinks train to this share of its size, with the same mix and epochs."""
    phases: list[PhaseConfig] = []
    """Stretches of training, in place of `budget` and the sources' weights."""
    dedup: Annotated[DedupConfig, shorthand("kind")] = DedupConfig(kind="none")
    """Drops duplicates after all steps. By default none are dropped."""
    decontaminate: Annotated[
        list[Annotated[BenchmarkConfig, shorthand("path")]], BeforeValidator(listed_or_none)
    ] = []
    """Benchmarks whose text must not be in train."""
    exclude: Annotated[list[ExcludeEntry], BeforeValidator(listed_or_none)] = []
    """What to keep out: the `removed.txt` of `tokenloom remove`, `{passages: FILE}` or `{urls: FILE}`."""
    splits: dict[Split, Annotated[float, Field(ge=0, lt=1)]] = {}
    """Each split's share of the records, as in `{valid: 0.01}`, drawn by a hash of the text. The
    rest is train."""
    on_error: Annotated[OnErrorConfig, shorthand("kind")] = OnErrorConfig()
    """What happens to a bad record."""
    shuffle: bool = True
    """`false` keeps the order of sources, sorted file names and records."""
    streams: Layout | dict[Split, Layout] = "merged"
    """`per_source` gives each source a folder in each split. It may be set by split, as in `{valid:
    per_source}`."""
    pack: Annotated[PackConfig, shorthand("kind")] = PackConfig()
    """How documents become rows."""
    shard_tokens: Count = 2**26
    """The tokens in a shard, which a worker holds in memory. Without a tokenizer, bytes of text."""
    keep_dropped: bool = True
    """Saves samples of dropped records and of scores in the work folder. With `exclude`, the
    default is false."""
    export: Annotated[
        list[Annotated[ExportConfig, shorthand("format")]], BeforeValidator(listed)
    ] = []
    """Trainers' formats to write to `OUT/export`."""
    expect: ExpectConfig = ExpectConfig()
    """Checks that the result must pass."""
    tuning: TuningConfig = TuningConfig()
    """Sizes of tasks and blocks, which never change the result."""

    @model_validator(mode="before")
    @classmethod
    def _masked_data_implies_best_fit(cls, raw: Any) -> Any:
        """Given only a `seq_len`, masked data is packed by `best_fit`, not `concat`."""
        if not isinstance(raw, dict):
            return raw
        pack = raw.get("pack")
        sources = raw.get("sources")
        if not isinstance(pack, dict) or not pack.get("seq_len") or not isinstance(sources, list):
            return raw
        is_masked = any(map(_is_masked, sources))
        return raw | {"pack": {"kind": "best_fit", **pack}} if is_masked else raw

    @model_validator(mode="before")
    @classmethod
    def _exclude_implies_no_samples(cls, raw: Any) -> Any:
        """A sample may be a copy of an excluded document, or a passage of one."""
        excludes = isinstance(raw, dict) and raw.get("exclude")
        return {"keep_dropped": False, **raw} if excludes else raw

    @model_validator(mode="after")
    def _names_and_sizes_are_valid(self) -> Self:
        names = [source.name for source in self.sources]
        if duplicates := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f'sources: two are named "{duplicates[0]}"; give each its own name')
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
    def _selection_is_valid(self) -> Self:
        if unknown := set(self.dedup.priority) - {source.name for source in self.sources}:
            raise ValueError(f'dedup.priority: there is no source "{min(unknown)}"')
        if self.tokenizer and self.budget and self.budget.unit != "tokens":
            raise ValueError('budget: give it in tokens, as in "12B tokens"')
        if all(source.reference for source in self.sources):
            raise ValueError("sources: all are references, so nothing would be written")
        weights = [source.weight for source in self.sources if source.weight is not None]
        if weights and not sum(weights):
            raise ValueError("sources: every weight is 0")
        for source in self.sources:
            key = f"sources.{source.name}"
            if weights and source.trains and source.weight is None:
                raise ValueError(f"{key}.weight: other sources of train have one, so give it one")
            if source.weight and not source.trains:
                raise ValueError(f"{key}.weight: weights share out train, and it has none of that")
            if source.take == "sample" and not (source.steps or self.steps) and source.use is None:
                splits = [source.split] if source.split else ["train", *self.splits]
                if unknown := source.quota.keys() - splits:
                    raise ValueError(
                        f"{key}.quota.{min(unknown)}: the source gives only {', '.join(splits)}. "
                        'Add the split to "splits", or have the quota assign it with "take: first"'
                    )
        return self

    @model_validator(mode="after")
    def _phases_and_streams_are_valid(self) -> Self:
        if self.phases and (self.budget or any(s.weight is not None for s in self.sources)):
            raise ValueError(
                "phases: each has its own budget and weights, so leave out the job's budget and the "
                "sources' weight"
            )
        self._check_phases()
        self._check_mix()
        has_code = self.steps or any(source.steps or source.use for source in self.sources)
        if isinstance(self.streams, dict) and not has_code:  # Code may name any split.
            named = {name for source in self.sources for name in (source.split, *source.quota)}
            if unknown := self.streams.keys() - {"train", *self.splits, *named}:
                raise ValueError(f'streams: there is no split "{min(unknown)}". Add it to "splits"')
        return self

    def _check_phases(self) -> None:
        measure = self.mix_measure
        seen = set()
        for phase in self.phases:
            key = f"phases.{phase.name}"
            if phase.name in seen:
                raise ValueError(f'phases: two are named "{phase.name}"; give each its own name')
            seen.add(phase.name)
            if phase.budget.unit != measure or phase.budget.count < 1:
                example = '"9B tokens"' if measure == "tokens" else '"40 GB", or name a tokenizer'
                raise ValueError(
                    f"{key}.budget: give a number of {measure} above 0, as in {example}"
                )
            self._check_weights(f"{key}.weights", phase.weights)

    def _check_mix(self) -> None:
        if not self.mix:
            return
        is_weighted = any(source.weight is not None for source in self.sources)
        if is_weighted and (self.mix.by or self.mix.weights or self.mix.temperature):
            raise ValueError(
                "mix: the sources have weights too. Leave those out, or give mix only max_epochs"
            )
        self._check_weights("mix.weights", self.mix.weights)

    def _check_weights(self, key: str, weights: dict[str, float] | str) -> None:
        """Checks the weights that name sources. Other cells are known only from the documents."""
        if isinstance(weights, str) or (self.mix and self.mix.by):
            return
        by_name = {source.name: source for source in self.sources}
        for name, weight in weights.items():
            if name not in by_name and "*" not in name:
                advice = suggest(name, by_name).removesuffix(".")
                if not advice.endswith("?"):
                    advice += ". To mix by columns, name them in mix.by"
                raise ValueError(f'{key}: there is no source "{name}". {advice}')
            if weight and name in by_name and not by_name[name].trains:
                raise ValueError(f"{key}: they share out train, and {name} has none of that")

    @property
    def mix_measure(self) -> Measure:
        """What budgets and weights share out."""
        return "tokens" if self.tokenizer else "bytes"

    @property
    def train_budget(self) -> float | None:
        """The size of train, if the job sets it."""
        if self.budget:
            return self.budget.count * self.scale
        return sum(phase.budget.count for phase in self.phases) * self.scale or None

    @property
    def has_pairs(self) -> bool:
        """Whether the job's documents are preference pairs."""
        return any(source.chosen for source in self.sources)

    @model_validator(mode="after")
    def _tokens_need_a_tokenizer(self) -> Self:
        if self.tokenizer:
            return self
        if self.pack != PackConfig():
            raise ValueError("pack: rows are made of tokens. Name a tokenizer, or leave this out")
        if self.budget and self.budget.unit != "bytes":
            raise ValueError('budget: name a tokenizer, or give it in bytes, as in "40 GB"')
        for source in self.sources:
            key = f"sources.{source.name}"
            if any(amount.unit == "tokens" for amount in source.quota.values()):
                raise ValueError(f"{key}.quota: name a tokenizer, or give it in bytes or documents")
            if source.template or source.template_variables or source.train_on != "all":
                raise ValueError(f"{key}: template and train_on need a tokenizer. Name one")
        return self


def _is_masked(source: Any) -> bool:
    """Whether a source, as it is written, has chats, completions or pairs."""
    keys = vars(source) if isinstance(source, BaseModel) else source
    if not isinstance(keys, dict):
        return False
    # Stored jobs of pairs from a custom source have `concat`, which means the same for pairs.
    has_pairs = keys.get("chosen") and not keys.get("use")
    return bool(keys.get("messages") or keys.get("prompt") or has_pairs)
