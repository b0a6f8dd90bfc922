"""Writes copies of what made a dataset: its tokenizer, and the job's own code."""

import json
import os
from pathlib import Path
from typing import Any

from tokenloom.dataset.work import CODE
from tokenloom.plan.plan import SourcePlan
from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.location import working_directory
from tokenloom.storage.roots import is_rooted
from tokenloom.tokenizers.find import CONFIGS, configured_templates, template_file
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.usercode.code import Code

_PATH_KEYS = ("_path", "_file", "_dir")


def write_tokenizer(spec: TokenizerSpec, sources: list[SourcePlan], output: SummedFolder) -> None:
    for name, data in {**spec.files, **_template_files(spec, sources)}.items():
        output.write(f"tokenizer/{name}", _without_paths(data) if name in CONFIGS else data)


def _without_paths(config: bytes) -> bytes:
    """transformers notes where it loaded a tokenizer or a model from, under keys that it never needs."""

    def without(entries: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value
            for key, value in entries.items()
            if not (key.endswith(_PATH_KEYS) and isinstance(value, str) and is_rooted(value))
        }

    try:
        whole = json.loads(config)
    except ValueError:
        return config
    public = json.loads(config, object_hook=without)
    return config if public == whole else json.dumps(public, indent=2).encode() + b"\n"


def _template_files(spec: TokenizerSpec, sources: list[SourcePlan]) -> dict[str, bytes]:
    """Each source's chat templates, and those that the tokenizer had in files of their own."""
    files = {}
    for source in sources:
        if not source.fields.is_structured:
            continue
        from tokenloom.chats.masks.chats import RenderChats

        for step in (step for step in source.stages[-1].steps if isinstance(step, RenderChats)):
            in_config = configured_templates(spec).items() >= step.templates.items()
            for name, template in step.templates.items():
                files[f"templates/{source.config.name}.{name}.jinja"] = template.encode()
                if not source.config.template and not in_config:
                    files[template_file(name)] = template.encode()
    return files


def codes_of(sources: list[SourcePlan]) -> list[Code | None]:
    """The code of these sources and of all their steps."""
    steps = [step.definition.code for source in sources for step in source.functions]
    return [*steps, *(source.inputs.code for source in sources)]


def write_code(codes: list[Code | None], work: SummedFolder) -> None:
    """Copy source files, named from the working directory or from a folder above them all."""
    files = {path: source for code in codes if code for path, source in code.files.items()}
    root = Path(working_directory())
    if not all(path.is_relative_to(root) for path in files):
        root = Path(os.path.commonpath([path.parent for path in files]))
    for path, source in files.items():
        work.write(f"{CODE}{path.relative_to(root)}", source)
