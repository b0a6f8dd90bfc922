"""Finds the brackets and commas of JSON that are not inside strings, without parsing it."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.arrays import Ints

_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_IS_STRUCTURAL = _DEPTH_CHANGE != 0
_IS_STRUCTURAL[list(b',"')] = True


class Scanner:
    """Scans JSON in consecutive chunks, carrying the depth and string state between them."""

    def __init__(self) -> None:
        self._depth, self._in_string, self._escaping = 0, False, False

    def scan(self, data: bytes) -> tuple[Ints, NDArray[np.uint8], Ints]:
        """The offset, the byte and the depth afterwards of each bracket and comma in `data`."""
        # Overwrite escapes in place, so that the only quotes left are those that delimit strings.
        data = b"_" + data[1:] if self._escaping else data
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaping = data.endswith(b"\\")
        values = np.frombuffer(data, np.uint8)
        positions = np.flatnonzero(_IS_STRUCTURAL[values])
        quotes = values[positions] == ord('"')
        inside = np.logical_xor.accumulate(quotes) ^ self._in_string
        positions = positions[~inside & ~quotes]
        depths = self._depth + np.cumsum(_DEPTH_CHANGE[values[positions]], dtype=np.int64)
        self._in_string = bool(inside[-1]) if len(inside) else self._in_string
        self._depth = int(depths[-1]) if len(depths) else self._depth
        return positions, values[positions], depths


def is_deeper_than(data: bytes, limit: int) -> bool:
    scanner, step = Scanner(), 2**20
    pieces = (data[start : start + step] for start in range(0, len(data), step))
    return any(scanner.scan(piece)[2].max(initial=0) > limit for piece in pieces)
