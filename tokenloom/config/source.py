"""The models of a source and of its steps."""

import codecs
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from tokenloom.config.amounts import Measure, parse_amount
from tokenloom.config.values import Config, Name, Path, Split, check_name, gather, listed, shorthand


class StepConfig(Config):
    """An entry of `steps`: one of `use`, `filter` and `map`, plus the step's parameters."""

    model_config = ConfigDict(extra="allow")

    use: Any = None
    """A built-in step, or a class as `file.py:Name`. Its parameters stand beside it."""
    filter: Any = None
    """A function, as `file.py:name`, that returns the reason to drop a text, or None."""
    map: Any = None
    """A function that returns any number of documents for a text."""
    batch: bool = False
    """Calls the function with an Arrow array of texts."""
    gpus: Annotated[float, Field(ge=0)] | None = None
    """The GPUs for each of the step's workers: a whole number, or a fraction of one."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(value is not None for value in (self.use, self.filter, self.map)) != 1:
            raise ValueError('a step needs exactly one of "use", "filter" and "map"')
        return self

    @property
    def kind(self) -> str:
        return next(key for key in ("use", "filter", "map") if getattr(self, key) is not None)


class StepOptions(Config):
    """The keys beside a step that say how it is run. All others are the step's parameters."""

    cache: StrictBool | None = None
    """Keeps the step's results for later runs. By default true for a step with models or `gpus`."""
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)] | None = None
    """The seconds after which a document counts as a bad record."""
    missing: Literal["keep", "drop", "call"] | None = None
    """What happens to a document that lacks a column which the step takes. Unset, the step gets
    None, but a file without the column stops the job."""


def _encoding(name: str) -> str:
    try:
        b"".decode(name)
        "a".encode(name)
    except LookupError:
        raise ValueError(
            f"{name!r} is not an encoding; Python's names are used, such as cp1252"
        ) from None
    return codecs.lookup(name).name


class FormatConfig(Config):
    """A source's `format`: how its files are parsed."""

    kind: str = "auto"
    """A format or an extension, such as `json` or `tsv`. `auto` goes by the files' names."""
    per: Literal["file", "line", "paragraph"] | None = None
    """What a record of a text file is. By default the file."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """An encoding such as `cp1252`. By default UTF-8."""
    delimiter: Annotated[str, Field(pattern='^[^"\r\n]$')] | None = None
    """A CSV file's delimiter. By default it is detected."""
    quoted: bool | None = None
    """Whether quotes in a CSV or TSV file are quoting, or plain text. Unset, they are quoting, but
    a doubtful TSV is refused."""
    records: Annotated[str, Field(min_length=1)] | None = None
    """The field of a JSON file with its list of records, if it has several lists."""
    max_expansion: Annotated[int, Field(ge=1)] = 200
    """The largest compression ratio that is accepted."""


class Amount(Config):
    """A quantity such as `10B tokens`, for a quota or a budget."""

    count: Annotated[float, Field(ge=0, lt=2**62)]
    """The number of documents, tokens or bytes."""
    unit: Measure
    """What count measures."""


def _check_stream(template: str) -> str:
    try:
        check_name(re.sub(r"\{[^{}]+\}", "a", template))
    except ValueError:
        check_name(template)  # Its message then quotes what was written.
    return template


class SourceConfig(Config):
    """An entry of `sources`: files at `path`, a table as `data`, or a custom `Source` in `use`."""

    name: Name
    """The source's name in the counts and in `--set`."""
    path: Annotated[list[Path], BeforeValidator(listed)] = []
    """A file, folder, glob or fsspec URL, or a list of them."""
    data: Any = Field(None, repr=False)
    """From Python, in place of `path`: a Ray or Hugging Face dataset, an Arrow table or a pandas
    frame."""
    use: Any = None
    """A source of your own, as `file.py:Name`. It gets `path` and any unknown keys."""
    parameters: dict[str, Any] = {}
    """Further arguments for `use`, such as one named like a key here."""
    format: Annotated[FormatConfig, shorthand("kind")] = FormatConfig()
    """How to read the files, if their names do not say."""
    text: Annotated[str, Field(min_length=1)] = "text"
    """The field with the text, a nested one such as `meta.body`, or a template such as `"{question}
    {answer}"`."""
    messages: Annotated[str, Field(min_length=1)] | list[dict[str, Any]] | None = None
    """In place of `text`: the field with a chat, or a list of messages whose strings name `{fields}`."""
    system: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    """The field with a system prompt for chats that have none. By default `system`; `false` reads
    none."""
    tools: str | list[dict[str, Any]] | None = None
    """The field with a chat's tool definitions, or the list itself."""
    template: Path | None = None
    """A chat template, as a Jinja file or inline Jinja. By default the tokenizer's."""
    template_variables: dict[str, Any] = {}
    """Extra variables for the chat template."""
    train_on: Literal["all", "last"] = "all"
    """Which of the assistant's turns are trained on."""
    prompt: Annotated[str, Field(min_length=1)] | None = None
    """In place of `text`: a field or a template that is not trained on."""
    completion: Annotated[str, Field(pattern="^[^{}]+$")] | None = None
    """The field that follows the prompt, and is trained on. Either may hold text or messages."""
    chosen: Annotated[str, Field(pattern="^[^{}]+$")] | None = None
    """In place of `text`: the field with the better side of a preference pair."""
    rejected: Annotated[str, Field(pattern="^[^{}]+$")] | None = None
    """The field with the worse side."""
    ignore_columns: Annotated[list[str], BeforeValidator(listed)] = []
    """Fields beside a chat, such as `label` or `context`, that have no bearing on its answer."""
    keep: Annotated[list[str], BeforeValidator(listed)] = []
    """Fields to store in the document table, outside the digest."""
    steps: list[Annotated[StepConfig, shorthand("use")]] = []
    """The source's steps, in order."""
    split: Split | None = None
    """Sends all of the source to this split."""
    stream: Annotated[str, AfterValidator(_check_stream)] | None = None
    """Sends the source to this folder within each split. It may name columns, as in `"{language}"`."""
    quota: dict[Split, Annotated[Amount, BeforeValidator(parse_amount)]] = {}
    """The most to take for each split, in tokens, bytes or documents, as in `{train: 10B tokens}`."""
    take: Literal["sample", "first"] = "sample"
    """Whether a quota takes a uniform sample, or the first records."""
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The source's share of train, relative to the other sources' weights."""
    reference: bool = False
    """Uses the source only to find duplicates, and does not write it."""
    config: str | None = None
    """The configuration of a dataset that has several, as on the Hugging Face Hub."""
    hub_split: str | None = None
    """The split to read, or `all`. By default the source's `split`, or else train."""
    storage_options: dict[str, Any] = Field({}, repr=False)
    """fsspec's options, such as an endpoint or credentials. Never recorded."""

    @model_validator(mode="before")
    @classmethod
    def _gather_parameters(cls, raw: Any) -> Any:
        if not isinstance(raw, dict) or raw.get("use") is None:
            return raw
        raw = {key: value for key, value in raw.items() if key != "path" or value != []}
        if raw.get("data") is None:  # A recorded job has every key, with null for those not given.
            raw.pop("data", None)
        return gather(raw, cls.model_fields.keys() - {"path", "data"}, "parameters")

    @model_validator(mode="before")
    @classmethod
    def _expand_quota(cls, raw: Any) -> Any:
        """Expand shorthands: a bare amount is for the source's split, and `take` may be inside."""
        if not isinstance(raw, dict) or "quota" not in raw:
            return raw
        quota = {} if raw["quota"] is None else raw["quota"]
        quota = dict(quota) if isinstance(quota, dict) else {raw.get("split") or "train": quota}
        take = {"take": quota.pop("take")} if "take" in quota else {}
        return raw | take | {"quota": quota}

    @model_validator(mode="after")
    def _selection_is_valid(self) -> Self:
        if self.take == "first" and len({amount.unit for amount in self.quota.values()}) != 1:
            raise ValueError('"take: first" needs a quota, with the same unit for every split')
        if self.take == "first" and self.split and [self.split] != list(self.quota):
            raise ValueError('with "take: first" the quota assigns the splits: leave out "split"')
        if self.reference and (self.quota or self.weight is not None):
            raise ValueError("a reference is not written, so it takes no quota and no weight")
        return self

    @model_validator(mode="after")
    def _one_kind_of_record(self) -> Self:
        if {"system", "tools", "chat_template_kwargs"} & set(self.ignore_columns):
            raise ValueError(
                "ignore_columns does not take the columns that a template gets. Write "
                "`system: false` or `tools: []`, or have a map set chat_template_kwargs"
            )
        if self.chosen or self.rejected:
            self._check_pairs()
        else:
            self._check_single()
        return self

    def _check_pairs(self) -> None:
        if not (self.chosen and self.rejected):
            raise ValueError('"chosen" and "rejected" go together')
        if len({self.prompt or "prompt", self.chosen, self.rejected}) < 3:
            raise ValueError('"prompt", "chosen" and "rejected" must be three different columns')
        is_given = {
            "messages": self.messages,
            "completion": self.completion,
            "train_on": self.train_on != "all",
            "text": self.text != "text" and not self.steps,
        }
        if unwanted := [key for key in is_given if is_given[key]]:
            raise ValueError(f'a source of preference pairs takes no "{unwanted[0]}"')

    def _check_single(self) -> None:
        if bool(self.prompt) != bool(self.completion):
            raise ValueError('"prompt" and "completion" go together')
        # A map gets the text, and may make the messages.
        is_for_a_map = bool(self.steps) and not self.prompt and not isinstance(self.messages, list)
        kinds = (self.text != "text" and not is_for_a_map) + bool(self.messages) + bool(self.prompt)
        if kinds > 1:
            raise ValueError('give only one of "text", "messages", and "prompt" with "completion"')
        if self.has_chats and not (self.messages or self.prompt or is_for_a_map):
            raise ValueError('system, tools, template and train_on are for a source of "messages"')
        for number, message in enumerate(self.messages if isinstance(self.messages, list) else ()):
            if "role" not in message or not message.keys() & {"content", "tool_calls"}:
                raise ValueError(f'message {number + 1} of "messages" needs "role" and "content"')

    @property
    def has_chats(self) -> bool:
        """Whether the source has a key that only chats take, so that every record is a chat."""
        keys = self.messages, self.system, self.tools, self.template, self.template_variables
        return any(keys) or self.train_on != "all"

    @property
    def is_plain_text(self) -> bool:
        """Whether the source's records are texts, and not chats, completions or pairs."""
        return not (self.has_chats or self.prompt or self.chosen)

    @property
    def names_streams(self) -> bool:
        """Whether `stream` is filled in from each document's columns."""
        return "{" in (self.stream or "")

    @property
    def draws_splits(self) -> bool:
        """Whether the job's `splits` have a say in where its records go."""
        return self.take == "sample" and not self.reference

    @property
    def quota_measure(self) -> Measure:
        """The unit of its first quota, which with `take: first` is that of all."""
        return next((amount.unit for amount in self.quota.values()), "documents")

    @property
    def trains(self) -> bool:
        """Whether any of this source goes to train."""
        splits = self.quota if self.take == "first" else [self.split or "train"]
        return not self.reference and "train" in splits

    @model_validator(mode="after")
    def _has_input(self) -> Self:
        if self.data is not None and (self.path or self.config or self.hub_split):
            raise ValueError(
                '"data" is in place of "path", "config" and "hub_split": leave those out'
            )
        if self.use is None and (self.parameters or not (self.path or self.data is not None)):
            raise ValueError('a source needs "path", or else "use" with its parameters')
        return self
