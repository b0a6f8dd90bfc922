"""The base of all config models, their shared field types, and shorthand expansion."""

import os
import re
import unicodedata
from collections.abc import Container
from functools import partial
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
)

_RESERVED = ("tokenizer", "code", "export", "duplicates", "sha256sums")
_LONGEST_NAME = 200
_JOINER = re.compile(r"(?<=[^\x00-\x7f])[\u200c\u200d]")
"""Sinhala and Persian words are spelt with zero-width joiners, which some disks ignore."""


def check_name(name: str) -> str:
    """Return `name`, or raise `ValueError` if it is not safe as a folder name."""
    if not isinstance(name, str):
        raise ValueError(f"{name!r} is not a string")
    is_spelt_right = name[:1].isalnum() and all(map(_is_allowed, _JOINER.sub("", name)))
    if not is_spelt_right:
        raise ValueError(
            f"{name!r} cannot be a name: start with a letter or digit, then also use . _ + -"
        )
    if len(name.encode()) > _LONGEST_NAME:
        raise ValueError(f"{name[:40]!r}... cannot be a name: shorten it to {_LONGEST_NAME} bytes")
    return name


def _is_allowed(character: str) -> bool:
    is_mark = unicodedata.category(character).startswith("M")
    return character.isalnum() or is_mark or character in "._+-"


def folded(name: str) -> str:
    """A form in which names are equal if any common disk takes them for one."""
    name = _JOINER.sub("", name)
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def check_split(name: str) -> str:
    """Like `check_name`, but also rejects names that the output folder already uses."""
    if folded(check_name(name)) in _RESERVED or "." in name:
        raise ValueError(
            f"{name!r} cannot name a split: it could clash with the output's own files"
        )
    return name


def _fspath(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def listed_or_none(value: Any) -> Any:
    return [] if value is None else listed(value)


def gather(config: Any, fields: Container[str], under: str) -> Any:
    """Move every key that is not in `fields` into the nested mapping `under`."""
    if not isinstance(config, dict) or not isinstance(config.get(under, {}), dict):
        return config
    extra = {key: value for key, value in config.items() if key not in fields}
    known = {key: value for key, value in config.items() if key in fields}
    return known | {under: config.get(under, {}) | extra}


def expand_shorthand(value: Any, key: str) -> Any:
    return value if isinstance(value, dict | BaseModel) else {key: value}


def shorthand(key: str) -> BeforeValidator:
    """A validator that expands a bare value to `{key: value}`."""
    return BeforeValidator(partial(expand_shorthand, key=key))


# For each section that can be written as a bare value, the key that the value stands for.
SHORTHANDS = {"tokenizer": "name", "export": "format", "steps": "use", "decontaminate": "path"}
SHORTHANDS |= dict.fromkeys(["pack", "format", "on_error", "dedup"], "kind")

Name = Annotated[str, AfterValidator(check_name)]
Split = Annotated[str, AfterValidator(check_split)]
Path = Annotated[str, BeforeValidator(_fspath), Field(min_length=1)]
ColumnName = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(gt=0, lt=2**62)]
Token = StrictBool | StrictInt | str | None


class Config(BaseModel):
    """The base of all config models. A field's docstring is its description in the schema."""

    model_config = ConfigDict(
        extra="forbid",
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        defer_build=True,
    )
