"""Keeps a web page's HTML from being taken for its text, unless the source asks for the markup.

If no step could extract the text, the reader refuses the first page. If a user's step may, what
comes out of the steps is checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow.compute as pc

from tokenloom.config.source import SourceConfig
from tokenloom.corpus.custom import CustomBarrier
from tokenloom.errors import JobError
from tokenloom.pipeline.operators import Operator
from tokenloom.readers.base import Request
from tokenloom.readers.detect import CRAWLS, kind_by_name
from tokenloom.readers.formats.pages import REMEDY
from tokenloom.readers.plan import Inputs
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.step import Recipe, Step

_PAGE_START = r"(?is)^\s*(<\?xml.*?>\s*|<!--.*?-->\s*)*<(!doctype html|html|head|body|div|p)[\s>]"


@dataclass(frozen=True)
class _RefuseMarkup(Step):
    """Changes no document. A page's own text may quote HTML, so only most of a block counts."""

    source: str

    @property
    def recipe(self) -> Recipe:
        return {}

    def __call__(self, documents: Documents) -> Documents:
        pages = pc.sum(pc.match_substring_regex(documents.text, _PAGE_START)).as_py()
        if 2 * pages > len(documents):
            raise JobError(f"sources.{self.source}: after its steps, the text is HTML. {REMEDY}")
        return documents


def leaves_html(request: Request, chain: Sequence[Operator]) -> bool:
    """Whether a page would certainly come out of these steps as HTML, without being asked for."""
    return _lacks_extract(request, chain) and not any(map(_may_extract, chain))


def markup_checks(source: SourceConfig, inputs: Inputs, chain: Sequence[Operator]) -> list[Step]:
    """The step that follows a chain in which only the user's code can extract the pages' text."""
    if not _lacks_extract(inputs.request, chain) or not any(map(_may_extract, chain)):
        return []
    kinds = {source.format.kind, *(kind_by_name(file.location.url) for file in inputs.files)}
    return [_RefuseMarkup(source.name)] if source.is_plain_text and kinds & {*CRAWLS} else []


def _lacks_extract(request: Request, chain: Sequence[Operator]) -> bool:
    built_in = (s.name for s in chain if isinstance(s, FunctionStep) and not s.is_users)
    return "text" in request.needed and "extract" not in built_in


def _may_extract(step: Operator) -> bool:
    return isinstance(step, CustomBarrier) or (isinstance(step, FunctionStep) and step.is_users_map)
