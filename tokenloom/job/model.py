"""The keys of a job. `docs/job.md` is the manual."""

import codecs
import os
import re
from collections.abc import Callable, Container
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

from tokenloom.job.amounts import Measure, parse_amount

_NAME = re.compile(r"[^\W_][\w+-]*")
_OWN_FOLDERS = ("tokenizer", "code", "export", "duplicates")


def check_name(name: str) -> str:
    """Names become folders, so they are kept plain."""
    if not _NAME.fullmatch(name.replace(".", "_")) or len(name.encode()) > 200:
        raise ValueError(
            f"{name!r} cannot be a name: start with a letter or digit, then also use . _ + -"
        )
    return name


def check_split(name: str) -> str:
    if name.lower() in _OWN_FOLDERS or "." in name:
        raise ValueError(
            f"{name!r} cannot name a split: it could clash with the output's own files"
        )
    return check_name(name)


def _fspath(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _gather(keys: Any, own: Container[str], under: str) -> Any:
    """Moves the keys that are not a model's own into the mapping `under`."""
    if not isinstance(keys, dict) or not isinstance(keys.get(under, {}), dict):
        return keys
    beside = {key: value for key, value in keys.items() if key not in own}
    return {key: keys[key] for key in keys if key in own} | {under: keys.get(under, {}) | beside}


def shorthand(key: str) -> Callable[[Any], Any]:
    """Lets a mapping be written as just the value of its `key`."""
    return lambda value: value if isinstance(value, dict | BaseModel) else {key: value}


SHORTHANDS = {"tokenizer": "name", "export": "format", "steps": "use", "decontaminate": "path"}
SHORTHANDS |= dict.fromkeys(["pack", "format", "on_error", "dedup"], "kind")

Name = Annotated[str, AfterValidator(check_name)]
Split = Annotated[str, AfterValidator(check_split)]
Path = Annotated[str, BeforeValidator(_fspath), Field(min_length=1)]
Count = Annotated[int, Field(gt=0, lt=2**62)]
Token = StrictBool | StrictInt | str | None


class _Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)


class TokenizerKeys(_Keys):
    name: Path
    revision: str | None = None
    bos: Token = None
    eos: Token = None
    pad: Token = None
    special: Literal["text", "parse"] = "text"
    backend: Literal["auto", "fast", "reference"] = "auto"


class StepKeys(_Keys):
    """One of `use`, `filter` and `map`. Every other key is a parameter of the step."""

    model_config = ConfigDict(extra="allow")

    use: Any = None
    filter: Any = None
    map: Any = None
    batch: bool = False
    gpus: Annotated[float, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(value is not None for value in (self.use, self.filter, self.map)) != 1:
            raise ValueError('a step needs exactly one of "use", "filter" and "map"')
        return self

    @property
    def kind(self) -> str:
        return next(key for key in ("use", "filter", "map") if getattr(self, key) is not None)


def _encoding(name: str) -> str:
    try:
        b"".decode(name)
        "a".encode(name)
    except LookupError:
        raise ValueError(
            f"{name!r} is not an encoding; Python's names are used, such as cp1252"
        ) from None
    return codecs.lookup(name).name


def _kind(name: Any) -> Any:
    return (
        {"jsonl": "json", "tsv": "csv", "txt": "text"}.get(name, name)
        if isinstance(name, str)
        else name
    )


class FormatKeys(_Keys):
    kind: Annotated[
        Literal["auto", "json", "parquet", "arrow", "csv", "text"], BeforeValidator(_kind)
    ] = "auto"
    per: Literal["file", "line", "paragraph"] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    delimiter: Annotated[str, Field(pattern='^[^"\r\n]$')] | None = None
    quoted: bool = True


class Amount(_Keys):
    count: Annotated[float, Field(ge=0, lt=2**62)]
    unit: Measure


class SourceKeys(_Keys):
    """Files at `path`, or with `use` a source of the user's, which gets `path` and all other keys."""

    name: Name
    path: Annotated[list[Path], BeforeValidator(_listed)] = []
    use: Any = None
    parameters: dict[str, Any] = {}
    format: Annotated[FormatKeys, BeforeValidator(shorthand("kind"))] = FormatKeys()
    text: Annotated[str, Field(min_length=1)] = "text"
    messages: Annotated[str, Field(min_length=1)] | None = None
    tools: str | list[dict[str, Any]] | None = None
    template: Path | None = None
    template_variables: dict[str, Any] = {}
    train_on: Literal["all", "last"] = "all"
    prompt: Annotated[str, Field(min_length=1)] | None = None
    completion: Annotated[str, Field(pattern="^[^{}]+$")] | None = None
    keep: Annotated[list[str], BeforeValidator(_listed)] = []
    steps: list[Annotated[StepKeys, BeforeValidator(shorthand("use"))]] = []
    split: Split | None = None
    stream: Name | None = None
    quota: dict[Split, Annotated[Amount, BeforeValidator(parse_amount)]] = {}
    take: Literal["sample", "first"] = "sample"
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    reference: bool = False
    config: str | None = None
    hub_split: str | None = None
    storage_options: dict[str, Any] = Field({}, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _gather_parameters(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or keys.get("use") is None:
            return keys
        keys = {key: value for key, value in keys.items() if key != "path" or value != []}
        return _gather(keys, cls.model_fields.keys() - {"path"}, "parameters")

    @model_validator(mode="before")
    @classmethod
    def _spell_out_quota(cls, keys: Any) -> Any:
        """One amount is for the source's own split, and `take` may stand among the amounts."""
        if not isinstance(keys, dict) or "quota" not in keys:
            return keys
        quota = {} if keys["quota"] is None else keys["quota"]
        quota = dict(quota) if isinstance(quota, dict) else {keys.get("split") or "train": quota}
        take = {"take": quota.pop("take")} if "take" in quota else {}
        return keys | take | {"quota": quota}

    @model_validator(mode="after")
    def _one_way_to_choose(self) -> Self:
        if self.take == "first" and len({amount.unit for amount in self.quota.values()}) != 1:
            raise ValueError('"take: first" needs a quota, with the same unit for every split')
        if self.take == "first" and self.split and [self.split] != list(self.quota):
            raise ValueError('with "take: first" the quota assigns the splits: leave out "split"')
        if self.reference and (self.quota or self.weight is not None):
            raise ValueError("a reference is not written, so it takes no quota and no weight")
        return self

    @model_validator(mode="after")
    def _one_kind_of_record(self) -> Self:
        if bool(self.prompt) != bool(self.completion):
            raise ValueError('"prompt" and "completion" go together')
        if (self.text != "text") + bool(self.messages) + bool(self.prompt) > 1:
            raise ValueError('give only one of "text", "messages", and "prompt" with "completion"')
        for_chats = self.tools or self.template or self.template_variables or self.train_on != "all"
        if for_chats and not self.messages:
            raise ValueError('tools, template and train_on are for a source of "messages"')
        return self

    @property
    def trains(self) -> bool:
        """Whether the job sends any of it to train."""
        splits = self.quota if self.take == "first" else [self.split or "train"]
        return not self.reference and "train" in splits

    @model_validator(mode="after")
    def _has_input(self) -> Self:
        if self.use is None and (self.parameters or not self.path):
            raise ValueError('a source needs "path", or else "use" with its parameters')
        return self


class OnErrorKeys(_Keys):
    kind: Literal["fail", "skip"] = "fail"
    max_share: Annotated[float, Field(ge=0, le=1)] = 0.5

    @model_validator(mode="before")
    @classmethod
    def _skip_given_a_ceiling(cls, keys: Any) -> Any:
        return {"kind": "skip", **keys} if isinstance(keys, dict) and "max_share" in keys else keys


class DedupKeys(_Keys):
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


class BenchmarkKeys(_Keys):
    path: Annotated[list[Path], BeforeValidator(_listed), Field(min_length=1)]
    name: Name | None = None
    text: Annotated[str, Field(min_length=1)] = "text"
    format: Annotated[FormatKeys, BeforeValidator(shorthand("kind"))] = FormatKeys()
    config: str | None = None
    hub_split: str | None = None
    storage_options: dict[str, Any] = Field({}, repr=False)
    mode: Literal["drop", "report"] = "drop"
    words: Annotated[int, Field(ge=1, le=1000)] = 13
    min_words: Annotated[int, Field(ge=1)] = 6
    max_items: Count | None = None
    ignore: Annotated[list[str], BeforeValidator(_listed)] = []


class ArrayKeys(_Keys):
    length: Count | None = None
    fill: int | float | None = None


class PackKeys(_Keys):
    kind: Literal["stream", "concat", "best_fit", "pad"] = "stream"
    seq_len: Count | None = None
    overflow: Literal["auto", "split", "truncate", "drop"] = "auto"
    min_tail: Annotated[int, Field(ge=0)] = 0
    side: Literal["right", "left"] = "right"
    arrays: dict[Name, ArrayKeys] = {}

    @property
    def end_to_end(self) -> bool:
        """Whether documents run on from one row into the next."""
        return self.kind in ("stream", "concat")

    @property
    def widths(self) -> dict[str, int]:
        """Of the arrays that have rows of their own length, and so are not cut with the tokens."""
        return {name: keys.length for name, keys in self.arrays.items() if keys.length}

    @model_validator(mode="before")
    @classmethod
    def _rows_by_default_given_a_length(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("seq_len") is not None:
            return {"kind": "concat", **keys}
        return keys

    @model_validator(mode="after")
    def _length_only_with_rows(self) -> Self:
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


class ExportKeys(_Keys):
    """A format, with its options beside it or under `options`."""

    format: Any
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, keys: Any) -> Any:
        return _gather(keys, cls.model_fields, "options")


class ExpectKeys(_Keys):
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None


class TuningKeys(_Keys):
    """How the work is cut up. None of these changes a byte of the result."""

    unit_bytes: Count | None = None
    block_bytes: Count = 2**21
    bucket_documents: Count = 2**20
    group_bytes: Count = 2**28
    gather_bytes: Annotated[int, Field(ge=0)] = 2**32
    fan_out: Annotated[int, Field(ge=2, le=256)] = 256


class Job(_Keys):
    """A whole job, as in a job file."""

    vars: dict[str, Any] = Field({}, repr=False)
    output: Path | None = None
    parts: Path | None = None
    storage_options: dict[str, Any] = Field({}, repr=False)
    seed: int = 0
    tokenizer: Annotated[TokenizerKeys, BeforeValidator(shorthand("name"))]
    sources: Annotated[list[SourceKeys], Field(min_length=1)]
    budget: Annotated[Amount | None, BeforeValidator(lambda v: parse_amount(v, "tokens"))] = None
    dedup: Annotated[DedupKeys, BeforeValidator(shorthand("kind"))] = DedupKeys(kind="none")
    decontaminate: Annotated[
        list[Annotated[BenchmarkKeys, BeforeValidator(shorthand("path"))]],
        BeforeValidator(lambda value: [] if value is None else _listed(value)),
    ] = []
    splits: dict[Split, Annotated[float, Field(ge=0, lt=1)]] = {}
    on_error: Annotated[OnErrorKeys, BeforeValidator(shorthand("kind"))] = OnErrorKeys()
    shuffle: bool = True
    streams: Literal["merged", "per_source"] = "merged"
    pack: Annotated[PackKeys, BeforeValidator(shorthand("kind"))] = PackKeys()
    shard_tokens: Count = 2**26
    keep_dropped: bool = True
    export: Annotated[
        list[Annotated[ExportKeys, BeforeValidator(shorthand("format"))]], BeforeValidator(_listed)
    ] = []
    expect: ExpectKeys = ExpectKeys()
    tuning: TuningKeys = TuningKeys()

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
