"""Plans the reading of one source: from its config to its units of work."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from tokenloom.config.sections import TuningConfig
from tokenloom.config.source import SourceConfig
from tokenloom.readers.base import Request
from tokenloom.readers.custom import CustomSource, CustomSpan
from tokenloom.readers.file import InputFile
from tokenloom.readers.listing.search import Listing, list_files
from tokenloom.readers.listing.splits import Wanted
from tokenloom.readers.naming import OF_FILES, Naming
from tokenloom.readers.partitions import Partitions
from tokenloom.readers.spans import (
    UNIT_BYTES,
    FileSpan,
    cut,
    cut_by_records,
    decompressed_size,
    is_worth_sharing,
)
from tokenloom.readers.units import Unit, make_units
from tokenloom.storage.location import Location, working_directory
from tokenloom.storage.roots import Roots
from tokenloom.usercode.code import Code, code_of


@dataclass(frozen=True)
class Inputs:
    """Everything needed to read one source: the request, the units, and where they came from."""

    request: Request
    units: list[Unit]
    listing: Listing = field(default_factory=Listing)
    code: Code | None = None

    @property
    def custom(self) -> CustomSource | None:
        """The user's own source, if it is one."""
        span = self.units[0].spans[0] if self.units else None
        return span.source if isinstance(span, CustomSpan) else None

    @property
    def files(self) -> list[InputFile]:
        return self.listing.files

    @property
    def is_relative(self) -> bool:
        """Whether some of its files are known by their names in the working directory."""
        spans = (span for unit in self.units for span in unit.spans if isinstance(span, FileSpan))
        return any(span.root and span.file.url.startswith(span.root) for span in spans)

    @cached_property
    def names(self) -> list[str]:
        """The names of the source's files, or of a custom source's units, in order."""
        return [span.name for unit in self.units for span in unit.spans if not span.continues]

    def naming(self, source: str, roots: Roots) -> Naming:
        return Naming(source, roots, frozenset(self.listing.bases), working_directory())


def plan_inputs(
    source: SourceConfig,
    request: Request,
    tuning: TuningConfig,
    limit: int | None,
    output: Location,
    is_benchmark: bool = False,
    open_tokens: Callable[[Listing, Request], None] | None = None,
) -> Inputs:
    """List a source's files and group them into units.

    With a `limit`, there is a single unit of whole files, which stops after that many records.
    Without `open_tokens`, a dataset of tokens cannot be read.
    """
    if source.use is not None:
        code = code_of(source.use)
        spans = [[span] for span in CustomSource(code, source.parameters).spans()]
        # A custom source's units are never merged: only the source knows how much work each is.
        return Inputs(request, make_units(spans, 0, limit), code=code)

    paths = [Location.of(path, source.storage_options) for path in source.path]
    wanted = Wanted(source.config, source.hub_split, source.split, source.reference, is_benchmark)
    listing = list_files(paths, request, wanted, output)
    if open_tokens:
        open_tokens(listing, request)
    if listing.text_by_line and not source.format.per:
        by_line = source.format.model_copy(update={"per": "line"})
        request = replace(request, format=by_line, is_tree=False)
    is_outside = any(os.path.normpath(path).startswith(("/", "..")) for path in source.path)
    root = "" if is_outside else f"{paths[0].here}/"
    urls = [file.url for file in listing.files]
    # A stranger may have named a repository's folders, and must not be able to move a file to another.
    columns = tuple(name for name in request.columns if not (request.is_tree and name in OF_FILES))
    partitions = Partitions.find(urls, root, columns, request.needed)
    request = replace(request, partitions=partitions)

    span_bytes = 2**62 if limit else tuning.unit_bytes
    total = sum(map(decompressed_size, listing.files))
    files = []
    for file in listing.files:
        of_file = cut(file, span_bytes, root)
        if is_worth_sharing(file, total):
            of_file = cut_by_records(of_file[0], span_bytes, request)
        files.append(of_file)
    return Inputs(request, make_units(files, tuning.unit_bytes or UNIT_BYTES, limit), listing)
