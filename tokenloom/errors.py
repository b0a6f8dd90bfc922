"""The errors that a user can mend. Each names the place, the cause and the way out."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tokenloom.terminal import one_line


class TokenloomError(Exception):
    """A run or a read failed. The command line prints the message and exits with status 1."""


class JobError(TokenloomError):
    """The job or the command is wrong. The command line exits with status 2."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them if none is near."""
    choices = list(map(one_line, choices))
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f'Did you mean "{nearest[0]}"?'
    return f"The choices are: {', '.join(choices)}." if choices else "There are none."


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Put the job's key that is at fault, such as `sources.web.path`, before any JobError's message."""
    try:
        yield
    except JobError as error:
        raise JobError(f"{key}: {error}") from error.__cause__
