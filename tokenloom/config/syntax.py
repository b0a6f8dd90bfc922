"""The syntax of job files and of `--set`: YAML, with `${...}`.

OmegaConf takes long to import, so this module is imported only for a job that needs it.
"""

import os
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tokenloom.config import resolvers
from tokenloom.errors import JobError, TokenloomError
from tokenloom.nested import map_leaves
from tokenloom.storage.location import Location


def read_job(file: Location) -> dict[Any, Any]:
    try:
        raw = OmegaConf.to_container(OmegaConf.create(file.read().decode("utf-8-sig")))
    except TokenloomError as error:
        raise JobError(f"Cannot read the job file {error}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise JobError(f"{file}{line}: this is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, UnicodeDecodeError, OmegaConfBaseException, AssertionError) as error:
        cause = str(error).partition("\n")[0] or "it holds a single value"
        raise JobError(f"{file} is not a job file: {cause}.") from None
    if not isinstance(raw, dict):
        raise JobError(f"{file}: a job is a mapping with keys such as tokenizer and sources.")
    return raw


def parse_value(text: str) -> Any:
    """Parse `text` as YAML, or keep it as a string if that fails, as for `*.jsonl`."""
    try:
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
    except (yaml.YAMLError, OmegaConfBaseException):
        return text
    return parsed["value"]


def interpolate(job: dict[str, Any], origin: str) -> dict[str, str]:
    """Replace each `${...}` in `job`. An error's message begins with `origin`.

    Returns each value that came from the environment, with how it was written.
    """
    templates: dict[str, str] = {}
    resolvers.register()
    try:
        _interpolate(job, OmegaConf.create(map_leaves(_plain, job)), templates)
    except OmegaConfBaseException as error:
        if inner := resolvers.resolver_error(error):
            raise JobError(f"{origin}{error.full_key}: {inner}") from None
        cause = str(error).splitlines()[0].rstrip(".")
        raise JobError(f"{origin}{cause}. Define it, or write \\${{ for a literal ${{.") from None
    return templates


def _plain(value: Any) -> Any:
    """A value that OmegaConf can hold: Python objects become null."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str | int | float) else None


def _interpolate(value: dict[Any, Any] | list[Any], config: Any, templates: dict[str, str]) -> None:
    """Replace each `${...}` in `value`, of which `config` is OmegaConf's view."""
    for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
        if isinstance(item, dict | list):
            _interpolate(item, config[key], templates)
        elif isinstance(item, str) and "${" in item:
            with resolvers.noting_reads() as references:
                resolved = config[key]
                if OmegaConf.is_config(resolved):
                    resolved = OmegaConf.to_container(resolved, resolve=True)
            value[key] = resolved
            templates |= resolvers.templates_of(resolved, references)
