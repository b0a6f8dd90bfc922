"""A dataset's manifest, file names and digest, and an export's record. See `docs/reference/format.md`."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np

from tokenloom.dataset.mixing import MixSummary, SourceShares
from tokenloom.document import LOSS_MASK
from tokenloom.errors import JobError, TokenloomError
from tokenloom.hashing import canonical_json, fingerprint
from tokenloom.storage.checksums import FileSum, is_inside
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.storage.work_folder import MARKER, work_folder_of

FORMAT = "tokenloom"
TOKENS_VERSION = 1
DOCUMENTS_VERSION = PAIRS_VERSION = REMOVALS_VERSION = 2
"""The format versions of the kinds of dataset. Each is the oldest that can hold its kind."""
MANIFEST = "manifest.json"
RUN = "run.json"
EXPORT = "export.json"
EXPORT_FORMAT = "tokenloom-export"
CARD = "README.md"
OLD_STORE = ".parts"
"""Where releases without work folders kept parts and cached results."""
IGNORED = -100
"""The label that PyTorch's loss leaves out."""
PLACE_COLUMNS = ("source", "file", "record")
"""The columns that say where in the input a record is."""
DOCUMENT_COLUMNS = ("position", "length", "content_hash", *PLACE_COLUMNS, "epoch", "offset")
LENGTH_OF = "length_of_"
"""The prefix of the column that holds each document's length in an array with a `width`."""
FINAL_TEXT = "final text"
"""The column that holds a document's text, in a job that exports `documents`."""
JOINED = "joined records"
"""The column that lists a joined document's members: see `joined.py`."""
DUPLICATES = "duplicates"
CONTAMINATION = "contamination.jsonl"
REMOVED = "removed.txt"
INDEX = ".index"
DROPPED_RECORDS = "dropped/records-"
"""What the names of the tables that list every dropped record begin with."""


class NotADatasetError(TokenloomError):
    """The folder has no manifest that can be read."""


def damaged(file: Location) -> TokenloomError:
    """The error for a file of a dataset that does not match the manifest."""
    return TokenloomError(f"{file} is damaged. `tokenloom verify` lists what else is.")


def no_tokens(dataset: object) -> JobError:
    """The error for whoever asks a dataset of documents for tokens."""
    return JobError(
        f"{dataset} holds documents and no tokens, because its job names no tokenizer. "
        f"To tokenize it: tokenloom build {dataset} --tokenizer NAME -o NEW"
    )


class ArrayEntry(TypedDict):
    """One array of the dataset, such as the tokens or the loss mask."""

    dtype: str
    file: str
    width: NotRequired[int]
    """The length of the array's rows, if that is set apart from `seq_len`."""


class ShardEntry(TypedDict):
    """One shard of a stream."""

    name: str
    position: int
    size: int
    documents: int
    starts: NotRequired[str]
    lengths: NotRequired[str]
    """In a dataset of tokens: hashes of where its documents start, and of their lengths."""
    texts: NotRequired[str]
    """In a dataset of documents: a hash of its `content` columns."""
    bytes: NotRequired[int]
    """In a dataset of documents: the size of its texts in UTF-8."""
    holes: NotRequired[int]
    """How many entries that started in it were removed, and left padding in their place."""


class StreamEntry(TypedDict):
    """One stream's counts and shards."""

    documents: int
    tokens: int
    rows: int
    padding: int
    pieces: int
    """The entries in its document tables."""
    cut: int
    """The documents that lie in more than one row, or are truncated."""
    truncated: int
    truncated_tokens: int
    """How much the `truncated` documents lost from their ends."""
    removed: NotRequired[int]
    """How much of `padding` is the tokens of removed documents. `cut`, `truncated` and the sources'
    quotas and mixes are still the parent's."""
    shards: list[ShardEntry]


class QuotaEntry(TypedDict):
    """What a source's quota asked for in one split, and what it got."""

    unit: str
    asked: float
    got: int
    short: float


class CutsEntry(TypedDict):
    """How much repeated text a step cut out of a source, counting the documents that it emptied."""

    documents: int
    bytes: int


class SourceCounts(SourceShares):
    """What became of one source's records: read, kept, or dropped for each reason."""

    read: int
    kept: int
    dropped: dict[str, int]
    notes: dict[str, int]
    """For each note, the documents that passed the steps and have it."""
    repaired: int
    """The records in which a lone surrogate became U+FFFD."""
    documents: int
    tokens: int
    """As written, repeats included, like `documents`."""
    files: int
    bytes: int
    """The size of its input `files`."""
    revisions: dict[str, str]
    """The commit of each dataset on the Hub."""
    timed_out: NotRequired[int]
    """The records that a step took too long over, if any. They make the digest depend on the clock."""
    cuts: NotRequired[dict[str, CutsEntry]]
    quotas: NotRequired[dict[str, QuotaEntry]]


class BenchmarkCounts(TypedDict):
    """What decontamination found for one benchmark."""

    items: int
    unsearched: int
    """The items that were not looked for, being too short or all boilerplate."""
    found: int
    records: int
    mode: str


class Removal(TypedDict):
    """What one run of `remove` took out of the dataset with the digest `parent`."""

    parent: str
    records: int
    documents: int
    tokens: int
    streams: NotRequired[dict[str, str]]
    """The parent's `stream_contents` of the streams that lost documents."""


class WorkEntry(TypedDict):
    """What ties a dataset to its work folder, besides its job."""

    code: str | None
    """A hash of the copies of the job's own code that are kept there, if it has any."""
    upgraded: NotRequired[bool]
    """Only if `remove` made it of a dataset that had no work folder, whose rules it still follows."""


class Manifest(TypedDict):
    """The content of `manifest.json`."""

    format: str
    format_version: int
    digest: str
    job: dict[str, Any]
    work: NotRequired[WorkEntry]
    """Absent from a dataset that holds its samples, its code and its whole job itself."""
    versions: dict[str, str]
    tokenizer: Any
    """A mapping, or None in a dataset of documents."""
    seq_len: int | None
    arrays: dict[str, ArrayEntry]
    pairs: NotRequired[bool]
    """Only in a dataset of tokens whose documents are preference pairs."""
    content: NotRequired[list[str]]
    """Only in a dataset of documents: the columns that the digest covers, `text` first."""
    joined: NotRequired[bool]
    """Only in a dataset whose tables have the column `JOINED`."""
    removals: NotRequired[list[Removal]]
    """Only in a dataset that `remove` made, with the earliest first."""
    folders: NotRequired[dict[str, list[str]]]
    """For each source, the starts of its files' names that the column `folder` comes after."""
    columns: list[str]
    sources: dict[str, SourceCounts]
    mix: NotRequired[MixSummary]
    benchmarks: dict[str, BenchmarkCounts]
    streams: dict[str, StreamEntry]
    files: dict[str, FileSum]


def read_manifest(folder: Location) -> Manifest:
    """Read and validate a dataset's manifest. Raises `NotADatasetError` if that fails."""
    file = folder / MANIFEST
    try:
        raw = json.loads(file.read())
        if not isinstance(raw, dict) or raw.get("format") != FORMAT:
            raise ValueError("tokenloom did not write it")
        if raw["format_version"] > DOCUMENTS_VERSION:
            raise TokenloomError(
                f"{folder} has format version {raw['format_version']}, and this tokenloom reads "
                f"up to {DOCUMENTS_VERSION}. Upgrade tokenloom."
            )
        manifest = msgspec.convert(raw, Manifest)
        listed = manifest["files"].keys()
        if not _needed_files(manifest) <= listed or not all(map(is_inside, listed)):
            raise ValueError("its list of files is wrong")
    except MissingFileError:
        work = work_folder_of(folder)
        unfinished = (folder / OLD_STORE).exists() or (work and (work / MARKER).exists())
        remedy = "Its run has not finished: run the job again." if unfinished else "Check the path."
        raise NotADatasetError(
            f"{folder} is not a dataset: it has no {MANIFEST}. {remedy}"
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise NotADatasetError(f"{file} cannot be read: {error}.") from None
    return manifest


def _needed_files(manifest: Manifest) -> set[str]:
    tokenizer_files = manifest["tokenizer"]["files"] if manifest["tokenizer"] else ()
    needed = {f"tokenizer/{name}" for name in tokenizer_files}
    for stream in manifest["streams"].values():
        for shard in stream["shards"]:
            needed.update(shard_files(shard["name"], manifest["arrays"]))
    return needed


def array_entries(arrays: list[tuple[str, str]]) -> dict[str, ArrayEntry]:
    """The manifest's `arrays`, from (name, dtype) pairs of which the first is the tokens."""
    files = {LOSS_MASK: "mask", arrays[0][0]: "tokens"}
    entries = {name: ArrayEntry(dtype=dtype, file=files.get(name, name)) for name, dtype in arrays}
    if len({entry["file"].lower() for entry in entries.values()}) < len(entries):
        raise TokenloomError(
            f"Two of the arrays {', '.join(entries)} would share a file, since the first is stored "
            f'as "tokens" and {LOSS_MASK} as "mask". Have the step rename one.'
        )
    return entries


def split_of(stream: str) -> str:
    """The split of a stream, whose name is `SPLIT` or `SPLIT/NAME`."""
    return stream.partition("/")[0]


def array_file(shard: str, array: ArrayEntry) -> str:
    return f"{shard}.{array['file']}.npy"


def documents_file(shard: str) -> str:
    return f"{shard}.docs.parquet"


def holes_file(shard: str) -> str:
    return f"{shard}.holes.npy"


def shard_files(shard: str, arrays: Mapping[str, ArrayEntry]) -> list[str]:
    """A shard's arrays, and then its table. In a dataset of documents, the table is all."""
    if not arrays:
        return [f"{shard}.parquet"]
    return [*(array_file(shard, array) for array in arrays.values()), documents_file(shard)]


def kept_column(name: str) -> str:
    """The name of a `keep` column in the document table, prefixed if it would clash."""
    clashes = name in DOCUMENT_COLUMNS or name.startswith(("kept_", LENGTH_OF))
    return f"kept_{name}" if clashes else name


def start_in(manifest: Manifest, array: str, position: Any, count: Any) -> Any:
    """The offset in `array` of the `count` values of the document at token `position`.

    `position` and `count` may be integers or NumPy arrays.
    """
    if not (width := manifest["arrays"][array].get("width")):
        return position
    row_start = position // (manifest["seq_len"] or 1) * width
    return row_start + width - count if manifest["job"]["pack"]["side"] == "left" else row_start


def sha256_of_ints(values: Any) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, "<i8").data).hexdigest()


def digest_of(manifest: Manifest) -> str:
    """The dataset's digest: a hash of each shard's arrays and document boundaries, or of its texts."""
    return hashlib.sha256(canonical_json(_shard_hashes(manifest))).hexdigest()


def stream_contents(manifest: Manifest) -> dict[str, str]:
    """For each stream, a hash of its part of the digest. Equal streams are told apart by their order."""
    contents = {}
    earlier = Counter[str]()
    for name, shards in sorted(_shard_hashes(manifest).items()):
        content = fingerprint(shards)
        contents[name] = f"{content}-{earlier[content]}" if earlier[content] else content
        earlier[content] += 1
    return contents


def _shard_hashes(manifest: Manifest) -> dict[str, list[dict[str, Any]]]:
    def entry(shard: ShardEntry) -> dict[str, Any]:
        if not manifest["arrays"]:
            return {"texts": shard.get("texts")}
        arrays = {
            name: manifest["files"][array_file(shard["name"], array)]["sha256"]
            for name, array in manifest["arrays"].items()
        }
        return {"arrays": arrays, "starts": shard["starts"], "lengths": shard["lengths"]}

    return {name: list(map(entry, s["shards"])) for name, s in manifest["streams"].items()}


def miscounts(manifest: Manifest) -> list[str]:
    """A message for each pair of the manifest's totals that should agree and do not."""
    sums = {}
    for name, source in manifest["sources"].items():
        accounted = source["kept"] + sum(source["dropped"].values())
        sums[f"records read from {name}, and kept or dropped"] = source["read"], accounted
    for name, stream in manifest["streams"].items():
        listed = sum(shard["documents"] for shard in stream["shards"])
        sums[f"documents of {name}, and in its shards"] = stream["pieces"], listed
        size = sum(shard["size"] for shard in stream["shards"])
        sums[f"tokens of {name}, and in its shards"] = stream["tokens"] + stream["padding"], size
    for what in ("documents", "tokens"):
        sums[f"{what} of the sources, and of the streams"] = (
            sum(source[what] for source in manifest["sources"].values()),
            sum(stream[what] for stream in manifest["streams"].values()),
        )
    return [
        f"The counts differ for {what}: {a:,} and {b:,}." for what, (a, b) in sums.items() if a != b
    ]


class ExportRecord(TypedDict):
    """The content of `export.json`: a standalone export's origin, and its files' checksums."""

    format: str
    dataset: str
    """The digest of the dataset that was exported."""
    exporter: str
    fingerprint: str
    """A hash of the exporter's options and code."""
    files: dict[str, FileSum]


def read_record(folder: Location) -> ExportRecord | None:
    """The folder's `export.json`, or None if it is missing or tokenloom did not write it."""
    try:
        record = msgspec.json.decode((folder / EXPORT).read(), type=ExportRecord)
    except (MissingFileError, msgspec.DecodeError, UnicodeError):
        return None
    is_valid = record["format"] == EXPORT_FORMAT and all(map(is_inside, record["files"]))
    return record if is_valid else None
