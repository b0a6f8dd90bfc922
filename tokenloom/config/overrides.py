"""`--set KEY=VALUE`."""

import re
from collections.abc import Sequence
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tokenloom.config.values import SHORTHANDS, shorthand
from tokenloom.errors import JobError, suggest


def override_all(keys: dict[str, Any], settings: Sequence[str]) -> None:
    """A new variable that nothing uses is a slip, after which the job would read its default data."""
    declared = _variables(keys)
    for setting in settings:
        override(keys, setting)
    for name in _variables(keys):
        is_used = re.search(rf"vars\.{re.escape(name)}(?![\w-])", repr(keys))
        if name not in declared and not is_used:
            raise JobError(
                f"--set vars.{name}: the job has no such variable. {suggest(name, declared)}"
            )


def _variables(keys: dict[str, Any]) -> list[str]:
    return list(map(str, keys["vars"])) if isinstance(keys.get("vars"), dict) else []


def override(keys: dict[str, Any], setting: str) -> None:
    """Apply one setting. A list's entry is chosen by its name or format, or by its position."""
    dotted, equals, text = setting.partition("=")
    if not equals or not dotted:
        raise JobError(f"--set takes KEY=VALUE, such as seed=1, and was given {setting!r}.")
    *parents, last = dotted.split(".")
    node: Any = keys
    above = ""
    for part in parents:
        slot = _slot(node, part, dotted)
        child = node[slot] if isinstance(node, list) else node.get(slot)
        kind = above if isinstance(node, list) else part
        if child is None:
            child = {}
        elif part == "export" and node is keys and not isinstance(child, list):
            child = [child]
        elif kind in SHORTHANDS and not isinstance(child, list) and above != "vars":
            child = shorthand(SHORTHANDS[kind])(child)
        elif not isinstance(child, dict | list):
            raise JobError(f'--set {dotted}: "{part}" is a single value, with no keys below it.')
        node[slot] = child
        node, above = child, part
    # A token such as [SEP] is not a list.
    is_token = parents == ["tokenizer"] and text.startswith("[")
    node[_slot(node, last, dotted)] = text if is_token else _parse(text)


def _slot(node: dict[str, Any] | list[Any], part: str, dotted: str) -> Any:
    if isinstance(node, dict):
        return part
    names = [
        str(entry.get("name", entry.get("format", n)) if isinstance(entry, dict) else entry)
        for n, entry in enumerate(node)
    ]
    if part in names:
        return names.index(part)
    if part.isdecimal() and int(part) < len(node):
        return int(part)
    raise JobError(f'--set {dotted}: there is no entry "{part}". {suggest(part, names)}')


def _parse(text: str) -> Any:
    """A YAML value, or else the text itself, as a glob such as `*.jsonl` has to be."""
    try:
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
    except (yaml.YAMLError, OmegaConfBaseException):
        return text
    return parsed["value"]
