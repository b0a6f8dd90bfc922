"""The OmegaConf resolvers behind `${tl.NAME:...}`. Nothing in a job is evaluated as code."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from omegaconf import OmegaConf

from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.storage.location import Location


def _add(first: Any, second: Any) -> Any:
    for number in (first, second):
        if isinstance(number, bool) or not isinstance(number, int | float):
            raise JobError(f"tl.add takes numbers, not {number!r}.")
    return first + second


def _if(condition: Any, then: Any, otherwise: Any) -> Any:
    return then if condition else otherwise


def _starts(text: Any, prefix: Any) -> bool:
    return str(text).startswith(str(prefix))


def _json(file: Any, key: Any, without_file: Any = None) -> Any:
    """The value of `key` in a JSON file, or `without_file` if `file` is null.

    `tl.if` evaluates both branches, so it cannot guard an optional file.
    """
    if file is None:
        return without_file
    location = Location.of(str(file))
    try:
        content = json.loads(location.read())
    except TokenloomError as error:
        raise JobError(f"Cannot read {error}") from None
    except ValueError as error:
        raise JobError(f"{location} is not valid JSON: {error}.") from None
    known = content if isinstance(content, dict) else {}
    if str(key) not in known:
        raise JobError(f'{location} has no key "{key}". {suggest(str(key), known)}')
    return known[str(key)]


def _checked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a resolver so that a wrong number of arguments shows its usage."""
    signature = inspect.signature(function)

    def call(*arguments: Any) -> Any:
        try:
            signature.bind(*arguments)
        except TypeError:
            form = ",".join(signature.parameters).upper()
            raise JobError(f"write it as ${{{name}:{form}}}.") from None
        return function(*arguments)

    return call


def register() -> None:
    """Register the resolvers. OmegaConf's registry is global, hence the `tl.` prefix."""
    for function in (_add, _if, _starts, _json):
        name = f"tl.{function.__name__.lstrip('_')}"
        OmegaConf.register_resolver(name, _checked(name, function), replace=True)


def resolver_error(error: BaseException | None) -> JobError | None:
    """The `JobError` that a resolver raised, unwrapped from OmegaConf's errors, if any."""
    return (
        error if error is None or isinstance(error, JobError) else resolver_error(error.__context__)
    )
