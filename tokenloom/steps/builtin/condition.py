"""Keeps the documents whose columns meet a condition.

Null, NaN and an absent field are unknown, as in SQL. No value is converted unasked: a CSV's cells
are strings, dates compare as ISO strings, and a float32 column holds 0.65 as 0.64999998.
"""

import ast
import datetime
import decimal
import operator
from collections.abc import Callable, Mapping
from typing import Any, Literal

import pyarrow as pa
from pydantic.dataclasses import dataclass

from tokenloom.config.values import Name
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Column, as_list, kind_of
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.parameters import STRICT, Text

Evaluate = Callable[[Mapping[str, Any]], Any]

_LITERALS = {"true": True, "false": False, "null": None}
_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_MAX_DEPTH = 50


@dataclass(config=STRICT)
class Condition(Filter):
    keep: Text
    """The condition, in Python's syntax but never run as Python, such as `0.2 < score <= 0.8`."""
    reason: Name = "unmet"
    """The reason for a drop."""
    missing: Literal["drop", "keep", "fail"] | None = None
    """What happens when a null leaves the condition undecided. Unset, the document is dropped, but
    a file without the column stops the job."""
    wrong_type: Literal["drop", "keep", "fail"] = "fail"
    """What happens when a string is compared with a number, or the like."""

    batch = True

    @staticmethod
    def quotes_text(parameter: str, value: object) -> bool:
        return parameter == "keep" and any(quote in str(value) for quote in "'\"")

    def __post_init__(self) -> None:
        self._expression = Expression(self.keep)
        self.columns = sorted(self._expression.names - {"text"})
        self.optional_columns = sorted(self._expression.tested_for_null - {"text"})
        self.alternatives = self._expression.alternatives

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Column]) -> list[str | None]:
        if "text" in self._expression.names:
            columns = columns | {"text": text}
        rows = zip(*map(as_list, columns.values()), strict=True)
        return [self._verdict(dict(zip(columns, row, strict=True))) for row in rows]

    def _verdict(self, values: dict[str, object]) -> str | None:
        """The reason to drop a document that has these column values, or None to keep it."""
        try:
            truth = self._expression(values)
        except WrongTypeError as error:
            if self.wrong_type == "fail":
                raise TokenloomError(
                    f"in {self.keep!r:.80}, {error}. Read a string as a number with number(...), "
                    "or set wrong_type to drop or keep"
                ) from None
            return "wrong_type" if self.wrong_type == "drop" else None
        if truth is not None:
            return None if truth else self.reason
        if self.missing == "fail":
            raise TokenloomError(
                f"{self.keep!r:.80} needs a value that is null or absent. Set missing to drop or keep"
            )
        return None if self.missing == "keep" else "missing"


class WrongTypeError(Exception):
    """A value is not of a type that the condition can use."""


class Expression:
    """A compiled condition. Python's parser reads it, but it is never run as Python.

    `names` are the columns that it reads. Calling it with their values gives True, False, or None,
    which is unknown, as NULL is in SQL. Values are compared one by one, and not as Arrow arrays,
    because a JSON field's type may differ from record to record, and a result must not depend on
    the rest of its batch.
    """

    def __init__(self, source: str) -> None:
        """Compile `source`. Raises `ValueError` if it is not a valid condition."""
        self.names: set[str] = set()
        self.tested_for_null: set[str] = set()
        """The names for which the condition itself says what a null means."""
        self.alternatives: list[set[str]] = []
        """The names in each `or`, the innermost first. Any one of them may decide it."""
        try:
            # In brackets, so that it may be indented and span lines.
            self._evaluate = self._compile(ast.parse(f"({source}\n)", mode="eval").body, 0)
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(
                f'{source!r:.80} is not a condition. One is written as in: score >= 0.5 and lang == "en"'
            ) from None
        if not self.names:
            raise ValueError(f"{source!r:.80} names no column, so every verdict would be the same")

    def __call__(self, values: Mapping[str, Any]) -> bool | None:
        return _truth(self._evaluate(values))

    def _compile(self, node: ast.expr, depth: int) -> Evaluate:
        if depth > _MAX_DEPTH:
            raise RecursionError

        def inner(child: ast.expr) -> Evaluate:
            return self._compile(child, depth + 1)

        constant = _constant(node)
        if constant is not ...:
            return lambda values: constant
        if name := _name(node):
            self.names.add(name)
            return lambda values: _as_json(values[name])
        match node:
            case ast.BoolOp(op, operands):
                outside = self.names
                self.names = set()
                compiled = list(map(inner, operands))
                if isinstance(op, ast.Or):
                    self.alternatives.append(self.names)
                self.names = self.names | outside
                return _and_or(compiled, decisive=isinstance(op, ast.Or))
            case ast.UnaryOp(ast.Not(), operand):
                return _unless_null(_negation, inner(operand))
            case ast.Compare(left, ops, rights):
                sides = [left, *rights]
                if any(_constant(side) is None for side in sides):
                    self.tested_for_null.update(filter(None, map(_name, sides)))
                links = zip(sides, ops, rights, strict=False)
                return _and_or([_comparison(*link, inner) for link in links], decisive=False)
            case ast.Call(ast.Name("len" | "number" as called), [argument], []):
                function = _length if called == "len" else _number
                given = inner(argument)
                return _unless_null(function, given)
        raise ValueError(
            f"{ast.unparse(node)!r:.80} cannot be in a condition. Use columns, constants, "
            "comparisons, in, and, or, not, len() and number()"
        )


def _constant(node: ast.expr) -> Any:
    """The value of a literal, or `...` if the node is not one."""
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.Name(word) if word in _LITERALS:
            return _LITERALS[word]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            values = list(map(_constant, items))
            return ... if ... in values else values
    return ...


def _name(node: ast.expr) -> str | None:
    """The dotted column name that a node refers to, or None if it is not a column."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("column"), [ast.Constant(str() as name)], []):
            return name
        case ast.Attribute(parent, key) if above := _name(parent):
            return f"{above}.{key}"
        case ast.Subscript(parent, ast.Constant(str() | int() as index)) if above := _name(parent):
            return f"{above}.{index}"
    return None


def _and_or(operands: list[Evaluate], decisive: bool) -> Evaluate:
    """Three-valued `or` if `decisive` is True, and `and` if it is False."""

    def evaluate(values: Mapping[str, Any]) -> bool | None:
        result: bool | None = not decisive
        for operand in operands:
            if (truth := _truth(operand(values))) is decisive:
                return decisive
            result = None if truth is None else result
        return result

    return evaluate


def _unless_null(function: Callable[[Any], Any], operand: Evaluate) -> Evaluate:
    def evaluate(values: Mapping[str, Any]) -> Any:
        value = operand(values)
        return None if value is None else function(value)

    return evaluate


def _negation(value: Any) -> bool:
    return not _truth(value)


def _comparison(
    left: ast.expr, op: ast.cmpop, right: ast.expr, inner: Callable[[ast.expr], Evaluate]
) -> Evaluate:
    first, second = inner(left), inner(right)
    negate = isinstance(op, ast.NotEq | ast.IsNot | ast.NotIn)
    is_equality = isinstance(op, ast.Eq | ast.NotEq | ast.Is | ast.IsNot)
    if _constant(left) is None or _constant(right) is None:
        if not is_equality:
            raise ValueError("null can only be compared with == and !=")
        return lambda values: (first(values) is None and second(values) is None) != negate
    test: Callable[[Any, Any], bool] = _equal if is_equality else _in_value
    if order := _ORDERS.get(type(op)):
        test = _ordered(order)
    elif not is_equality and isinstance(items := _constant(right), list):
        test = _in_literal_list(items)

    def compare(values: Mapping[str, Any]) -> bool | None:
        a, b = first(values), second(values)
        return None if a is None or b is None else test(a, b) != negate

    return compare


def _mismatch(a: Any, b: Any) -> WrongTypeError:
    return WrongTypeError(
        f"{a!r:.40} ({kind_of(a)}) cannot be compared with {b!r:.40} ({kind_of(b)})"
    )


def _equal(a: Any, b: Any) -> bool:
    if kind_of(a) != kind_of(b):
        raise _mismatch(a, b)
    return a == b


def _ordered(order: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def test(a: Any, b: Any) -> bool:
        if kind_of(a) != kind_of(b) or type(a) not in (int, float, str):
            raise _mismatch(a, b)
        return order(a, b)

    return test


def _in_literal_list(items: list[Any]) -> Callable[[Any, Any], bool]:
    kinds = set(map(kind_of, items))
    if len(kinds) != 1 or not isinstance(items[0], str | int | float):
        raise ValueError("a list after `in` must hold strings alone, or numbers alone")
    members = frozenset(items)

    def test(a: Any, b: Any) -> bool:
        if kind_of(a) not in kinds:
            raise _mismatch(a, b)
        return a in members

    return test


def _in_value(a: Any, b: Any) -> bool:
    if isinstance(b, list):
        return any(item == a and kind_of(item) == kind_of(a) for item in map(_as_json, b))
    if not (isinstance(a, str) and isinstance(b, str)):
        raise _mismatch(b, a)
    return a in b


def _truth(value: Any) -> bool | None:
    if value is None or isinstance(value, bool):
        return value
    raise WrongTypeError(f"{value!r:.40} is {kind_of(value)}, where true or false is due")


def _length(value: Any) -> int:
    if not isinstance(value, str | list):
        raise WrongTypeError(f"{value!r:.40} is {kind_of(value)}, which has no length")
    return len(value)


def _number(value: Any) -> Any:
    if type(value) in (int, float):
        return value
    if isinstance(value, str):
        for kind in (int, float):
            try:
                return _as_json(kind(value)) if value.strip() else None
            except ValueError:
                continue
    raise WrongTypeError(f"{value!r:.40} is not a number")


def _as_json(value: Any) -> Any:
    """A value as JSON would hold it, so that results do not depend on the input's format."""
    if isinstance(value, float | decimal.Decimal):
        return float(value) if value == value else None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value.decode(errors="replace") if isinstance(value, bytes) else value
