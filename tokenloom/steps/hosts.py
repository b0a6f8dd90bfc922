"""The host of a URL, as the steps that block or cap domains understand it."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

_HOST = r"^\s*(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//)?(?:[^/\\?#]*@)?(?P<host>\[[^\]]*\]|[^/\\?#:\s]*)"


def hosts_of(urls: pa.LargeStringArray) -> pa.Array:
    """Each URL's host as it is written, or an empty string."""
    return pc.extract_regex(urls.fill_null(""), _HOST).field("host")


def canonical_host(host: str) -> str:
    """A host name in lowercase ASCII (IDNA), without a trailing dot."""
    if not host.isascii() and len(host) < 256:
        with suppress(UnicodeError):
            host = host.encode("idna").decode()
    return host.lower().rstrip(".")


def parents_of(host: str) -> list[str]:
    """A host and each domain that it is below."""
    # No name has over 127 labels, and the limit keeps a hostile one from taking long.
    labels = host.rsplit(".", 127)
    return [".".join(labels[n:]) for n in range(len(labels))]
