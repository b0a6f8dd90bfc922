"""Checks every byte of a dataset or an export against its list of files, and that against itself."""

import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tokenloom.arrays import to_numpy
from tokenloom.dataset import manifest as format
from tokenloom.dataset.export_record import EXPORT, ExportRecord
from tokenloom.dataset.manifest import Manifest
from tokenloom.dataset.shards import Shards
from tokenloom.storage.checksums import FileSum, sha256sums
from tokenloom.storage.location import Location

_READ_BYTES = 2**23


def problems(folder: Location, manifest: Manifest) -> list[str]:
    """A sentence for each thing that is wrong."""
    wrong = _check_files(folder, manifest["files"])
    found = [*wrong.values(), *_check_tables(folder, manifest, set(wrong))]
    found += [f"{folder / format.MANIFEST}: {problem}" for problem in format.miscounts(manifest)]
    if format.digest_of(manifest) != manifest["digest"]:
        found.append(f"{folder / format.MANIFEST}: the digest is not that of the shards it lists.")
    return [*found, *_check_sums(folder, manifest["files"], format.MANIFEST)]


def export_problems(folder: Location, record: ExportRecord) -> list[str]:
    files = record["files"]
    return [*_check_files(folder, files).values(), *_check_sums(folder, files, EXPORT)]


def _check_files(folder: Location, files: Mapping[str, FileSum]) -> dict[str, str]:
    with ThreadPoolExecutor() as threads:
        verdicts = threads.map(partial(_check_file, folder, folder.files()), files, files.values())
        return {
            n: f"{folder / n}: {wrong}." for n, wrong in zip(files, verdicts, strict=True) if wrong
        }


def _check_sums(folder: Location, files: Mapping[str, FileSum], listing: str) -> Iterator[str]:
    if not (sums := folder / format.SUMS).exists():
        yield f"{sums}: missing."
    elif sums.read() != sha256sums(files, listing, (folder / listing).read()):
        yield f"{sums} and {listing} disagree: one was changed."


def _check_file(
    folder: Location, present: dict[str, int], name: str, expected: FileSum
) -> str | None:
    if name not in present:
        return "missing"
    size, due = present[name], expected["size"]
    if size != due:
        return f"{'truncated' if size < due else 'too long'}, {size:,} bytes where {due:,} are due"
    total = hashlib.sha256()
    for start in range(0, size, _READ_BYTES):
        total.update((folder / name).view(start, min(start + _READ_BYTES, size)))
    return (
        None if total.hexdigest() == expected["sha256"] else "changed, its checksum does not match"
    )


def _check_tables(folder: Location, manifest: Manifest, damaged: set[str]) -> Iterator[str]:
    """The digest covers the documents' starts and lengths, so these are hashed from the tables."""
    for name, stream in manifest["streams"].items():
        shards = Shards(folder, manifest, name)
        for number, shard in enumerate(stream["shards"]):
            if (file := format.documents_file(shard["name"])) in damaged:
                continue
            table = shards.table(number)
            sums = [format.sha256_of_ints(to_numpy(table[key])) for key in ("position", "length")]
            if [len(table), *sums] != [shard["documents"], shard["starts"], shard["lengths"]]:
                yield f"{folder / file}: its documents are not the ones that the digest covers."
