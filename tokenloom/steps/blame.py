"""Turns an error in a step's code into a message that names the step and the record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tokenloom.errors import StepError, TokenloomError
from tokenloom.steps.results import WrongResultError
from tokenloom.usercode.code import failure


def started(make: Callable[[], Any], name: str) -> Any:
    """Call `make`, which constructs the step `name` and runs its setup."""
    try:
        return make()
    except (Exception, SystemExit) as error:
        raise StepError(f"The step {name} failed to start: {failure(error)}") from error


@contextmanager
def blaming(name: str, place: Callable[[], str]) -> Iterator[None]:
    """Turn an error in the step `name` into a message that names the step and the `place`."""
    try:
        yield
    except StepError:
        raise
    except (Exception, SystemExit) as error:
        raise StepError(f"{place()}: the step {name} {what_it_did(error)}.") from error


def varies(name: str) -> str:
    """The warning about a step that was called twice."""
    return (
        f"the step {name} gave different results for the same input, so another run may give "
        "another digest. Take randomness from the argument rng or draw, and keep no state between "
        "calls. In a batch, no result may depend on the other documents."
    )


def what_it_did(error: BaseException) -> str:
    """Completes the sentence "The step ...", without a full stop."""
    if isinstance(error, WrongResultError):
        return str(error)
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        error = error.__cause__  # Python replaces it as it passes through a generator.
    verb = "failed:" if isinstance(error, TokenloomError) else "raised"
    return f"{verb} {failure(error).removesuffix('.')}"
