"""The host of a URL, as `block_domains` and `cap` both understand it."""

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
