"""What steps may ask of a source's kind of record. The answers here are those of plain text.

`chats/` has the kinds with more structure: chats, completions and preference pairs.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.config.sections import PackConfig, TokenizerConfig
from tokenloom.config.source import SourceConfig
from tokenloom.document import Batch
from tokenloom.readers.base import Column
from tokenloom.readers.fields import Fields
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Step
from tokenloom.tokenizers.spec import TokenizerSpec


class MapCall(NamedTuple):
    """A map, as a kind of record runs it."""

    inputs: Collection[str]
    """The columns that the map takes."""
    masks: bool
    """Whether the map only hides private text, and so is safe to run on keys and names too."""
    results: Callable[[Documents], Batch]
    """Calls the map, through its cache."""
    apply: Callable[[Batch, Documents], Documents]


class RenderSettings(NamedTuple):
    """What a job says of how one source's records become tokens."""

    source: SourceConfig
    keys: TokenizerConfig
    spec: TokenizerSpec
    limit: PackConfig


@dataclass(frozen=True)
class RecordKind(Fields):
    """How a source's records are read, which texts they have, and how they become tokens."""

    is_structured = False
    is_declared = False
    """Whether every record is a chat, a completion or a pair, and not only those that a map makes."""

    @property
    def optional_columns(self) -> Collection[str]:
        """Those of the `columns` that no record need have."""
        return ()

    def run_map(self, call: MapCall, documents: Documents) -> Documents:
        return call.apply(call.results(documents), documents)

    def are_plain(self, documents: Documents) -> NDArray[np.bool_]:
        """Whether each document is only its text, so that a cut in the text reaches its tokens."""
        return ~documents.have_arrays()

    def compared_texts(self, documents: Documents) -> pa.LargeStringArray:
        """The texts that near dedup hashes if it does not verify."""
        return documents.text

    def compared_parts(self, documents: Documents) -> pa.LargeStringArray:
        """The texts that near dedup compares: one for each document, or else its four `Parts`."""
        return documents.text

    def searched_texts(self, documents: Documents) -> pa.LargeStringArray:
        """The texts in which decontamination looks for a benchmark's items."""
        return documents.text

    def searched_columns(self, documents: Documents) -> Mapping[str, Column]:
        """The columns in which `exclude` looks for passages and URLs."""
        return documents.columns

    def rendering(self, settings: RenderSettings) -> list[Step]:
        """The steps that give records their tokens, where those are not the tokens of the text."""
        return []

    def fitted_to(self, last_steps: Sequence[Step]) -> Self:
        """The kind, adjusted to the chat template that is among a source's last steps."""
        return self


@dataclass(frozen=True)
class KindStep(Step):
    """A step whose work depends on the kind of record. The planner sets `kind` for each source."""

    kind: RecordKind = field(default=RecordKind("text", ()), kw_only=True, repr=False)
