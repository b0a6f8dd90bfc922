"""Finds the passwords in URLs: before the `@` of a host, and as a parameter."""

import re
from collections.abc import Iterator

MAY_HAVE_ONE = r":(?:\\*/){2}[^\s/]*:\S+@|[?&;](?i:password|passwd|pwd)="

_OUTSIDE = r"""\s"'`<>\\\x00"""
"""Characters that end a URL, since they may belong to the code around it."""
_PASSWORD = re.compile(
    r"(?<!github)"  # In fsspec's `github://org:repo@commit/path`, the repository is no password.
    rf":(?:\\{{0,4}}/){{2}}[^{_OUTSIDE}/:?#\[]{{0,200}}+:"
    rf"(?P<login>[^{_OUTSIDE}@]{{1,256}}+(?:@[^{_OUTSIDE}@/?,;]{{0,64}}+(?=@)){{0,4}})"
    r"@(?!sha256:)(?=[\w\[{$%<(/#\"'])"
    rf"|[?&;](?i:password|passwd|pwd)=(?P<parameter>[^{_OUTSIDE}&;]{{1,256}}+)"
)
_IN_URL = re.compile(r":(?:\\*/){2}[^\s\"'<>]*$")
_LONGEST_URL = 500
_PORT = re.compile(r"\d{1,5}[/?#,;|)\]]")
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9+/=]{12,}")
_PLACEHOLDER = re.compile(
    r".*(?:\$[{(]|\{\{|\{[\w.:!\[\]()]*\}|%\(\w+\)).*|\{.*\}|\$[A-Za-z_]\w*|\$\d|[{\[(]+"
    r"|%(?:\d\$)?[a-z@]|%\w+%|:\w+|\[.*\]|\(.*\)|[*.…#?_xX•-]+"
    r"|(?:[A-Z]+_)*(?:PASS(?:WORD|WD)?|PWD?|TOKEN|KEY|SECRET)(?:_HERE)?_*|REDACTED"
    r"|(?i:(?:(?:my|your|the|some|db|user|api|access)[-_]?){0,2}"
    r"(?:pass(?:word|wd)?|pwd?|token|key)(?:[-_]?here)?|x-oauth-basic"
    r"|(?:my|your)[-_]?secret|secret[-_]?(?:access[-_]?)?key)\]?"
)
"""A variable, a field of a template, or a word for what is to stand there."""


def find(text: str) -> Iterator[tuple[int, int]]:
    at = 0
    while match := _PASSWORD.search(text, at):
        if match["login"]:
            start = match.start("login")
            password = match["login"] if _is_login(match["login"]) else ""
        else:
            start = match.start("parameter")
            is_in_url = _IN_URL.search(text[max(start - _LONGEST_URL, 0) : start])
            password = _without_punctuation(match["parameter"]) if is_in_url else ""
        at = start  # What is no password may hold another URL.
        if password and not _PLACEHOLDER.fullmatch(password):
            at = start + len(password)
            yield start, at


def _is_login(password: str) -> bool:
    """Whether this is a password, and not a port and a path that has an `@`."""
    if _PORT.match(password):
        return False
    return "/" not in password or bool(_RANDOM.fullmatch(password))


def _without_punctuation(value: str) -> str:
    """A parameter's value, without what closes the sentence or the brackets around its URL."""
    return value if _PLACEHOLDER.fullmatch(value) else value.rstrip(".,:)]}")
