"""Errors caused by the job or its input. A message names the place, the cause and the fix."""

import difflib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tokenloom.terminal import one_line


class TokenloomError(Exception):
    """A run or a read failed, for a reason that the user can fix.

    This is the base of tokenloom's errors. The command line prints the message without a
    traceback, and exits with status 1.

    Example:
        >>> try:
        ...     tokenloom.open("nowhere")
        ... except tokenloom.TokenloomError as error:
        ...     print(error)
        nowhere is not a dataset: it has no manifest.json. Check the path.
    """


class JobError(TokenloomError):
    """The job or an argument is invalid. The command line exits with status 2.

    Example:
        >>> job = {"tokenizer": "bytes", "sources": [{"name": "web", "path": "corpus"}], "sed": 1}
        >>> try:
        ...     tokenloom.run(job, output="out/typo")
        ... except tokenloom.JobError as error:
        ...     print(error)
        sed: unknown key. Did you mean "seed"?
    """


class ContentError(TokenloomError):
    """A file's bytes cannot be read as they are. Unlike a failure to get them, this never passes."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause
        """As a bad record gives it, without the file's name."""


class StepError(TokenloomError):
    """A step failed, and the message already names it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them if none is near."""
    choices = list(map(one_line, choices))
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f'Did you mean "{nearest[0]}"?'
    return f"The choices are: {', '.join(choices)}." if choices else "There are none."


def needs_extra(extra: str, module: str, purpose: str) -> None:
    """Raise unless `module` is installed. `purpose` begins the sentence, as in "To read a.warc"."""
    if module not in sys.modules and not importlib.util.find_spec(module):
        raise JobError(
            f"{purpose}, install tokenloom with its [{extra}] extra, which has {module}."
        )


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Put the job's key that is at fault, such as `sources.web.path`, before any JobError's message."""
    try:
        yield
    except JobError as error:
        raise JobError(f"{key}: {error}") from error.__cause__
