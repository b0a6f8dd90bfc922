"""Recognises tokenloom's own files among a source's: reports, exports and other jobs' outputs.

Of an output, only a split's shards are read. `docs/reference/format.md` specifies the
names and keys used here.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import HEAD_BYTES, ByteRange, InputFile, without
from tokenloom.readers.formats.base import InputFormat
from tokenloom.readers.listing.splits import ALL, choose_split
from tokenloom.storage.commit import JOURNAL
from tokenloom.storage.location import Location
from tokenloom.storage.staging import STAGING

REPORT_SIGNATURE = b'<meta name="generator" content="tokenloom">'
TEXT_EXPORTS = {"documents"}
"""The export formats that have `needs_text`, whose files a source can read."""
_EXPORT_RECORD = "export.json"
_EXPORTER = re.compile(rb'\{\s*"format":\s*"tokenloom-export".*?"exporter":\s*"([^"]*)', re.DOTALL)
_FEW_PAGES = 20
_MANIFEST = "manifest.json"
_SHARD = re.compile(r"(.*)/\d{5,}\.(?:docs\.)?parquet")


class UnopenedTokens(InputFormat):
    """Marks a file of tokens of the dataset in `folder`. Only a job's source can decode one."""

    name = "tokens"
    extensions = ()

    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def read(self, byte_range: ByteRange, request: Request) -> Iterator[Records]:
        raise JobError(
            f"{self.folder} is a dataset of tokens, not of text. Read its inputs instead, or run "
            "its job without a tokenizer and read that."
        )


def check_tokens_alone(path: Location, data: list[InputFile]) -> None:
    """Raise if the files at one path are a dataset of tokens and other data, which may be its input."""
    tokens = [file for file in data if file.format]
    others = [file for file in data if not file.format]
    if tokens and others:
        raise JobError(
            f"{tokens[0].format.folder} is a dataset of tokens, and may repeat {others[0].location}. "
            f"In place of {path}, list the folders or files to read as the source's path."
        )


def narrow_outputs(
    found: list[InputFile], data: list[InputFile], path: Location, split: str | None, own: Location
) -> tuple[list[InputFile], list[InputFile], tuple[str, ...]]:
    """`found` and `data` with each dataset reduced to `split`, and those datasets' URLs.

    `data` is what would otherwise be read of the files `found` at `path`, and `own` is this job's
    output. Raises rather than read from an unfinished dataset.
    """
    files = {file.url: file for file in found}
    taken = {file.url for file in data}
    # A stream's folder is up to three below its dataset, which may be above `path`.
    streams = {shard[1] for url in taken if (shard := _SHARD.fullmatch(url))}
    above = {stream.rsplit("/", depth)[0] for stream in streams for depth in (1, 2, 3)}
    above = {url for url in above if not url.endswith((":", ":/"))}  # Nothing is above a bucket.
    outputs = []
    for url in sorted({path.url, *above}):
        folder = replace(path, url=url)
        prefix = f"{url}/"
        if not (manifest := _manifest(files.get(prefix + _MANIFEST))):
            if url != own.url and _is_unfinished(folder, path, files):
                raise JobError(
                    f"{folder} is the output of a run that has not finished. Run that job again first."
                )
        elif (
            manifest["tokenizer"]
            and url != path.url
            and taken.isdisjoint(prefix + name for name in (_MANIFEST, *manifest["files"]))
        ):
            continue
        elif url == own.url:
            raise JobError(f"{folder} is also this job's output. Choose another output.")
        else:
            shards = _shards(folder, manifest, split, files)
            found = [file for file in found if not file.url.startswith(prefix)] + shards
            data = [file for file in data if not file.url.startswith(prefix)] + shards
            outputs.append(prefix)
    return found, data, tuple(outputs)


def _manifest(file: InputFile | None) -> dict[str, Any] | None:
    """The content of a file that is called manifest.json, if tokenloom wrote it."""
    if not file or not re.match(rb'\{\s*"format":\s*"tokenloom"', file.location.read(0, 100)):
        return None
    with suppress(ValueError, KeyError):
        manifest = json.loads(file.location.read())
        if manifest["format_version"] <= 2:
            return {key: manifest[key] for key in ("tokenizer", "streams", "files")}
    raise TokenloomError(f"{file.location} is damaged, or is of a newer tokenloom than this.")


def _is_unfinished(folder: Location, path: Location, files: dict[str, InputFile]) -> bool:
    """Whether a folder has a run's staged files or its journal, but not the manifest that ends it."""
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
    streams = manifest["streams"]
    shards = []
    if split != ALL and not any(f"{name}/".startswith(f"{split}/") for name in streams):
        split = choose_split(f"{folder}", sorted({n.partition("/")[0] for n in streams}), split)
    suffix = ".tokens.npy" if manifest["tokenizer"] else ".parquet"
    format = UnopenedTokens(folder) if manifest["tokenizer"] else None
    for stream in (name for name in streams if split == ALL or f"{name}/".startswith(f"{split}/")):
        listed = (shard for shard in streams[stream]["shards"] if shard["documents"] or not format)
        for name in (shard["name"] + suffix for shard in listed):
            file = files.get((folder / name).url)
            if not file or file.size != manifest["files"][name]["size"]:
                raise TokenloomError(
                    f"{folder / name} is missing or changed. `tokenloom verify` lists what else is."
                )
            shards.append(replace(file, format=format))
    if not shards:
        raise JobError(f'{folder} has no documents in "{split}" (see hub_split).')
    return shards


def _exports_among(files: list[InputFile]) -> dict[str, str]:
    """The format of each export, by its folder's URL and a slash."""
    records = (file for file in files if file.url.endswith(f"/{_EXPORT_RECORD}"))
    return {
        file.url.removesuffix(_EXPORT_RECORD): match[1].decode(errors="replace")
        for file in records
        if (match := _EXPORTER.match(file.head(HEAD_BYTES)))
    }


def without_reports_and_exports(files: list[InputFile]) -> list[InputFile]:
    """`files` without reports, and without exports of tokens unless they are all there is."""
    pages = [file for file in files if file.url.endswith(".html")]
    if len(pages) > _FEW_PAGES:  # Too many to open.
        pages = [file for file in pages if file.url.endswith("report.html")]
    files = without(files, (file for file in pages if REPORT_SIGNATURE in file.head(HEAD_BYTES)))
    of_tokens = tuple(
        url for url, kind in _exports_among(files).items() if kind not in TEXT_EXPORTS
    )
    return [file for file in files if not file.url.startswith(of_tokens)] or files


def check_no_exported_copy(files: list[InputFile], data: list[InputFile]) -> None:
    """Raise if `data`, which is among `files`, is both an export of documents and something else."""
    folders = tuple(_exports_among(files))
    exported = [file for file in data if file.url.startswith(folders)]
    others = [file for file in data if not file.url.startswith(folders)]
    if exported and others:
        raise JobError(
            f"{exported[0].location} is an export, and may repeat {others[0].location}. Move the "
            "export, or list the folders or files to read as the source's path."
        )
