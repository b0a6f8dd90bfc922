"""Finds a tokenizer's chat templates, in the places and the order that transformers looks."""

import json
from collections.abc import Iterable
from pathlib import Path

from tokenloom.errors import JobError
from tokenloom.storage.hub import ask, is_offline, is_unavailable, remedy
from tokenloom.tokenizers.spec import MODEL, TokenizerSpec

DEFAULT, TOOL_USE = "default", "tool_use"


def template_file(name: str) -> str:
    """Where in a tokenizer's folder the template of this name is."""
    return "chat_template.jinja" if name == DEFAULT else f"additional_chat_templates/{name}.jinja"


def chat_templates(spec: TokenizerSpec, names: Iterable[str]) -> dict[str, str]:
    """Those of the named templates that the tokenizer has. Any in files replace the configuration's."""
    configured = configured_templates(spec)
    try:
        found = {name: _read(spec, template_file(name)) for name in names}
    except (OSError, UnicodeDecodeError, _HubError) as error:
        raise JobError(f'cannot get the chat template of "{spec.name}": {error}') from None
    in_files = {name: template for name, template in found.items() if template is not None}
    if DEFAULT in in_files:
        return in_files
    # transformers would have no default if only another template is in a file.
    return {name: configured[name] for name in found if name in configured} | in_files


def configured_templates(spec: TokenizerSpec) -> dict[str, str]:
    """The templates in tokenizer_config.json, by name."""
    given = json.loads(spec.files.get("tokenizer_config.json", b"{}")).get("chat_template") or {}
    if isinstance(given, list):
        return {entry["name"]: entry["template"] for entry in given}
    return {DEFAULT: given} if isinstance(given, str) else given


class _HubError(Exception):
    """The Hub may have a template, but does not give it."""


def _read(spec: TokenizerSpec, file: str) -> str | None:
    """One of the tokenizer's files, or None if it has none of that name."""
    if not spec.revision:
        path = Path(spec.name).expanduser()
        path = (path.parent if path.name == MODEL else path) / file
        return path.read_text("utf-8") if path.is_file() else None
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        # The cache also remembers which files a commit does not have.
        cached = try_to_load_from_cache(spec.name, file, revision=spec.revision)
        cached = cached or ask(lambda: hf_hub_download(spec.name, file, revision=spec.revision))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:
        is_needed = file == template_file(DEFAULT) and not configured_templates(spec)
        if is_needed or (is_unavailable(error) and not is_offline(error)):
            raise _HubError(remedy(error)) from None
        return None  # As in transformers, a machine that is offline or logged out uses what it has.
    return Path(cached).read_text("utf-8") if isinstance(cached, str) else None
