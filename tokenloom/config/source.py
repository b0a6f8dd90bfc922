"""The keys of a source and of its steps."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from tokenloom.config.amounts import Measure, parse_amount
from tokenloom.config.values import (
    Config,
    Name,
    Path,
    Split,
    gather,
    listed,
    shorthand,
)


class StepConfig(Config):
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


FORMAT_ALIASES = {"jsonl": "json", "tsv": "csv", "txt": "text"}


def format_kind(name: Any) -> Any:
    return FORMAT_ALIASES.get(name, name) if isinstance(name, str) else name


class FormatConfig(Config):
    kind: Annotated[
        Literal["auto", "json", "parquet", "arrow", "csv", "text"], BeforeValidator(format_kind)
    ] = "auto"
    per: Literal["file", "line", "paragraph"] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    delimiter: Annotated[str, Field(pattern='^[^"\r\n]$')] | None = None
    quoted: bool = True


class Amount(Config):
    count: Annotated[float, Field(ge=0, lt=2**62)]
    unit: Measure


class SourceConfig(Config):
    """Files at `path`, or with `use` a source of the user's, which gets `path` and all other keys."""

    name: Name
    path: Annotated[list[Path], BeforeValidator(listed)] = []
    use: Any = None
    parameters: dict[str, Any] = {}
    format: Annotated[FormatConfig, BeforeValidator(shorthand("kind"))] = FormatConfig()
    text: Annotated[str, Field(min_length=1)] = "text"
    messages: Annotated[str, Field(min_length=1)] | None = None
    tools: str | list[dict[str, Any]] | None = None
    template: Path | None = None
    template_variables: dict[str, Any] = {}
    train_on: Literal["all", "last"] = "all"
    prompt: Annotated[str, Field(min_length=1)] | None = None
    completion: Annotated[str, Field(pattern="^[^{}]+$")] | None = None
    keep: Annotated[list[str], BeforeValidator(listed)] = []
    steps: list[Annotated[StepConfig, BeforeValidator(shorthand("use"))]] = []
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
        return gather(keys, cls.model_fields.keys() - {"path"}, "parameters")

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
