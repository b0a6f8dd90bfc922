"""Replaces e-mail addresses and public IP addresses. `false` turns either off.

Versions, section numbers, remotes and file names that look like an address stay. In doubt, a match
is replaced.
"""

import pyarrow as pa
import pyarrow.compute as pc
from pydantic.dataclasses import dataclass

from tokenloom.document import Batch
from tokenloom.steps import email_addresses, ip_addresses
from tokenloom.steps.base import Map
from tokenloom.steps.builtin.masking import Replacement, masked
from tokenloom.steps.builtin.parameters import STRICT


@dataclass(config=STRICT)
class MaskAddresses(Map):
    email: Replacement = "email@example.com"
    """The replacement for an e-mail address."""
    ip: Replacement = "192.0.2.1"
    """The replacement for an IPv4 or IPv6 address."""

    batch = True
    masks = True
    libraries = ("pyarrow", "regex")

    def __post_init__(self) -> None:
        if self.email is None and self.ip is None:
            raise ValueError("email and ip are both off, so nothing would be masked")

    def __call__(self, text: pa.LargeStringArray) -> Batch:
        notes = {}
        for kind, pattern, find, replacement in (
            ("email", email_addresses.MAY_HAVE_ONE, email_addresses.find_emails, self.email),
            ("ip", ip_addresses.MAY_HAVE_ONE, ip_addresses.find_ips, self.ip),
        ):
            if replacement is not None:
                after = masked(text, pattern, find, replacement)
                notes[kind] = pc.not_equal(after, text)
                text = after
        return Batch(text, notes=notes)
