"""The steps behind a source's `stream: "{language}"`, which names a stream by a document's columns."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokenloom.config.values import check_name
from tokenloom.errors import TokenloomError
from tokenloom.hashing import fingerprint
from tokenloom.readers.base import Bad, as_list, kind_of
from tokenloom.readers.fields import pieces_of
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Context, Recipe, Step, Transform

MOST_STREAMS = 4096
"""For one source. That is room for every language that a model can tell."""
_REMEDY = "Set the column in a map, drop such documents with a condition"
_REMEDY_IF_JOINED = (
    "A joined document has a column's value only if its records agree. Add the column to join's by"
)


def check_stream_count(labels: Collection[tuple[str | None, str | None]], place: str) -> None:
    """`labels` are the splits and streams that steps or columns have given a source's documents."""
    if len(labels) <= MOST_STREAMS:
        return
    for noun, names in zip(("splits", "streams"), zip(*labels, strict=True), strict=True):
        if len(set(names)) > MOST_STREAMS:
            raise TokenloomError(
                f"{place}: its documents get over {MOST_STREAMS:,} {noun}, each a folder of its own. "
                "Name a column with fewer values, or have the step set fewer. To know a value of "
                "each document, list its column under keep."
            )


@dataclass(frozen=True)
class NameStreams(Step):
    """Fills in the template for each document that no step has given a stream."""

    template: str
    name = "stream"

    @property
    def recipe(self) -> Recipe:
        return {"the stream": fingerprint(self.template)}

    @property
    def reads(self) -> list[str]:
        return [piece for piece, is_field in pieces_of(self.template) if is_field]

    def start(self, context: Context) -> Transform:
        return partial(self._name_streams, set[str]())

    def _name_streams(self, seen: set[str], documents: Documents) -> Documents:
        pieces = pieces_of(self.template)
        columns = {name: as_list(documents.columns[name]) for name in self.reads}
        streams = list(documents.labels.get("stream", [None] * len(documents)))
        remedy = _REMEDY if documents.members is None else _REMEDY_IF_JOINED
        bad = {}
        for row in [row for row, given in enumerate(streams) if given is None]:
            parts = (_text(p, columns[p][row]) if is_field else p for p, is_field in pieces)
            try:
                name = "".join(parts)
                streams[row] = name if name in seen else check_name(name)
                seen.add(name)
            except ValueError as error:
                cause = f"its stream is {self.template}, and {error}"[:400]
                bad[int(documents.records[row])] = Bad(cause, remedy=remedy)
        return replace(documents, labels=documents.labels | {"stream": streams}).reject(bad)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError(f'"{name}" is {kind_of(value)}, not a string or a whole number')
    return str(value).lower() if isinstance(value, bool) else str(value)
