"""Generates the job file's JSON Schema from the config models.

The models describe a job after its variables and shorthands are expanded, but the schema describes
the file as it is written. So each validator that rewrites a value must widen the schema here.
"""

import ast
import inspect
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from tokenloom.config import values
from tokenloom.config.amounts import parse_amount
from tokenloom.config.job import Job
from tokenloom.config.source import StepOptions
from tokenloom.corpus.builtin import CORPUS_STEPS
from tokenloom.readers.detect import format_names
from tokenloom.steps.builtin import STEPS
from tokenloom.steps.builtin_code import BuiltInCode

Schema = dict[str, Any]
_DEFINITIONS = "#/definitions/"
_COMPUTED = {"$ref": f"{_DEFINITIONS}Computed"}
_NULL = {"type": "null"}


class _AsWritten(GenerateJsonSchema):
    """Generates schemas that also accept what the models' validators would convert."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> Schema:
        """Accept a number as a string, and omit patterns with Unicode classes, which editors lack."""
        strings = super().str_schema(schema) | {"type": ["string", "number"]}
        return {k: v for k, v in strings.items() if k != "pattern" or r"\p" not in v}

    def int_schema(self, schema: Any) -> Schema:
        """Also accept 1_000, which editors read as a string."""
        return _any_of(super().int_schema(schema), {"type": "string", "pattern": r"^\d[\d_]*$"})

    def function_before_schema(self, schema: Any) -> Schema:
        inner = super().function_before_schema(schema)
        validator = schema["function"]["function"]
        function = getattr(validator, "func", validator)
        if function is values.listed:
            return _any_of(inner, inner["items"])
        if function is values.listed_or_none:
            return _any_of(inner, inner["items"], _NULL)
        if function is values.expand_shorthand:
            key = validator.keywords["key"]
            return _any_of(inner, {"$ref": inner["$ref"], "only": key})
        if function is parse_amount:
            has_default_unit = function is not validator
            number = [{"type": "number"}] if has_default_unit else []
            return _any_of(inner, {"type": "string", "pattern": r"^\s*[\d.]"}, *number)
        # A step's own validator may accept anything.
        return inner if function.__module__.startswith("tokenloom.config") else {}


def job_schema() -> Schema:
    job = _generate(Job)
    models: dict[str, Schema] = job.pop("$defs")
    sections = {section.__name__: section for section in _subclasses(values.Config)}
    for name, model in models.items():
        _with_descriptions(model, sections[name])
    for model in (*models.values(), job):
        del model["title"]
        model.pop("description", None)
    models["FormatConfig"]["properties"]["kind"] |= {"enum": [*format_names()], "type": "string"}
    _widen_source(models["SourceConfig"])
    _widen_step(models["StepConfig"])
    models["ExportConfig"]["additionalProperties"] = True
    computed = {"description": "Worked out when the job is read.", "type": "string"}
    definitions = {name: _finalize(model, models) for name, model in models.items()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A tokenloom job",
        **_finalize(job, models),
        "definitions": definitions | {"Computed": computed | {"pattern": r"\$\{"}},
    }


def _subclasses(kind: type[values.Config]) -> Iterator[type]:
    for subclass in kind.__subclasses__():
        if subclass.__module__.startswith("tokenloom.config."):
            yield subclass
            yield from _subclasses(subclass)


def schema_text() -> str:
    return json.dumps(job_schema(), indent=1) + "\n"


def described(kind: type) -> Schema:
    """The schema of a model or a dataclass as the code declares it, with each field's docstring."""
    return _with_descriptions(TypeAdapter(kind).json_schema(), kind)


def step_options() -> Schema:
    """The keys beside a step that say how it is run."""
    parameters = {
        "type": "object",
        "description": "The step's parameters, for one that is named like a key of every step.",
    }
    return _generate(StepOptions)["properties"] | {"parameters": parameters}


def built_in_steps(generate: Callable[[type], Schema] = described) -> dict[str, Schema]:
    """The schema of each built-in step's parameters, with the step's own description."""
    steps = {
        name: generate(operator.keys) | {"description": inspect.getdoc(operator)}
        for name, operator in CORPUS_STEPS.items()
    }
    for name in STEPS:
        kind = BuiltInCode(name).load()
        steps[name] = generate(kind) | {"description": inspect.getdoc(inspect.getmodule(kind))}
    return steps


def _with_descriptions(schema: Schema, kind: type) -> Schema:
    """Gives each property its field's docstring, on one line. Every field must have one."""
    docstrings = _field_docstrings(kind)
    for key, entry in schema["properties"].items():
        description = docstrings.get(key) or entry.get("description")
        if not description:
            raise KeyError(f"{kind.__name__}.{key} needs a docstring, on the line below the field")
        entry["description"] = " ".join(description.split())
    return schema


def _field_docstrings(kind: type) -> dict[str, str]:
    """Read from the source here, and not by pydantic, so that no run spends time on them."""
    docstrings = {}
    for owner in reversed(kind.__mro__):
        if not owner.__module__.startswith("tokenloom."):
            continue
        definition: Any = ast.parse(inspect.getsource(owner)).body[0]
        for statements in itertools.pairwise(definition.body):
            match statements:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name] = text
    return docstrings


def _generate(kind: type) -> Schema:
    template = _DEFINITIONS + "{model}"
    schema = TypeAdapter(kind).json_schema(ref_template=template, schema_generator=_AsWritten)
    return _with_descriptions(schema, kind)


def _any_of(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _widen_source(source: Schema) -> None:
    """Let a custom source take any key, and a quota be a single amount or contain `take`."""
    properties = source["properties"]
    amounts = {key: properties["quota"].pop(key) for key in ("type", "additionalProperties")}
    amounts["properties"] = {"take": properties["take"]}
    properties["quota"] |= _any_of(amounts, amounts["additionalProperties"], _NULL)
    del source["additionalProperties"]
    source["if"] = {"not": {"required": ["use"]}}
    source["then"] = _only(properties) | {"required": ["path"]}


def _widen_step(step: Schema) -> None:
    """Make a built-in step accept its own parameters and no others."""
    properties = step["properties"]
    properties["use"] |= _any_of(
        {"enum": [*STEPS, *CORPUS_STEPS]}, {"type": "string", "pattern": r"\.py:"}
    )
    for kind in ("filter", "map"):
        properties[kind] |= {"type": "string", "pattern": r"\.py:"}
    step["oneOf"] = [{"required": [kind]} for kind in ("use", "filter", "map")]
    properties |= step_options()
    step["allOf"] = []
    for name, parameters in built_in_steps(_generate).items():
        then = _only(properties) | {"required": parameters.get("required", [])}
        then["properties"] |= parameters["properties"]
        then["description"] = parameters["description"]
        chosen = {"properties": {"use": {"const": name}}, "required": ["use"]}
        step["allOf"].append({"if": chosen, "then": then})


def _only(properties: Schema) -> Schema:
    return {"properties": dict.fromkeys(properties, True), "additionalProperties": False}


def _finalize(schema: Any, models: dict[str, Schema]) -> Any:
    """Resolve the shorthands in a schema, and allow `${...}` in place of any value."""
    if not isinstance(schema, dict):
        return schema
    if key := schema.get("only"):
        entry = models[schema["$ref"].removeprefix(_DEFINITIONS)]["properties"][key]
        return _finalize(_split(entry)[1], models) or {"type": "string"}

    def value(entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        notes, rules = _split(_finalize(entry, models))
        choices = rules["anyOf"] if list(rules) == ["anyOf"] else [rules]
        return notes | (_any_of(*choices, _COMPUTED) if rules else {})

    done = dict(schema)
    for key, inner in schema.items():
        if key == "properties":
            done[key] = {name: value(entry) for name, entry in inner.items()}
        elif key in ("items", "additionalProperties"):
            done[key] = value(inner)
        elif key in ("anyOf", "allOf"):
            done[key] = [_finalize(each, models) for each in inner]
        elif key == "then":
            done[key] = _finalize(inner, models)
    return done


def _split(entry: Schema) -> tuple[Schema, Schema]:
    """Split a schema into annotations and constraints. A default is kept only if it is a scalar."""
    notes = {key: entry[key] for key in ("description", "default") if key in entry}
    rules = {key: value for key, value in entry.items() if key not in notes}
    return {k: v for k, v in notes.items() if isinstance(v, str | int | float)}, rules
