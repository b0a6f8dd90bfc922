"""Notes which of a job's values came from the environment, so that none of them is published."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from omegaconf import OmegaConf
from omegaconf.resolvers import oc

_read: ContextVar[dict[str, str] | None] = ContextVar("read", default=None)


def register() -> None:
    """Wrap OmegaConf's `oc.env`. Outside `noting_reads`, it behaves as it did."""
    OmegaConf.register_resolver("oc.env", _env, replace=True)


@contextmanager
def noting_reads() -> Iterator[dict[str, str]]:
    """Yields a dict that gains a reference to each variable that is read, under its value."""
    references: dict[str, str] = {}
    token = _read.set(references)
    try:
        yield references
    finally:
        _read.reset(token)


def templates_of(resolved: Any, references: dict[str, str]) -> dict[str, str]:
    """Each string or number in `resolved` that holds a variable's value, with references instead."""
    if not references:
        return {}
    values = re.compile("|".join(map(re.escape, sorted(references, key=len, reverse=True))))
    leaves = list(_leaves(resolved))
    templates = {
        leaf: values.sub(lambda value: references[value[0]], leaf)
        for leaf in leaves
        if values.search(leaf)
    }
    if templates:
        return templates
    # `oc.decode` makes a list or a mapping of one value.
    return {leaf: references[value] for leaf in leaves for value in references if leaf in value}


def _env(key: str, *default: Any) -> str | None:
    references = _read.get()
    if references is not None and os.environ.get(key):
        references[os.environ[key]] = f"${{oc.env:{key}}}"
    return oc.env(key, *default)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, str | int | float) and not isinstance(value, bool) and value != "":
        yield str(value)
