"""Replaces private keys, access tokens and passwords. `false` turns each off."""

import pyarrow as pa
import pyarrow.compute as pc
from pydantic.dataclasses import dataclass

from tokenloom.document import Batch
from tokenloom.steps.base import Map
from tokenloom.steps.builtin.masking import Replacement, masked
from tokenloom.steps.builtin.parameters import STRICT
from tokenloom.steps.secrets import passwords, private_keys, tokens

_KINDS = {"private_key": private_keys, "token": tokens, "password": passwords}
_MAY_HAVE_ANY = "|".join(kind.MAY_HAVE_ONE for kind in _KINDS.values())


@dataclass(config=STRICT)
class MaskSecrets(Map):
    # A plain word is valid in any string, URL, markup or command.
    private_key: Replacement = "REDACTED"
    """The replacement for each line of a private key."""
    token: Replacement = "REDACTED"
    """The replacement for a well-known provider's token."""
    password: Replacement = "REDACTED"
    """The replacement for a password in a URL."""

    batch = True
    masks = True
    libraries = ("pyarrow",)

    def __post_init__(self) -> None:
        if all(getattr(self, name) is None for name in _KINDS):
            raise ValueError(
                "private_key, token and password are all off, so nothing would be masked"
            )

    def __call__(self, text: pa.LargeStringArray) -> Batch:
        # Few texts have any secret, so one pass over them all finds those for the three kinds.
        is_suspect = pc.match_substring_regex(text, _MAY_HAVE_ANY)
        suspects = text.filter(is_suspect)
        notes = {}
        for name, kind in _KINDS.items():
            if (replacement := getattr(self, name)) is not None:
                after = masked(suspects, kind.MAY_HAVE_ONE, kind.find, replacement)
                is_changed = pc.not_equal(after, suspects)
                notes[name] = pc.replace_with_mask(is_suspect, is_suspect, is_changed)
                suspects = after
        return Batch(pc.replace_with_mask(text, is_suspect, suspects), notes=notes)
