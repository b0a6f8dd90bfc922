"""Writes the reference pages for commands, job keys and steps.

Each page begins with text that is written by hand. All that follows `MARKER` is generated.
"""

import inspect
import itertools
import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel

from tokenloom.cli import usage
from tokenloom.cli.main import app
from tokenloom.config.job import Job
from tokenloom.config.sections import DedupConfig
from tokenloom.config.source import Amount, StepConfig
from tokenloom.config.values import SHORTHANDS
from tokenloom.corpus.builtin import CORPUS_STEPS
from tokenloom.exports import FORMATS
from tokenloom.exports.base import BuiltInExporter, built_in
from tokenloom.reference.schema import Schema, built_in_steps, described, schema_text, step_options
from tokenloom.tools.starter.files import SCHEMA

MARKER = "<!-- The rest is generated from the code by `python -m tokenloom.reference`. -->"


def generated_files(root: Path) -> dict[Path, str]:
    """What each generated file of the checkout at `root` should hold."""
    files = {root / "jobs" / SCHEMA: schema_text()}
    for name, paragraphs in {"commands": _commands(), "job": _job(), "steps": _steps()}.items():
        page = root / "docs" / "reference" / f"{name}.md"
        written = page.read_text("utf-8").partition(MARKER)[0]
        files[page] = written + "\n\n".join([MARKER, *filter(None, paragraphs)]) + "\n"
    return files


def _commands() -> Iterator[str]:
    commands: Mapping[str, Any] = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    options = {name: usage.entries(command, "option") for name, command in commands.items()}
    uses = Counter(itertools.chain(*options.values()))
    shared = [option for option, count in uses.items() if count > 1]
    for name, command in commands.items():
        yield f"## {name}"
        yield _summary(command.help)
        yield f"```sh\n{command.epilog}\n```"
        own = [option for option in options[name] if option not in shared]
        lines = [f"- `{term}`: {text}" for term, text in own]
        flags = [f"`{_flag(option[0])}`" for option in options[name] if option in shared]
        if flags:
            lines.append(f"- [Shared](#shared-options): {', '.join(flags)}")
        yield "\n".join(lines)
    yield "## Shared options"
    yield "\n".join(f"- `{term}`: {text}" for term, text in shared)


def _flag(term: str) -> str:
    """`-o, --output DIR` becomes `--output`."""
    return next(word for word in term.split() if word.startswith("--"))


def _job() -> Iterator[str]:
    yield "## Keys"
    yield _keys(described(Job))
    yield from _sections(Job, "", {Amount, StepConfig})


def _sections(model: type[BaseModel], prefix: str, seen: set[type]) -> Iterator[str]:
    """A section for each model below `model`, under the first key that takes it."""
    for key, field in model.model_fields.items():
        for section in _models_in(field.annotation):
            if section in seen:
                continue
            seen.add(section)
            yield f"## {prefix}{key}"
            if key in SHORTHANDS:
                yield f"A value alone is its `{SHORTHANDS[key]}`."
            yield _keys(described(section))
            yield from _sections(section, f"{prefix}{key}.", seen)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in getattr(annotation, "__args__", ()):
        yield from _models_in(argument)


def _steps() -> Iterator[str]:
    yield "## Keys of every step"
    yield _keys({"properties": described(StepConfig)["properties"] | step_options()})
    steps = built_in_steps()
    titles = {"Filters and maps": steps.keys() - CORPUS_STEPS, "Corpus steps": CORPUS_STEPS.keys()}
    for title, names in titles.items():
        yield f"## {title}"
        for name in sorted(names):
            yield f"### {name}"
            yield _summary(steps[name]["description"])
            if name in CORPUS_STEPS and CORPUS_STEPS[name].keys is DedupConfig:
                yield "The step takes the keys of [the job's `dedup`](job.md#dedup)."
            else:
                yield _keys(steps[name])
    yield "## Exports"
    yield "Every format takes these options:"
    shared = described(BuiltInExporter)
    yield _keys(shared)
    for name in FORMATS:
        yield f"### {name}"
        yield _summary(inspect.getdoc(inspect.getmodule(built_in(name))) or "")
        yield _keys(described(built_in(name)), without=shared["properties"])


def _summary(docstring: str) -> str:
    """The first paragraph, on one line."""
    return " ".join(docstring.partition("\n\n")[0].split())


def _keys(schema: Schema, without: Collection[str] = ()) -> str:
    """A list of an object's keys. Neighbours that have one description share an item."""
    entries = {key: entry for key, entry in schema["properties"].items() if key not in without}
    lines = []
    for description, keys in itertools.groupby(entries, lambda key: entries[key]["description"]):
        terms = [_term(key, entries[key], key in schema.get("required", ())) for key in keys]
        lines.append(f"- {', '.join(terms)}: {description}")
    return "\n".join(lines)


def _term(key: str, entry: Schema, is_required: bool) -> str:
    """A key with its choices and, in bold, its default."""
    values = _choices(entry)
    default = entry.get("default")
    if is_required:
        values.append("required")
    elif isinstance(default, str | int | float) and default != "":
        shown = _spelt(default)
        values = [f"**{shown}**" if value == shown else value for value in values or [shown]]
    return f"`{key}` ({', '.join(values)})" if values else f"`{key}`"


def _choices(entry: Schema) -> list[str]:
    """The words that a key's type lists."""
    alternatives = entry.get("anyOf", [entry])
    words = [word for each in alternatives for word in each.get("enum", ())]
    return list(map(_spelt, words))


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
