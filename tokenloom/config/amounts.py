"""Amounts as people write them: `10B tokens`, `1.5 MiB`, `2,000 documents`."""

import re
from decimal import Decimal
from typing import Any, Literal

Measure = Literal["documents", "tokens", "bytes"]
MEASURES: tuple[Measure, ...] = ("documents", "tokens", "bytes")

_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_SCALES |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_AMOUNT = re.compile(
    r"(?P<number>(?:\d+(?:[_,]\d{3})*(?:\.\d*)?|\.\d+)(?:e[+-]?\d\d?)?)\s*"
    r"(?:(?P<size>[kmgt]i?)b|(?P<scale>[kmgt]i?|b)?\s*(?P<unit>token|byte|document|doc)?s?)"
)


def parse_amount(value: Any, default: Measure | None = None) -> Any:
    """Parse text or a number into `count` and `unit`. Other values are returned unchanged.

    `default` is the unit of a bare number. Without it, a bare number is an error.
    """
    if not isinstance(value, str | int | float):
        return value
    match = _AMOUNT.fullmatch(str(value).strip().lower())
    unit_word = match and ("byte" if match["size"] else match["unit"] or default)
    if not match or not unit_word:
        raise ValueError(
            f"{value!r} is not an amount: give a number and its unit, as in "
            '"10B tokens", "1.5 MiB" or "2000 documents"'
        )
    number = Decimal(re.sub("[_,]", "", match["number"]))
    count = float(number * _SCALES[match["size"] or match["scale"] or ""])
    return {"count": count, "unit": next(unit for unit in MEASURES if unit.startswith(unit_word))}
