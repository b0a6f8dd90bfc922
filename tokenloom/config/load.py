"""Loads a job from a file, a dict or a `Job`, applies `--set`, and validates it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError

from tokenloom.config import environment, functions
from tokenloom.config.job import Job
from tokenloom.config.overrides import override_all
from tokenloom.config.problems import explain
from tokenloom.errors import JobError, TokenloomError
from tokenloom.storage.location import Location

JobLike = str | os.PathLike[str] | Mapping[str, Any] | Job


def load_job(job: JobLike, overrides: Sequence[str] = ()) -> Job:
    """The validated job, after `KEY=VALUE` overrides and `${...}` substitution."""
    return load_with_templates(job, overrides)[0]


def load_with_templates(job: JobLike, overrides: Sequence[str]) -> tuple[Job, dict[str, str]]:
    """The job, and each of its values that came from the environment, with how it was written.

    Raises `JobError`, with a line for each key at fault.
    """
    origin = ""
    if isinstance(job, str | os.PathLike):
        file = Location.of(job)
        origin, raw = f"{file}: ", _read(file)
    else:
        raw = _copy(job)
    templates: dict[str, str] = {}
    try:
        override_all(raw, overrides)
        # A model's strings are final, and so are those of a dict that has no variables.
        if origin or (raw.get("vars") and not isinstance(job, Job)):
            functions.register()
            environment.register()
            _interpolate(raw, OmegaConf.create(_plain(raw)), templates)
        return Job.model_validate(raw), templates
    except ValidationError as error:
        raise JobError("\n".join(origin + line for line in explain(error, raw))) from None
    except OmegaConfBaseException as error:
        if inner := functions.resolver_error(error):
            raise JobError(f"{origin}{error.full_key}: {inner}") from None
        cause = str(error).splitlines()[0].rstrip(".")
        raise JobError(f"{origin}{cause}. Define it, or write \\${{ for a literal ${{.") from None


def _read(file: Location) -> dict[str, Any]:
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
    return _copy(raw)


def _copy(value: Any) -> Any:
    """Copy nested models, dicts and lists, but not their leaves, which may be functions."""
    if isinstance(value, BaseModel):
        return {key: _copy(item) for key, item in value}
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _plain(value: Any) -> Any:
    """A copy of `value` that OmegaConf can hold: Python objects become null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str | int | float) else None


def _interpolate(value: dict[Any, Any] | list[Any], config: Any, templates: dict[str, str]) -> None:
    """Replace each `${...}` in `value`, of which `config` is OmegaConf's view."""
    for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
        if isinstance(item, dict | list):
            _interpolate(item, config[key], templates)
        elif isinstance(item, str) and "${" in item:
            with environment.noting_reads() as references:
                resolved = config[key]
                if OmegaConf.is_config(resolved):
                    resolved = OmegaConf.to_container(resolved, resolve=True)
            value[key] = resolved
            templates |= environment.templates_of(resolved, references)
