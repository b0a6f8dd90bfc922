"""Drops source files that are data, generated or minified. See jobs/README.md."""

import re
import sys
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import tokenloom

DATA_LANGUAGES = ("json", "yaml", "toml", "sql", "r", "hcl")
"""Those in which a long file is more likely a dump than something that a person wrote."""

_LONGEST_MATCH = 256
_SHORTEST_BASE64 = 64
_HEX = "[0-9a-fA-F]"
_SPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"
# Each pattern, after one that RE2 finds wherever it matches. RE2's own \b and \s are only ASCII.
# The lookahead and the repeat that is written out change no match, and let each engine skip ahead.
_PATTERNS = {
    rf"{_HEX}{{2}}(?:(?:(?:,|{_SPACE}+)(?:0x|\\x)?|\\x){_HEX}{{2}}){{7}}": re.compile(
        rf"(?=[0-9a-fA-F\\][0-9a-fA-Fx])(?:\b(?:0x|\\x)?{_HEX}{{2}}(?:,|\b\s*)){{8,}}"
    ),
    rf"\\u{_HEX}{{4}}(?:\\u{_HEX}{{4}}){{7}}": re.compile(rf"(?:\\u{_HEX}{{4}}){{8,}}"),
}

# A character's kinds, a bit for each.
_ALPHANUMERIC, _DIGIT, _FOREIGN, _BASE64, _LINE_END = range(5)


class NoNul(tokenloom.Filter):
    """The exported text ends each document with NUL, so none may hold one."""

    batch = True

    def __call__(self, text: pa.LargeStringArray) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(text, r"\x00"), "nul", None)


@dataclass
class CodeRules(tokenloom.Filter):
    """Drops a file for the first of these rules that it breaks.

    - `size`: under 16 bytes, or over 256 KiB.
    - `lines`: over 256 newlines in one of the `DATA_LANGUAGES`, or over 4,096 in another.
    - `line_length`: a mean line length under 10 or over 100, or a line over 1,000.
    - `alphanumeric`: under 25% of the characters are letters or digits.
    - `digits`: over 30% are digits.
    - `encoded_data`: base64, hex bytes or Unicode escapes run for over 256 characters, or cover over
      half of the file.
    - `script`: over 20% of the characters are neither ASCII nor Chinese.

    The Stack's own statistics are used where a record has those columns, and are otherwise computed.
    """

    language: str

    batch = True
    optional_columns = ("size", "avg_line_length", "max_line_length", "alphanum_fraction")

    def __post_init__(self) -> None:
        if not isinstance(self.language, str):
            raise tokenloom.JobError(f"language should be a name, not {self.language!r}")

    def setup(self) -> None:
        self._kinds = _kinds()

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Any]) -> list[str | None]:
        _, offset_buffer, data = text.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, text.offset * 8)

        def given(name: str, computed: NDArray[Any]) -> NDArray[np.float64]:
            values = _numbers(name, columns[name])
            return np.where(np.isnan(values), computed, values)

        size = given("size", np.diff(offsets))
        wrong_size = (size < 16) | (size > 256 * 1024)
        # Huge files are much of the bytes, and need not be read.
        ends = np.where(wrong_size, offsets[:-1], offsets[1:])
        counts = _count(np.frombuffer(data, np.uint8), offsets[:-1], ends, self._kinds)
        chars, alphanumeric, digits, foreign, newlines, lines, in_lines, longest, run, in_runs = (
            counts.T
        )
        chars = np.maximum(chars, 1)
        mean = given("avg_line_length", in_lines / np.maximum(lines, 1))
        rules = {
            "size": wrong_size,
            "lines": newlines > (256 if self.language.lower() in DATA_LANGUAGES else 4096),
            "line_length": (mean > 100) | (mean < 10) | (given("max_line_length", longest) > 1000),
            "alphanumeric": given("alphanum_fraction", alphanumeric / chars) < 0.25,
            "digits": digits / chars > 0.3,
            "encoded_data": _too_much(run, in_runs, chars),
        }
        rules["encoded_data"] |= _has_patterns(text, ~np.any([*rules.values()], axis=0))
        rules["script"] = foreign / chars > 0.2
        reasons = np.array([*rules, None])
        return reasons[np.argmax([*rules.values(), np.ones(len(text), bool)], axis=0)].tolist()


def _numbers(name: str, column: Any) -> NDArray[np.float64]:
    try:
        return np.array(column if isinstance(column, list) else column.to_pylist(), np.float64)
    except (ValueError, TypeError):
        raise tokenloom.TokenloomError(f'the column "{name}" should hold numbers') from None


def _too_much(longest: Any, covered: Any, chars: Any) -> Any:
    return (longest > _LONGEST_MATCH) | (2 * covered > chars)


def _has_patterns(text: pa.LargeStringArray, undecided: NDArray[np.bool_]) -> NDArray[np.bool_]:
    found = np.zeros(len(text), bool)
    rows = np.flatnonzero(undecided)
    screened = text.take(rows)
    for screen, pattern in _PATTERNS.items():
        for row in rows[np.asarray(pc.match_substring_regex(screened, screen))]:
            suspect = text[row].as_py()
            lengths = []
            for match in pattern.finditer(suspect):
                lengths.append(match.end() - match.start())
                if lengths[-1] > _LONGEST_MATCH:
                    break
            found[row] |= _too_much(max(lengths, default=0), sum(lengths), len(suspect))
    return found


def _kinds() -> NDArray[np.uint8]:
    """For each code point."""
    points = np.arange(sys.maxunicode + 1, dtype=np.uint32)
    characters = points.view("U1")
    foreign = points > 0x7F
    for first, last in ((0x4E00, 0x9FFF), (0x3400, 0x4DBF), (0xF900, 0xFAFF)):
        foreign[first : last + 1] = False
    alphanumeric = np.strings.isalnum(characters)
    kinds = {
        _ALPHANUMERIC: alphanumeric,
        _DIGIT: np.strings.isdigit(characters),
        _FOREIGN: foreign,
        _BASE64: alphanumeric & (points <= 0x7F) | np.isin(points, list(b"+/=\n")),
        _LINE_END: np.isin(points, list(map(ord, "\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"))),
    }
    return np.bitwise_or.reduce([have.astype(np.uint8) << bit for bit, have in kinds.items()])


# Not cached: numba's cache holds the module's name, which changes when this folder moves.
@numba.njit  # type: ignore[untyped-decorator]
def _count(data: Any, starts: Any, ends: Any, kinds: Any) -> Any:
    """Ten counts for each document, in one pass over its UTF-8."""
    counts = np.empty((len(starts), 10), np.int64)
    for row in range(len(counts)):
        own = data[starts[row] : ends[row]]
        at = chars = alphanumeric = digits = foreign = newlines = 0
        lines = line_start = in_lines = longest = run = longest_run = in_runs = 0
        while at < len(own):
            # Unsigned indices spare numba its test for negative ones.
            point = np.int64(own[np.uint64(at)])
            at += 1
            if point > 0x7F:
                more = 1 + (point >= 0xE0) + (point >= 0xF0)
                point &= 0x3F >> more
                for _ in range(more):
                    point = point << 6 | own[at] & 0x3F
                    at += 1
            kind: Any = np.int64(kinds[np.uint64(point)])
            alphanumeric += kind >> _ALPHANUMERIC & 1
            digits += kind >> _DIGIT & 1
            foreign += kind >> _FOREIGN & 1
            run = (run + 1) & -(kind >> _BASE64 & 1)
            if run >= _SHORTEST_BASE64:
                in_runs += run if run == _SHORTEST_BASE64 else 1
                longest_run = max(longest_run, run)
            if kind >> _LINE_END:
                newlines += point == 10
                if not (point == 10 and at > 1 and own[at - 2] == 13):  # CRLF ends one line.
                    lines += 1
                    in_lines += chars - line_start
                    longest = max(longest, chars - line_start)
                line_start = chars + 1
            chars += 1
        rest = chars - line_start
        lines += rest > 0
        in_lines += rest
        longest = max(longest, rest)
        found = chars, alphanumeric, digits, foreign, newlines, lines, in_lines, longest
        for column, count in enumerate((*found, longest_run, in_runs)):
            counts[row, column] = count
    return counts
