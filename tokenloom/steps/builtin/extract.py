"""Turns a page's HTML into its main text, which is cached. Needs the extra `crawl`. A page without
a result is dropped as `no_text`, `too_deep`, `failed`, `crashed` or `timed_out`.
"""

import logging
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from tokenloom.document import Document
from tokenloom.errors import JobError, needs_extra
from tokenloom.extraction import Comments, libraries
from tokenloom.extraction.version import extractor_version
from tokenloom.steps.base import Map
from tokenloom.steps.builtin.parameters import STRICT

_BYTES_PER_SECOND = {None: 60e6, "resiliparse": 40e6, "trafilatura": 3e6}
_DISTRIBUTIONS = {
    None: ("turbohtml",),
    "resiliparse": ("resiliparse",),
    "trafilatura": ("trafilatura", "lxml"),
}
_LIBRARY_TIMEOUT = 20.0
_VERSIONS = {"resiliparse": "2", "trafilatura": "1"}
"""Raise a library's with any change here that alters its text."""


@dataclass(config=STRICT)
class Extract(Map):
    library: Literal["resiliparse", "trafilatura"] | None = None
    """Replaces tokenloom's extractor, to reproduce FineWeb or DCLM."""
    comments: Comments = "auto"
    """`true` keeps readers' comments. `auto` keeps them where they are most of the text, as in a
    forum."""
    favor: Literal["precision", "recall"] | None = None
    """Trafilatura's setting of this name."""
    max_chars: PositiveInt = 5_000_000
    """Drops a longer page, as `too_large`."""

    optional_columns = ("content_type",)
    drops_on_failure = True
    default_cache = True
    version = "1"
    """Stands for this file in the cache, so that the cache outlives changes to other steps."""

    def __post_init__(self) -> None:
        self.libraries = _DISTRIBUTIONS[self.library]
        try:
            needs_extra("crawl", self.libraries[0], "to extract text")
        except JobError as error:
            raise ValueError(str(error).rstrip(".")) from None
        if self.favor and self.library != "trafilatura":
            raise ValueError("favor is a setting of library: trafilatura")
        self.version = _VERSIONS[self.library] if self.library else extractor_version()
        # Our own takes linear time, so it needs no process of its own that a timeout can end.
        self.default_timeout = _LIBRARY_TIMEOUT if self.library else None
        self.rate = _BYTES_PER_SECOND[self.library]

    def setup(self) -> None:
        logging.getLogger("trafilatura").setLevel(logging.CRITICAL)  # It logs each empty page.
        self._main_text = partial(self._extractor(), comments=self.comments)
        with warnings.catch_warnings(action="ignore"):  # Of proxies, which are never used.
            self._main_text("<p>Loads the extractor, which a page's time should not include.</p>")

    def __call__(self, text: str, columns: dict[str, Any]) -> str | Document:
        if columns["content_type"] == "text/plain":  # As in a WET file.
            return text
        if len(text) > self.max_chars:
            return Document(drop="too_large")
        if self.library and libraries.is_too_deep(text):
            return Document(drop="too_deep")
        try:
            main = self._main_text(text)
        except Exception:  # Whatever a parser makes of one page must not stop a crawl.
            return Document(drop="failed")
        return main if main.strip() else Document(drop="no_text")

    def _extractor(self) -> Callable[..., str]:
        if self.library == "resiliparse":
            return libraries.with_resiliparse
        if self.library == "trafilatura":
            return partial(libraries.with_trafilatura, favor=self.favor)
        from tokenloom.extraction.main_text import main_text

        return main_text
