"""The sinks of a job that has a tokenizer.

Tokens are stored as packed arrays, in format version 1. Preference pairs are stored end to end, in
format version 2.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, column, rows_of, table_of
from tokenloom.config.sections import PackConfig, TokenizerConfig
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.catalog import StoredChunk, StoredPart
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.tables import CONTENT
from tokenloom.dataset.manifest import (
    FINAL_TEXT,
    JOINED,
    LENGTH_OF,
    PAIRS_VERSION,
    TOKENS_VERSION,
    ArrayEntry,
    ShardEntry,
    array_entries,
    array_file,
    documents_file,
    kept_column,
)
from tokenloom.dataset.tokens import without_ends
from tokenloom.document import LOSS_MASK, PAIR_PART
from tokenloom.errors import JobError, TokenloomError
from tokenloom.exchange.repartition import Repartitioner
from tokenloom.hashing import as_binary
from tokenloom.sinks.base import ShardWriter, Sink, WrittenShard, table_file
from tokenloom.sinks.layout import ArrayLayout, with_widths
from tokenloom.sinks.members import as_written
from tokenloom.sinks.pack import (
    Ordered,
    Overflow,
    Packed,
    Shard,
    cut_at_shards,
    pack_end_to_end,
    pack_rows,
    shard_size,
)
from tokenloom.sinks.shards import array_of, checking_on_error
from tokenloom.steps.documents import LONGEST_SAMPLE
from tokenloom.steps.kinds import RecordKind, RenderSettings
from tokenloom.steps.step import Step
from tokenloom.steps.tokenize import Tokenize, tokenizer_fingerprint
from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment
from tokenloom.store.kept import from_text
from tokenloom.store.part import KEPT
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import Tokenizer


@dataclass(frozen=True)
class TokenSink(Sink):
    config: TokenizerConfig
    spec: TokenizerSpec
    packing: PackConfig
    limit: PackConfig
    """The job's `pack`, which for pairs only limits their length."""

    def __post_init__(self) -> None:
        if self.packing.seq_len and self.spec.pad is None:
            raise JobError(
                "tokenizer.pad: rows need padding, and there is no EOS to use. Name a token."
            )

    def steps(self, source: SourceConfig, kind: RecordKind) -> list[Step]:
        # Without its steps, since it may be sent to the workers and they are sent by other means.
        keys = source.model_copy(update={"steps": [], "use": None, "parameters": {}})
        rendering = kind.rendering(RenderSettings(keys, self.config, self.spec, self.limit))
        tokenizer = tokenizer_fingerprint(self.spec, self.config.backend)
        return [*rendering, Tokenize(tokenizer, source.reference)]

    @property
    def operators(self) -> list[CorpusOperator]:
        return [] if self.packing.end_to_end else [Overflow(self.packing)]

    def writer(
        self, output: Location, parts: list[StoredPart], kept: dict[str, str], files: Segment
    ) -> ShardWriter:
        layout = ArrayLayout(self._arrays(parts), self.packing, self.spec.pad, self.spec.closing)
        return _Writer(output, layout, kept, files)

    def describe(self, writer: ShardWriter) -> dict[str, Any]:
        return {
            "format_version": TOKENS_VERSION,
            "tokenizer": self.spec.describe(),
            "seq_len": self.packing.seq_len,
            "arrays": writer.layout.arrays,
            "columns": [name for name in writer.kept if name != FINAL_TEXT],
        }

    def texts_of(self, rows: list[tuple[StoredChunk, int]], writer: ShardWriter) -> Iterator[str]:
        """Parts hold no text, so it is decoded from the tokens."""
        tokenizer = Tokenizer(self.spec)
        name, entry = next(iter(writer.layout.arrays.items()))
        for chunk, row in rows:
            with checking_on_error([chunk]):
                tokens = array_of(chunk, row, name, entry["dtype"]).tolist()
                ids = without_ends(tokens, tokenizer.bos, tokenizer.eos)
                yield tokenizer.decode(ids[:LONGEST_SAMPLE])

    def pack(self, ordered: Ordered, repartition: Repartitioner) -> Packed:
        size = shard_size(self.shard_size, self.packing.seq_len)
        if self.packing.end_to_end:
            return pack_end_to_end(ordered, size, self.packing.seq_len, cut_at_shards)
        return pack_rows(ordered, size, self.packing, self.shuffle_seed, repartition)

    def _arrays(self, parts: list[StoredPart]) -> dict[str, ArrayEntry]:
        """The arrays that every document has. One without a loss mask is trained on throughout."""
        kinds: dict[tuple[tuple[str, str], ...], str] = {}
        masked = False
        may_be_ragged = self.packing.widths.keys() - {LOSS_MASK}
        for part in parts:
            if ragged := part.summary.ragged.keys() - may_be_ragged:
                name = min(ragged)
                raise TokenloomError(
                    f"{part.summary.ragged[name]}: the document's arrays differ in length, and the "
                    f"packer {self.packing.kind} cuts them together. Have the step make them equally "
                    f"long, or use the packer pad and give pack.arrays.{name}.length."
                )
            for chunk in filter(lambda chunk: chunk.arrays, part.summary.chunks):
                masked |= any(name == LOSS_MASK for name, _ in chunk.arrays)
                unmasked = tuple(array for array in chunk.arrays if array[0] != LOSS_MASK)
                kinds.setdefault(unmasked, str(part.unit))
        if len(kinds) > 1:
            seen = [
                f"{', '.join(f'{name} ({dtype})' for name, dtype in kind)} in {unit}"
                for kind, unit in kinds.items()
            ]
            raise TokenloomError(
                f"The documents have different arrays: {seen[0]}, but {seen[1]}. "
                "Have the steps set the same names and types on all."
            )
        first, *others = next(iter(kinds), [("input_ids", self.spec.dtype.name)])
        if masked:
            others.append((LOSS_MASK, "uint8"))
        arrays = array_entries([first, *sorted(others)])
        return with_widths(arrays, self.packing) if kinds else arrays


@dataclass(frozen=True)
class _Writer(ShardWriter):
    """Writes a shard's arrays, and the table of the documents that start in it."""

    def write(
        self, shard: Shard, arrays: Mapping[str, Array], row_groups: Iterable[pa.Table]
    ) -> WrittenShard:
        files = self.files.read()
        counts = Counter[str]()
        entries = 0
        hashes = {"position": hashlib.sha256(), "length": hashlib.sha256()}
        folder = SummedFolder(self.output)
        with table_file(folder, documents_file(shard.name)) as write:
            for pieces in row_groups:
                documents = self._documents(pieces, files)
                write(documents)
                counts.update(self._counts(pieces))
                entries += len(documents)
                for name, total in hashes.items():
                    total.update(column(documents, name).astype("<i8").data)

        seq_len = self.layout.pack.seq_len
        for array, values in arrays.items():
            with folder.create(array_file(shard.name, self.layout.arrays[array])) as file:
                shaped = values.reshape(shard.size // seq_len, -1) if seq_len else values
                header = np.lib.format.header_data_from_array_1_0(shaped)
                np.lib.format.write_array_header_1_0(file, header)
                file.write_bulk(values.view(np.uint8).data)

        entry = ShardEntry(
            name=shard.name,
            position=shard.position,
            size=shard.size,
            documents=entries,
            starts=hashes["position"].hexdigest(),
            lengths=hashes["length"].hexdigest(),
        )
        return WrittenShard(entry, folder.sums, counts)

    def _counts(self, pieces: pa.Table) -> Counter[str]:
        firsts = column(pieces, "skip") == 0
        position = column(pieces, "position")[firsts]
        length = column(pieces, "length")[firsts]
        has_lost = "lost" in pieces.column_names
        lost = column(pieces, "lost")[firsts] if has_lost else np.zeros_like(length)
        row = self.layout.pack.seq_len or 2**62
        return Counter(
            tokens=int(column(pieces, "count").sum()),
            documents=len(length),
            cut=int(((position % row + length > row) | (lost > 0)).sum()),
            truncated=int((lost > 0).sum()),
            truncated_tokens=int(lost.sum()),
        )

    def _documents(self, pieces: pa.Table, files: pa.Table) -> pa.Table:
        """Each piece is an entry, unless a document's pieces lie end to end."""
        whole = self.layout.pack.end_to_end
        pieces = rows_of(pieces, (column(pieces, "skip") == 0) | (not whole))
        joined = {JOINED: as_written(pieces[JOINED], files, self)} if self.is_joined else {}
        files = files.take(pieces["file"])
        columns = {
            "position": pieces["position"],
            "length": pieces["length" if whole else "count"],
            "content_hash": as_binary(*(column(pieces, name) for name in CONTENT)),
            "source": files["source"],
            "file": files["file"],
            "record": pieces["record"],
        }
        if not whole:
            columns["offset"] = pieces["skip"]
        columns |= {n: pieces[n] for n in pieces.column_names if n.startswith(("epoch", LENGTH_OF))}
        for name, kind in self.kept.items():
            columns[kept_column(name)] = from_text(pieces[KEPT + name], kind)
        return table_of(columns | joined)


def check_pairs(sources: list[SourceConfig], pack: PackConfig) -> None:
    """Refuse a job of preference pairs that has other sources, or that would cut or pad them."""
    if not any(source.chosen for source in sources):
        return
    if others := [source.name for source in sources if not source.chosen]:
        raise JobError(
            f"sources.{others[0]}: a job of preference pairs has no other kind of source. "
            'Give this one "chosen" and "rejected" too, or move it to a job of its own.'
        )
    # With custom sources, a bare `seq_len` has become `concat`, as stored jobs have it.
    has_files = any(source.use is None for source in sources)
    cuts = (pack.kind == "concat" and has_files) or pack.overflow == "split" or pack.min_tail
    if cuts or pack.arrays or pack.side != "right":
        raise JobError(
            "pack: preference pairs are never split or padded. Leave this out, or give only "
            "seq_len, the most tokens of a prompt with either side, and overflow: drop or truncate."
        )


class PairSink(TokenSink):
    """Its `packing` is always a stream."""

    def describe(self, writer: ShardWriter) -> dict[str, Any]:
        return super().describe(writer) | {"format_version": PAIRS_VERSION, "pairs": True}

    def _arrays(self, parts: list[StoredPart]) -> dict[str, ArrayEntry]:
        return array_entries([("input_ids", self.spec.dtype.name), (PAIR_PART, "uint8")])
