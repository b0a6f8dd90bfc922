"""The entries of a job's `exclude`."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import ValidatorFunctionWrapHandler, WrapValidator, model_validator

from tokenloom.config.values import ColumnName, Config, Path


class ExcludeConfig(Config):
    """An entry of `exclude` that is not a removed.txt: a list of passages, or of URLs."""

    passages: Path | None = None
    """A file of texts, one to a line. A document that quotes any, in any case, spacing or
    punctuation, is dropped."""
    urls: Path | None = None
    """A file of URLs, one to a line. The documents of those pages are dropped."""
    column: ColumnName = "url"
    """With urls, the column that has a document's URL."""
    missing: Literal["keep"] | None = None
    """With keep, a file in which no record has a URL does not stop the job."""

    @model_validator(mode="after")
    def _names_one_file(self) -> Self:
        if bool(self.passages) == bool(self.urls):
            raise ValueError("give either passages or urls. For both, write two entries")
        if self.passages and self.column != "url":
            raise ValueError("column is for urls. Passages are looked for in every column")
        return self

    @property
    def path(self) -> str:
        return str(self.passages or self.urls)


def _one_kind(value: Any, either: ValidatorFunctionWrapHandler) -> Any:
    """Validate a mapping alone, so that an error does not also say that it is no path."""
    if isinstance(value, dict):
        return ExcludeConfig.model_validate(value)
    if not value or not isinstance(value, str | os.PathLike | ExcludeConfig):
        raise ValueError("write the path of a removed.txt, {passages: FILE} or {urls: FILE}")
    return either(value)


ExcludeEntry = Annotated[Path | ExcludeConfig, WrapValidator(_one_kind)]
