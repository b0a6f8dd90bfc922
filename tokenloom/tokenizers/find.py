"""Finds a job's tokenizer in a folder, the Hub or tiktoken: its files, special ids and chat templates."""

import base64
import json
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tokenloom.config.sections import TokenizerConfig
from tokenloom.config.values import Token
from tokenloom.errors import JobError, suggest
from tokenloom.storage.hub import ask, is_offline, is_unavailable, remedy
from tokenloom.terminal import some
from tokenloom.tokenizers.added import with_added_tokens
from tokenloom.tokenizers.base import Reference
from tokenloom.tokenizers.on_huggingface import LEGACY, ROLES, added_tokens, with_configured_tokens
from tokenloom.tokenizers.spec import MODEL, TIKTOKEN_RANKS, TIKTOKEN_RULES, TokenizerSpec
from tokenloom.tokenizers.tokenizer import reference_for

_TIKTOKEN_EOS = "<|endoftext|>"
CONFIGS = ("tokenizer_config.json", "special_tokens_map.json", "config.json")
_OF_ENCODERS = {"[MASK]", "<mask>", "[SEP]"}
_USUAL_PADS = ("[PAD]", "<pad>")
DEFAULT, TOOL_USE = "default", "tool_use"


def resolve(config: TokenizerConfig) -> TokenizerSpec:
    """Load the tokenizer, and decide its BOS, EOS and padding ids."""
    spec = replace(_fetch(config), special=config.special)
    try:
        spec = with_configured_tokens(spec)
        declared = {role: _declared(spec, role) for role in ROLES}
        own_special = {token["content"] for token in added_tokens(spec) if token.get("special")}
        spec = with_added_tokens(spec, config.add)
        reference = reference_for(spec)
        vocab_size = reference.vocab_size
    except JobError:
        raise
    except Exception as error:
        raise JobError(f"tokenizer: {config.name} is not a valid tokenizer: {error}.") from None
    has_encoders_tokens = declared["mask"] or _OF_ENCODERS & own_special

    def choose_id(role: str, choice: Token, defaults: list[Any]) -> int | None:
        if choice is None or choice is True:
            if len(defaults) != 1:
                listed = some(list(map(str, defaults)))
                problem = f"has several ({listed})" if defaults else "defines none"
                raise JobError(
                    f"tokenizer.{role}: {config.name} {problem}. Name a token or an id, as in "
                    f"--set 'tokenizer.{role}=TOKEN', or set it to false.{_candidates(reference)}"
                )
            choice = defaults[0]
        return None if choice is False else _token_id(reference, role, choice)

    before, after = reference.added_around()
    is_encoder = bool(after and has_encoders_tokens)
    wanted_bos = bool(before) if config.bos is None else config.bos
    bos = choose_id("bos", wanted_bos, before or declared["bos"])
    # An encoder's config.json often has an `eos_token_id` that is left over from another model.
    eos = choose_id("eos", config.eos, after if is_encoder else declared["eos"] or after)
    if config.pad is not None:
        pad = choose_id("pad", config.pad, [])
    elif is_encoder:
        pad = next(_own_pads(reference, declared["pad"]), eos)
    else:
        pad = eos
    return replace(spec, vocab_size=vocab_size, bos=bos, eos=eos, pad=pad, encoder=is_encoder)


def _own_pads(reference: Reference, declared: list[Any]) -> Iterator[int]:
    """The ids that may be a tokenizer's padding. Names come first, as a declared id may be stale."""
    names = [token for token in declared if isinstance(token, str)]
    for token in (*names, *_USUAL_PADS, *declared):
        token_id = reference.token_id(token) if isinstance(token, str) else token
        if token_id is not None and 0 <= token_id < reference.vocab_size:
            yield token_id


def named_tokens(config: TokenizerConfig, spec: TokenizerSpec) -> dict[str, str]:
    """The variables `bos_token`, `eos_token` and so on, for a chat template.

    A token that the job sets wins over the one that the tokenizer declares.
    """
    reference = reference_for(spec)
    named = {}
    for role in ROLES:
        token_id = getattr(spec, role, None)
        chosen = [] if token_id is None else [token_id]
        declared = _declared(spec, role)
        is_set_by_job = getattr(config, role, None) is not None
        if candidates := chosen + declared if is_set_by_job else declared + chosen:
            token = candidates[0]
            named[f"{role}_token"] = token if isinstance(token, str) else reference.decode([token])
    return named


def _declared(spec: TokenizerSpec, role: str) -> list[Any]:
    """The tokens or ids that the tokenizer's files declare for a role such as "eos"."""
    if spec.kind != "huggingface":
        return [0 if spec.kind == "bytes" else _TIKTOKEN_EOS] if role == "eos" else []
    for name in CONFIGS:
        file_config = json.loads(spec.files.get(name, b"{}"))
        value = file_config.get(f"{role}_token") or file_config.get(f"{role}_token_id")
        if value is not None:
            values = value if isinstance(value, list) else [value]
            return [item["content"] if isinstance(item, dict) else item for item in values]
    return []


def _token_id(reference: Reference, role: str, token: int | str) -> int:
    token_id = reference.token_id(token) if isinstance(token, str) else token
    if token_id is None or not 0 <= token_id < reference.vocab_size:
        raise JobError(
            f"tokenizer.{role}: {token!r} is not in the vocabulary.{_candidates(reference)}"
        )
    return token_id


def _candidates(reference: Reference) -> str:
    names = reference.special_tokens()
    return f" Its special tokens are {some(names, 6)}." if names else ""


def _fetch(config: TokenizerConfig) -> TokenizerSpec:
    """Fetch a tokenizer's files. The spec's vocabulary size and special ids are not yet set."""
    name = config.name
    if name == "bytes":
        return TokenizerSpec("bytes", name, {})
    if name.startswith("tiktoken:"):
        return TokenizerSpec("tiktoken", name, _tiktoken(name.removeprefix("tiktoken:")))
    path = Path(name).expanduser()
    if path.is_file() or any((path / file).is_file() for file in (MODEL, *CONFIGS)):
        return TokenizerSpec("huggingface", name, _local(path))
    if name.startswith(("/", ".", "~")) or name.endswith(".json") or name.count("/") > 1:
        raise JobError(f"tokenizer: there is no tokenizer at {name}. Give a {MODEL} or its folder.")
    files, revision = _hub(name, config.revision)
    return TokenizerSpec("huggingface", name, files, revision=revision)


def _local(path: Path) -> dict[str, bytes]:
    """Read a tokenizer's files from a folder, or from a tokenizer.json."""
    model = path / MODEL if path.is_dir() else path
    # Only a file with the usual name is known to belong with the ones beside it.
    siblings = [model.with_name(name) for name in (*CONFIGS, LEGACY)] if model.name == MODEL else []
    files = {file.name: file.read_bytes() for file in siblings if file.is_file()}
    return files | {MODEL: model.read_bytes()} if model.is_file() else files | _convert(str(path))


def _hub(name: str, revision: str | None) -> tuple[dict[str, bytes], str | None]:
    """A Hub tokenizer's files and commit. The cache is tried first, to avoid the network."""
    if not _are_enough(_cached(name, revision)):
        _download(name, revision)
    paths = _cached(name, revision)
    files = {file: path.read_bytes() for file, path in paths.items()}
    commit = next((path.parent.name for path in paths.values()), revision)
    return (files if MODEL in files else files | _convert(name, revision)), commit


def _cached(name: str, revision: str | None) -> dict[str, Path]:
    """The tokenizer's files that the Hub's cache has, found by the cache's documented layout.

    `try_to_load_from_cache` would import an HTTP client, which takes as long as a small job.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    revision = revision or "main"
    ref = repository / "refs" / revision
    snapshot = repository / "snapshots" / (ref.read_text() if os.path.isfile(ref) else revision)
    return {file: snapshot / file for file in (MODEL, *CONFIGS) if os.path.isfile(snapshot / file)}


def _download(name: str, revision: str | None) -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, RemoteEntryNotFoundError

    try:
        for file in (MODEL, *CONFIGS):
            # A config may be unreachable, but the model may only be absent from the Hub.
            with suppress(RemoteEntryNotFoundError if file == MODEL else EntryNotFoundError):
                ask(partial(hf_hub_download, name, file, revision=revision))
    except Exception as error:
        raise JobError(f'tokenizer: cannot get "{name}": {remedy(error)}') from None


def _are_enough(paths: dict[str, Path]) -> bool:
    """Whether the cached files give both the model and its end-of-text token."""
    if MODEL not in paths or "tokenizer_config.json" not in paths:
        return False
    return "config.json" in paths or b'"eos_token"' in paths["tokenizer_config.json"].read_bytes()


def _convert(name: str, revision: str | None = None) -> dict[str, bytes]:
    """Have transformers build the files for a tokenizer that was saved without a tokenizer.json."""
    logging.getLogger("transformers").addFilter(_is_not_about_torch)
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        # Given only a configuration, transformers makes a tokenizer of just its special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise ValueError("there is no vocabulary file")
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            return {file: Path(folder, file).read_bytes() for file in (MODEL, CONFIGS[0])}
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        message = f"tokenizer: {name} has no {MODEL}, and none can be built: {cause}."
        raise JobError(message) from None


def _is_not_about_torch(record: logging.LogRecord) -> bool:
    """Filters out the warning that transformers gives on import if PyTorch is not installed."""
    return not str(record.msg).startswith("PyTorch was not found")


def _tiktoken(name: str) -> dict[str, bytes]:
    """A tiktoken encoding as two files: its ranks, and its pattern and special tokens."""
    import tiktoken

    if name not in (names := tiktoken.list_encoding_names()):
        raise JobError(f'tokenizer: tiktoken has no encoding "{name}". {suggest(name, names)}')
    try:
        encoding = tiktoken.get_encoding(name)
    except Exception as error:
        raise JobError(
            f'tokenizer: tiktoken cannot download "{name}" ({type(error).__name__}). '
            "Check the network, or point TIKTOKEN_CACHE_DIR at a cache that has it."
        ) from None
    ranks = sorted(encoding._mergeable_ranks.items(), key=lambda item: item[1])
    rules = {"pattern": encoding._pat_str, "special_tokens": encoding._special_tokens}
    return {
        TIKTOKEN_RANKS: b"".join(b"%s %d\n" % (base64.b64encode(t), rank) for t, rank in ranks),
        TIKTOKEN_RULES: json.dumps(rules, sort_keys=True).encode(),
    }


def template_file(name: str) -> str:
    """Where in a tokenizer's folder the template of this name is."""
    return "chat_template.jinja" if name == DEFAULT else f"additional_chat_templates/{name}.jinja"


def chat_templates(spec: TokenizerSpec, names: Iterable[str]) -> dict[str, str]:
    """The named templates that the tokenizer has. As in transformers, files win over its config."""
    configured = configured_templates(spec)
    try:
        found = {name: _read(spec, template_file(name)) for name in names}
    except (OSError, UnicodeDecodeError) as error:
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
            raise OSError(remedy(error)) from None
        return None  # As in transformers, a machine that is offline or logged out uses what it has.
    return Path(cached).read_text("utf-8") if isinstance(cached, str) else None
