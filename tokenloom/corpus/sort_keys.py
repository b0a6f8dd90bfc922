"""Turns numbers, dates and strings into bytes that sort as they do."""

import math
import re
import struct
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

_NULL, _NUMBER, _TIME, _STRING = (bytes([kind]) for kind in range(4))
_MAY_PARSE = re.compile(r"\s*[-+]?(\.?\d|inf|nan)", re.IGNORECASE)
_EARLIEST = datetime.min.replace(tzinfo=UTC)


def sort_key(value: Any) -> bytes | None:
    """Bytes that sort as the values do, or None for a value that has no order."""
    value = _parsed(value.item() if isinstance(value, np.generic) else value)
    if value is None or value != value:
        return _NULL
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EARLIEST
        return _TIME + (since // timedelta(microseconds=1) + 2**63).to_bytes(8)
    if isinstance(value, int | float | Decimal):
        return _NUMBER + _number_key(value)
    if isinstance(value, str):
        return _STRING + value.encode(errors="replace")
    return None


def _parsed(value: Any) -> Any:
    """The number or the date that a string spells, as in a CSV or a WARC file."""
    if isinstance(value, str) and _MAY_PARSE.match(value):
        for parse in (int, float, datetime.fromisoformat):
            with suppress(ValueError):
                return parse(value)
    return None if isinstance(value, str) and not value else value


def _number_key(number: float | Decimal) -> bytes:
    """The nearest float, and then what tells apart whole numbers that it stands for."""
    nearest = float(Decimal(number)) + 0.0  # Adding turns -0.0 into 0.0.
    bits = int.from_bytes(struct.pack(">d", nearest))
    rest = int(number) - int(nearest) if math.fabs(nearest) < 2**100 else 0
    return (bits ^ (2**64 - 1 if bits >> 63 else 2**63)).to_bytes(8) + (rest + 2**63).to_bytes(8)
