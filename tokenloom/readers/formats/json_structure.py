"""Finds the brackets and commas of JSON that are not inside strings, without parsing it."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.arrays import Ints

_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1
_MATTERS = _STEP != 0
_MATTERS[list(b',"')] = True


class Scanner:
    """Takes JSON a piece at a time."""

    def __init__(self) -> None:
        self._depth, self._in_string, self._escaping = 0, False, False

    def scan(self, data: bytes) -> tuple[Ints, NDArray[np.uint8], Ints]:
        """Each bracket's and comma's position in `data`, its byte, and the depth after it."""
        # Blanking the escapes, without moving anything, leaves only the quotes that count.
        data = b"_" + data[1:] if self._escaping else data
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaping = data.endswith(b"\\")
        values = np.frombuffer(data, np.uint8)
        positions = np.flatnonzero(_MATTERS[values])
        quotes = values[positions] == ord('"')
        inside = np.logical_xor.accumulate(quotes) ^ self._in_string
        positions = positions[~inside & ~quotes]
        depths = self._depth + np.cumsum(_STEP[values[positions]], dtype=np.int64)
        self._in_string = bool(inside[-1]) if len(inside) else self._in_string
        self._depth = int(depths[-1]) if len(depths) else self._depth
        return positions, values[positions], depths


def is_deeper_than(data: bytes, limit: int) -> bool:
    scanner, step = Scanner(), 2**20
    pieces = (data[start : start + step] for start in range(0, len(data), step))
    return any(scanner.scan(piece)[2].max(initial=0) > limit for piece in pieces)
