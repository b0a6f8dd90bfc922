"""The `litgpt` export, with each group's metadata and the model's configuration beside it.

| Key of the metadata | Means |
|---|---|
| `dataset`, `members`, `language`, `spontaneous` | The group, its datasets, and what they share |
| `conversations`, `turns`, `words` | The members' counts before normalising |
| `conversations_before_augmentation`, `rows_before_augmentation` | Variant 0; `after` counts all |
| `num_samples`, `num_padded`, `num_samples_rounded` | Rows of text, rows of padding, and both |
| `num_files`, `num_samples_per_file` | How the rows are divided |
| `block_size` | The model's, which is one less than a row |
| `sampling_rate` | See `weights.py`. It is 0 for a test group. |
"""

import csv
import io
import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from tokenloom import Dataset, Litgpt

from . import weights
from .corpus import COUNTS, Corpus, Member

_CONFIGURATION = (
    *("lit_config.json", "config.json", "generation_config.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "tokenizer.model"),
)


@dataclass
class Groups(Litgpt):
    folder_name = "litgpt"

    corpus: dict[str, Any] = field(default_factory=dict)
    """The source's parameters."""
    checkpoint: str | None = None
    shares: dict[str, Annotated[float, Meta(ge=0)]] = field(default_factory=dict)
    penalties: dict[str, Annotated[float, Meta(gt=0)]] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:  # type: ignore[override]
        """The ones that are copied."""
        files = [Path(self.checkpoint, name) for name in _CONFIGURATION if self.checkpoint]
        return [file for file in (*files, self._corpus.root / "metadata.csv") if file.is_file()]

    def group(self, stream: str) -> str:
        members = self._corpus.groups.get(stream)
        return self.names.get(stream, members[0].group if members else stream)

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        super().check(arrays, streams)
        weights.check(self._members, self.shares, self.penalties)

    def write(self, data: Dataset, folder: Any) -> None:
        counts = {m.file: weights.counts_of(m, self._corpus.root) for m in self._members}
        counted = [(member, counts[member.file]) for member in self._members]
        rates = weights.sampling_rates(counted, self.shares, self.penalties)
        table = []
        for stream in filter(self._corpus.groups.__contains__, data):
            members = self._corpus.groups[stream]
            metadata = {
                "dataset": self.group(stream),
                "language": members[0].language,
                "spontaneous": members[0].spontaneous,
                **{count: sum(counts[m.file][count] for m in members) for count in COUNTS},
                **self._written(data, stream),
                "sampling_rate": rates[members[0].group],
            }
            table.append(metadata)
            text = json.dumps(metadata | {"members": [m.dataset for m in members]}, indent=1)
            folder.write(f"{self.prefix(stream)}_metadata.json", f"{text}\n".encode())
        copies = {file.name: file.read_bytes() for file in self.files}
        for name, content in (copies | self.tokenizer_files(data)).items():
            folder.write(name, content)
        folder.write("groups.csv", _csv(table))

    def _written(self, data: Dataset, stream: str) -> dict[str, int]:
        rows, conversations = Counter[bool](), Counter[bool]()
        for row in data[stream].documents:
            is_original = row.columns["variant"] == 0
            rows[is_original] += 1
            conversations[is_original] += row.columns["piece"] == row.offset == 0
        layout = self.layout(data, stream)
        return {
            "conversations_before_augmentation": conversations[True],
            "conversations_after_augmentation": conversations.total(),
            "rows_before_augmentation": rows[True],
            "rows_after_augmentation": rows.total(),
            "num_samples": layout.rows,
            "num_samples_rounded": layout.rows + layout.padding_rows,
            "num_samples_per_file": layout.rows_per_file,
            "num_files": layout.files,
            "num_padded": layout.padding_rows,
            "block_size": (data.manifest["seq_len"] or 1) - 1,
        }

    @cached_property
    def _corpus(self) -> Corpus:
        return Corpus(**self.corpus)

    @property
    def _members(self) -> list[Member]:
        return list(itertools.chain(*self._corpus.groups.values()))


def _csv(rows: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]) if rows else [], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
