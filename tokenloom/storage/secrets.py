"""Keeps credentials out of manifests and messages."""

import re
from typing import Any

AZURE_CONTAINER = re.compile(r"(?:abfss?|az)://([a-z0-9$-]+)@[^/@]+")
"""Matches `abfs://CONTAINER@ACCOUNT`, where the container stands in the place of a user."""
# A password may hold a slash, as AWS's do, but digits between a colon and a slash are a port.
_USER = re.compile(r"(?<=://)([^/\s]*|[^/\s:]+:(?!\d+/)[^\s@]*)@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*|(\w://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*")
_SECRET_KEY = re.compile(
    r"secret|passw(or)?d|credential|authorization|cookie|api.?key|\w[_-]key$"
    r"|(?<!bos.)(?<!eos.)(?<!pad.)(?<!sep.)(?<!unk.)(?<!mask.)token$",
    re.IGNORECASE,
)


def redact(text: str, url: str = "") -> str:
    """`text` with the user, password and query removed from every URL in it.

    The password in `url` is also hidden wherever it occurs, since a client's error may quote it.
    """
    if (user := _USER.search(url)) and (password := user[1].partition(":")[2]):
        text = text.replace(password, "***")
    if "://" not in text:
        return text
    containers = {url.start(1) for url in AZURE_CONTAINER.finditer(text)}
    text = _USER.sub(lambda user: user[0] if user.start() in containers else "", text)
    return _QUERY.sub(r"\1\2", text)


def redact_all(value: Any) -> Any:
    """A JSON value with its URLs redacted, and values under secret-sounding keys hidden."""
    if isinstance(value, dict):
        return {
            key: "***"
            if _SECRET_KEY.search(key) and not isinstance(item, bool | float)
            else redact_all(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [redact_all(item) for item in value]
    return redact(value) if isinstance(value, str) else value
