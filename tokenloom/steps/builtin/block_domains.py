"""Drops documents whose URL is on a listed domain or below one, as `blocked`.

Case, ports and a final dot do not matter, and a name equals its `xn--` form.
"""

from dataclasses import field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic.dataclasses import dataclass

from tokenloom.arrays import Array
from tokenloom.config import values
from tokenloom.readers.base import Column
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.parameters import STRICT, OneOrMany, Text, strings_of
from tokenloom.steps.urls import Blocklist, Unusable, hosts_of, lines_of


@dataclass(config=STRICT)
class BlockDomains(Filter):
    domains: OneOrMany[Text] = field(default_factory=list)
    """Entries such as `bad.example`, `site.example/forum`, a hosts line or `||bad.example^`."""
    file: values.Path | None = None
    """A local file with an entry on each line."""
    column: Text = "url"
    """The column of URLs or host names."""
    missing: Literal["keep", "drop"] | None = None
    """What happens to a document without a host. Unset, it is kept, but a file without any URL
    stops the job."""
    unusable: Unusable = "fail"
    """`skip` leaves out the lines of a list that cannot be applied."""

    batch = True

    @staticmethod
    def quotes_text(parameter: str, value: object) -> bool:
        return parameter == "domains"

    def __post_init__(self) -> None:
        self.columns = (self.column,)
        self.url_columns = self.columns
        self.files = () if self.file is None else (self.file,)
        self._lists = [Blocklist(lines_of(file), str(file), self.unusable) for file in self.files]
        if self.domains:
            self._lists.append(Blocklist(self.domains, "domains", self.unusable))
        if not self._lists:
            raise ValueError("no domain is listed. Give domains, or a file with one on each line")

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Column]) -> pa.Array:
        urls = strings_of(self.column, columns[self.column])
        reasons: Array = np.full(len(urls), None)
        for listed in self._lists:
            reasons[listed.has(urls)] = "blocked"
        if self.missing == "drop":
            reasons[np.asarray(pc.equal(pc.utf8_rtrim(hosts_of(urls), "."), ""))] = "missing"
        return pa.array(reasons, pa.string())
