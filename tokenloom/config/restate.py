"""A job file that makes a dataset again, from the job as its manifest records it."""

import json
import re
from typing import Any

import yaml
from pydantic import ValidationError

from tokenloom.config.describe import describe
from tokenloom.config.job import Job


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # A job's reader takes more for a number than YAML 1.1 does, such as 1e3.
        is_plain = data.isprintable() and not re.fullmatch(r"[-+.\d_eE]{2,}", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def job_file(description: dict[str, Any], digest: str) -> str:
    """YAML with no control character in it. The job fails unless it gives `digest`."""
    keys = _without_defaults({k: v for k, v in description.items() if k != "limit"})
    keys = _literal(keys) | {"expect": {"digest": digest}}
    return yaml.dump(
        keys,
        Dumper=_Dumper,
        sort_keys=False,
        width=2**20,
        allow_unicode=json.dumps(keys, ensure_ascii=False).isprintable(),
    )


def command(description: dict[str, Any]) -> str:
    """What runs that file."""
    limit = f" --limit {int(description['limit'])}" if description.get("limit") else ""
    return f"tokenloom run job.yaml -o again{limit}"


def gaps(description: dict[str, Any]) -> list[str]:
    """A sentence for each kind of thing that a manifest does not record."""
    text = json.dumps(description)
    sentences = {
        '"<python ': "A value written as <python …> was a Python object: name its file instead.",
        '"***"': "A value written as *** was a secret, and has to be filled in.",
        "://": "Credentials for URLs are not recorded.",
    }
    return [sentence for sign, sentence in sentences.items() if sign in text]


def _without_defaults(keys: dict[str, Any]) -> dict[str, Any]:
    """Some defaults depend on other keys, so the short form is used only if it means the same."""
    try:
        job = Job.model_validate(keys)
        short = job.model_dump(exclude_defaults=True)
        return short if describe(Job.model_validate(short), None) == describe(job, None) else keys
    except ValidationError:
        return keys


def _literal(value: Any) -> Any:
    """With each `${` escaped, since the variables have been filled in already."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
