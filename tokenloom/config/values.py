"""The kinds of value that keys take, and the short ways to write them."""

import os
import re
from collections.abc import Callable, Container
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


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def listed_or_none(value: Any) -> Any:
    return [] if value is None else listed(value)


def gather(keys: Any, own: Container[str], under: str) -> Any:
    """Moves the keys that are not a model's own into the mapping `under`."""
    if not isinstance(keys, dict) or not isinstance(keys.get(under, {}), dict):
        return keys
    beside = {key: value for key, value in keys.items() if key not in own}
    return {key: keys[key] for key in keys if key in own} | {under: keys.get(under, {}) | beside}


def spelt_out(value: Any, key: str) -> Any:
    return value if isinstance(value, dict | BaseModel) else {key: value}


def shorthand(key: str) -> Callable[[Any], Any]:
    """Lets a mapping be written as just the value of its `key`."""
    return partial(spelt_out, key=key)


SHORTHANDS = {"tokenizer": "name", "export": "format", "steps": "use", "decontaminate": "path"}
SHORTHANDS |= dict.fromkeys(["pack", "format", "on_error", "dedup"], "kind")

Name = Annotated[str, AfterValidator(check_name)]
Split = Annotated[str, AfterValidator(check_split)]
Path = Annotated[str, BeforeValidator(_fspath), Field(min_length=1)]
Count = Annotated[int, Field(gt=0, lt=2**62)]
Token = StrictBool | StrictInt | str | None


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)
