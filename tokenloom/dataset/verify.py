"""Verifies a dataset or an export: every file against its checksum, and the manifest itself."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tokenloom.arrays import covered, to_numpy
from tokenloom.dataset import manifest as format
from tokenloom.dataset.content import hash_content
from tokenloom.dataset.export_record import EXPORT, ExportRecord
from tokenloom.dataset.manifest import Manifest
from tokenloom.dataset.shards import Shards
from tokenloom.storage.checksums import SUMS, FileSum, sha256sums
from tokenloom.storage.location import Location

_READ_BYTES = 2**23


def problems(folder: Location, manifest: Manifest) -> list[str]:
    """A message for each thing that is wrong with a dataset. Empty if it is intact."""
    bad_files = _check_files(folder, manifest["files"])
    found = [*bad_files.values(), *_check_tables(folder, manifest, set(bad_files))]
    if "removals" in manifest and manifest["arrays"] and not bad_files:
        found += _check_holes(folder, manifest)
    found += [f"{folder / format.MANIFEST}: {problem}" for problem in format.miscounts(manifest)]
    if format.digest_of(manifest) != manifest["digest"]:
        found.append(f"{folder / format.MANIFEST}: the digest is not that of the shards it lists.")
    return [*found, *_check_sums(folder, manifest["files"], format.MANIFEST)]


def export_problems(folder: Location, record: ExportRecord) -> list[str]:
    """A message for each thing that is wrong with a standalone export."""
    files = record["files"]
    return [*_check_files(folder, files).values(), *_check_sums(folder, files, EXPORT)]


def _check_files(folder: Location, files: Mapping[str, FileSum]) -> dict[str, str]:
    """A message for each file that is missing or changed, by the file's name."""
    with ThreadPoolExecutor() as threads:
        verdicts = threads.map(partial(_check_file, folder, folder.files()), files, files.values())
        return {
            n: f"{folder / n}: {problem}."
            for n, problem in zip(files, verdicts, strict=True)
            if problem
        }


def _check_sums(folder: Location, files: Mapping[str, FileSum], listing: str) -> Iterator[str]:
    """Check that `SHA256SUMS` agrees with `files` and with `listing`, the file that lists them."""
    if not (sums := folder / SUMS).exists():
        yield f"{sums}: missing."
    elif sums.read() != sha256sums(files, listing, (folder / listing).read()):
        yield f"{sums} and {listing} disagree: one was changed."


def _check_file(
    folder: Location, present: dict[str, int], name: str, expected: FileSum
) -> str | None:
    if name not in present:
        return "missing"
    size, expected_size = present[name], expected["size"]
    if size != expected_size:
        state = "truncated" if size < expected_size else "too long"
        return f"{state}, {size:,} bytes where {expected_size:,} are due"
    checksum = hashlib.sha256()
    for start in range(0, size, _READ_BYTES):
        checksum.update((folder / name).view(start, min(start + _READ_BYTES, size)))
    return (
        None
        if checksum.hexdigest() == expected["sha256"]
        else "changed, its checksum does not match"
    )


def _check_tables(folder: Location, manifest: Manifest, damaged: set[str]) -> Iterator[str]:
    """Check each table's document boundaries, or its texts, against the hashes that the digest covers."""
    for name, stream in manifest["streams"].items():
        shards = Shards(folder, manifest, name)
        for number, shard in enumerate(stream["shards"]):
            if (file := format.shard_files(shard["name"], manifest["arrays"])[-1]) in damaged:
                continue
            if manifest["arrays"]:
                table = shards.entries(number)
                count = len(table)
                sums = [format.sha256_of_ints(to_numpy(table[k])) for k in ("position", "length")]
                due = [shard.get("starts"), shard.get("lengths")]
            else:
                with shards.table_file(number) as parquet:
                    content, count = manifest["content"], parquet.metadata.num_rows
                    groups = range(parquet.num_row_groups)
                    tables = (
                        parquet.read_row_group(group, content, use_threads=False)
                        for group in groups
                    )
                    sums, due = [hash_content(tables, content)], [shard.get("texts")]
            if count != shard["documents"] or sums != due:
                yield f"{folder / file}: its documents are not the ones that the digest covers."


def _check_holes(folder: Location, manifest: Manifest) -> Iterator[str]:
    """Check that the holes are as large as the manifest says, in no document, and all one token."""
    for name, stream in manifest["streams"].items():
        shards, total = Shards(folder, manifest, name, keeps_maps=False), 0
        for shard, (start, stop) in zip(
            stream["shards"], itertools.pairwise(shards.positions), strict=True
        ):
            if (holes := shards.holes_in(start, stop)).size:
                in_hole, in_document = (
                    covered(a, b - a, stop - start) for a, b in (holes, shards.bounds(start, stop))
                )
                tokens = shards.read(next(iter(manifest["arrays"])), start, stop)[in_hole]
                total += len(tokens)
                if (in_hole & in_document).any() or (tokens != tokens[0]).any():
                    yield f"{folder / shard['name']}: its holes hold more than padding."
        if total != stream.get("removed", 0):
            yield f"{folder / format.MANIFEST}: the holes of {name} are not as large as it says."
