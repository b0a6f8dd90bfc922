"""Files an encoded block in its part: its counts, its bad records, and its documents' columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, groups_of, table_of
from tokenloom.dataset.manifest import FINAL_TEXT, LOSS_MASK
from tokenloom.readers.units import Block
from tokenloom.stages.encode import kept
from tokenloom.stages.encode.blocks import Encoded
from tokenloom.stages.encode.named_arrays import lengths_of, untrained_heads
from tokenloom.stages.encode.part import BAND, KEPT, LENGTH, PartWriter, Summary, Tally
from tokenloom.stages.plan import Treatment
from tokenloom.steps.documents import Documents
from tokenloom.terminal import inert


def file_block(encoded: Encoded, treatment: Treatment, part: PartWriter) -> None:
    block, documents, summary = encoded.block, encoded.documents, part.summary
    _tally(block, part)
    summary.kept += len(np.unique(documents.records))
    summary.count_drops(list(encoded.drops.values()))
    summary.filled |= encoded.filled
    for note, have in documents.notes.items():
        if count := int(have.sum()):
            summary.notes[note] = summary.notes.get(note, 0) + count
    records, items = encoded.leaks
    if len(records):
        place = {"file": block.spans[records], "record": block.numbers[records]}
        part.add_leaks(table_of(place | {"item": items}))
    if not len(documents):
        return
    origins = encoded.origins[documents.records]
    identity = {
        "content_high": encoded.content[:, 0],
        "content_low": encoded.content[:, 1],
        "file": block.spans[documents.records].astype(np.int32),
        "record": block.numbers[documents.records],
    }
    table = identity | {
        "origin_high": origins[:, 0],
        "origin_low": origins[:, 1],
        "arrays_hash": encoded.arrays_hash,
        "length": encoded.sizes("tokens"),
        "bytes": encoded.sizes("bytes"),
        "label": _labels(documents, summary),
    }
    for name, lists in list(documents.arrays.items())[1:]:
        table[LENGTH + name] = lengths = lengths_of(lists)
        if name not in summary.ragged and len(rows := np.flatnonzero(lengths != table["length"])):
            summary.ragged[name] = block.place(documents.records[rows[0]])
    if treatment.minhash:
        from tokenloom.kernels.minhash import band_hashes

        bands = band_hashes(documents.text, encoded.content, *treatment.minhash)
        table |= {f"{BAND}{number}": hashes for number, hashes in enumerate(bands)}
    if LOSS_MASK in documents.arrays:
        table["untrained_head"] = untrained_heads(documents.arrays[LOSS_MASK])
    payload = identity | _kept(documents, treatment, summary)
    part.add(table_of(table), table_of(payload), documents.arrays)


def _tally(block: Block, part: PartWriter) -> None:
    """Count the block's records by their span, and save the bad ones."""
    records, summary = block.records, part.summary
    summary.read += len(records.text)
    summary.lines += records.lines
    summary.repaired += len(records.repaired)
    for span, rows in groups_of(block.spans):
        summary.spans.setdefault(span, Tally(block.nouns[span] == "file")).read += len(rows)
    skipped = []
    for row, bad in sorted(records.bad.items()):
        tally = summary.spans[span := int(block.spans[row])]
        tally.bad, tally.cause = tally.bad + 1, tally.cause or inert(bad.cause)
        place = {"span": span, "mark": records.positions[row], "record": block.numbers[row]}
        skipped.append(place | {"cause": inert(bad.cause), "excerpt": bad.excerpt})
    if skipped:
        part.add_skipped(pa.Table.from_pylist(skipped))


def _labels(documents: Documents, summary: Summary) -> Array:
    unset = [None] * (len(documents) if documents.labels else 1)
    columns = (documents.labels.get(key, unset) for key in ("split", "stream"))
    each = list(zip(*columns, strict=True))
    summary.labels += [label for label in dict.fromkeys(each) if label not in summary.labels]
    numbers = {label: number for number, label in enumerate(summary.labels)}
    return np.broadcast_to(np.array([numbers[label] for label in each], np.int32), len(documents))


def _kept(documents: Documents, treatment: Treatment, summary: Summary) -> dict[str, Any]:
    if treatment.is_reference:
        return {}
    wanted = {name: documents.columns[name] for name in treatment.keep}
    if treatment.keep_text:
        wanted |= {name: documents.columns[name] for name in sorted(documents.scores)}
        wanted[FINAL_TEXT] = documents.text
    columns = {}
    for name, column in wanted.items():
        columns[KEPT + name], kinds = kept.to_text(column)
        summary.kinds.setdefault(name, set()).update(kinds)
    return columns
