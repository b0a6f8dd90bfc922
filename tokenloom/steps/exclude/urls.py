"""Compares URLs by the page that they name."""

import re
from urllib.parse import unquote

from tokenloom.steps.hosts import canonical_host

_URL = re.compile(
    r"(?:(?:[a-z][a-z0-9+.-]*:)?//)?(?:[^/?#]*@)?(?:www\.)?(?P<host>[^/?#]*?)(?::80|:443)?"
    r"(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?(?:#(?P<fragment>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_TRACKING = ("utm_", "fbclid=", "gclid=")


def page_of(url: str) -> str:
    """A URL without its scheme, `www.`, last slash, anchor and tracking. Empty if it names nothing."""
    parts = _URL.fullmatch(url.strip())
    assert parts, "every part is optional, and together they take any character"
    page = canonical_host(parts["host"]) + unquote(parts["path"] or "").rstrip("/")
    query = [each for each in (parts["query"] or "").split("&") if not each.startswith(_TRACKING)]
    if page and any(query):
        page += "?" + unquote("&".join(sorted(query)))
    if page and (parts["fragment"] or "").startswith(("!", "/")):  # A page of a web app.
        page += "#" + parts["fragment"]
    return page
