"""The job as a run records it."""

import copy
import os
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from tokenloom.config.job import Job
from tokenloom.config.source import StepConfig
from tokenloom.storage.secrets import redact_all

# Keys that do not affect the data. `vars` has already been substituted, and may hold secrets.
_RUNTIME_KEYS = {"vars", "output", "work", "parts", "tuning", "expect"}


def describe(job: Job, limit: int | None) -> dict[str, Any]:
    """The job as plain JSON, with defaults filled in and credentials removed."""
    return redact_all(with_credentials(job, limit))


def with_credentials(job: Job, limit: int | None) -> dict[str, Any]:
    config = {key: value for key, value in jsonable(job).items() if key not in _RUNTIME_KEYS}
    if job.tokenizer:
        del config["tokenizer"]["backend"]
    return config | ({"limit": limit} if limit else {})


def meaning(description: dict[str, Any]) -> dict[str, Any]:
    """The keys of a described job that decide its data, without those that have their defaults.

    So a key that a later release adds changes no job's meaning. Exports are left out, since they
    can be added to a finished dataset, and so are the steps' timeouts.
    """
    config = copy.deepcopy({k: v for k, v in description.items() if k not in ("export", "limit")})
    for files in (*config["sources"], *config.get("decontaminate", ())):
        # `quoted: true` lifts a refusal, and reads the same records as leaving the key out.
        if files["format"]["quoted"]:
            files["format"]["quoted"] = None
    # It is invalid if a later release wrote it, or a value was taken for a secret.
    with suppress(ValidationError):
        config = Job.model_validate(config).model_dump(exclude_defaults=True)
    for step in steps_of(config):
        if isinstance(options := step.get("tokenloom"), dict) and options.keys() <= {
            "timeout",
            "missing",
        }:
            step["tokenloom"] = {key: options[key] for key in options if key != "timeout"}
            if not step["tokenloom"]:
                del step["tokenloom"]
    return config | ({"limit": description["limit"]} if description.get("limit") else {})


def steps_of(description: dict[str, Any]) -> list[dict[str, Any]]:
    """All the steps of a described job."""
    owners = [description, *description.get("sources", ())]
    return [step for owner in owners for step in owner.get("steps", ())]


def jsonable(value: Any) -> Any:
    """A config value as plain JSON, in which functions and classes appear as their names."""
    if isinstance(value, StepConfig):
        config = {
            value.kind: getattr(value, value.kind),
            **({"batch": True} if value.batch else {}),
        }
        return jsonable(config | (value.model_extra or {}))
    if isinstance(value, BaseModel):
        return {key: jsonable(item) for key, item in value if key != "storage_options"}
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    return f"<python {getattr(value, '__qualname__', type(value).__qualname__)}>"
