"""Lists which benchmark items were found in which records, and adds them up."""

import json

import numpy as np
import pyarrow as pa

from tokenloom.arrays import groups_of, one_chunk, to_numpy
from tokenloom.corpus.catalog import StoredPart
from tokenloom.dataset.manifest import CONTAMINATION, BenchmarkCounts
from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.segments import Segment


def write_contamination(
    files: list[tuple[str, str]], parts: list[StoredPart], items: pa.Table, folder: SummedFolder
) -> dict[str, BenchmarkCounts]:
    """`files` are the plan's, and `items` is the table that `build_index` returned."""
    names = one_chunk(items["benchmark"]).dictionary_encode()
    benchmark, found = to_numpy(names.indices).astype(np.int64), np.zeros(len(items), bool)
    records = np.zeros(len(names.dictionary), np.int64)
    places = [json.dumps({"source": source, "file": name})[1:-1] for source, name in files]
    listed = items.select(["benchmark", "file", "record"])
    listed = listed.rename_columns(["benchmark", "item_file", "item"])
    heads: dict[int, str] = {}
    with folder.create(CONTAMINATION) as out:
        for part in parts:
            first_file, first_record = part.first_file, part.first_record
            for extent in part.summary.contamination:
                table = Segment(part.location, *extent).read()
                file, record, item = (to_numpy(table[n]) for n in ("file", "record", "item"))
                new = np.unique(item[~found[item]])
                texts = (json.dumps(row)[1:-1] for row in listed.take(new).to_pylist())
                heads.update(zip(new.tolist(), texts, strict=True))
                found[new] = True
                distinct = np.unique(np.stack([benchmark[item], file, record]), axis=1)
                records += np.bincount(distinct[0], minlength=len(records))
                rows = zip(item.tolist(), file.tolist(), record.tolist(), strict=True)
                lines = (
                    f'{{{heads[n]}, {places[first_file + f]}, "record": {first_record + r}}}\n'
                    for n, f, r in rows
                )
                out.write("".join(lines).encode())
    return {
        names.dictionary[number].as_py(): BenchmarkCounts(
            items=len(members),
            unsearched=int((to_numpy(items["indexed"])[members] == 0).sum()),
            found=int(found[members].sum()),
            records=int(records[number]),
            mode="drop" if items["drops"][members[0]].as_py() else "report",
        )
        for number, members in groups_of(benchmark)
    }
