"""Recognises other jobs' outputs among a source's files, so that only a split's shards are read.

`docs/format.md` specifies the names and keys that are used here.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers.file import InputFile
from tokenloom.readers.hub import choose_split
from tokenloom.storage.commit import JOURNAL
from tokenloom.storage.location import Location
from tokenloom.storage.staging import STAGING

_MANIFEST = "manifest.json"
_SHARD = re.compile(r"(.*)/\d{5,}\.(?:docs\.)?parquet")


def narrow_outputs(
    found: list[InputFile], data: list[InputFile], path: Location, split: str | None, own: Location
) -> tuple[list[InputFile], list[InputFile]]:
    """`found` and `data`, with each dataset of documents in them reduced to the shards of `split`.

    `data` is what would otherwise be read of the files `found` at `path`, and `own` is this job's
    output. Raises rather than read from an unfinished dataset, or from one of tokens.
    """
    files, taken = {f.location.url: f for f in found}, {f.location.url for f in data}
    # A stream's folder is up to three below its dataset, which may be above `path`.
    streams = {shard[1] for url in taken if (shard := _SHARD.fullmatch(url))}
    above = {stream.rsplit("/", depth)[0] for stream in streams for depth in (1, 2, 3)}
    above = {url for url in above if not url.endswith((":", ":/"))}  # Nothing is above a bucket.
    for url in sorted({path.url, *above}):
        folder, prefix = replace(path, url=url), f"{url}/"
        if not (manifest := _manifest(files.get(prefix + _MANIFEST))):
            if url != own.url and _is_unfinished(folder, path, files):
                raise JobError(
                    f"{folder} is the output of a run that has not finished. Run that job again first."
                )
        elif manifest["tokenizer"]:
            if taken & {prefix + name for name in (_MANIFEST, *manifest["files"])}:
                raise JobError(
                    f"{folder} is a dataset of tokens, not of text. Read its inputs instead, or "
                    "run its job without a tokenizer and read that."
                )
        elif url == own.url:
            raise JobError(f"{folder} is also this job's output. Choose another output.")
        else:
            shards = _shards(folder, manifest, split, files)
            found, data = (
                [file for file in each if not file.location.url.startswith(prefix)] + shards
                for each in (found, data)
            )
    return found, data


def _manifest(file: InputFile | None) -> dict[str, Any] | None:
    """The content of a file that is called manifest.json, if tokenloom wrote it."""
    if not file or not re.match(rb'\{\s*"format":\s*"tokenloom"', file.location.read(0, 100)):
        return None
    with suppress(ValueError, KeyError):
        if (manifest := json.loads(file.location.read()))["format_version"] <= 2:
            return {key: manifest[key] for key in ("tokenizer", "streams", "files")}
    raise TokenloomError(f"{file.location} is damaged, or is of a newer tokenloom than this.")


def _is_unfinished(folder: Location, path: Location, files: dict[str, InputFile]) -> bool:
    """A run stages its files, writes its journal, moves them in, and writes its manifest last."""
    if f"{folder.url}/".startswith(f"{path.url}/"):
        working = f"{path.url}/{STAGING}/", f"{path.url}/.parts/"
        is_working = folder == path and any(url.startswith(working) for url in files)
        return is_working or (folder / JOURNAL).url in files
    with suppress(TokenloomError):  # The user may have no access to what is outside `path`.
        return (folder / JOURNAL).exists() and not (folder / _MANIFEST).exists()
    return False


def _shards(
    folder: Location, manifest: dict[str, Any], split: str | None, files: dict[str, InputFile]
) -> list[InputFile]:
    """The shards of a split, or of the streams in one of its folders if `split` is `SPLIT/NAME`."""
    streams, shards = manifest["streams"], []
    if not any(f"{name}/".startswith(f"{split}/") for name in streams):
        split = choose_split(f"{folder}", sorted({n.partition("/")[0] for n in streams}), split)
    for stream in (name for name in streams if f"{name}/".startswith(f"{split}/")):
        for name in (f"{shard['name']}.parquet" for shard in streams[stream]["shards"]):
            file = files.get((folder / name).url)
            if not file or file.size != manifest["files"][name]["size"]:
                raise TokenloomError(
                    f"{folder / name} is missing or changed. `tokenloom verify` lists what else is."
                )
            shards.append(file)
    if not shards:
        raise JobError(f'{folder} has no documents in "{split}" (see hub_split).')
    return shards
