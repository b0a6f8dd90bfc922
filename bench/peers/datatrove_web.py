"""datatrove's four web filters, exact deduplication, tokenizer and merger, on all cores.

Usage: datatrove_web.py CORPUS OUT TOKENIZER_JSON. Prints the number of tokens written.
"""

import os
import sys
from pathlib import Path

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters
from datatrove.pipeline.dedup import exact_dedup
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger
from datatrove.pipeline.writers import JsonlWriter


def text_of(document: Document) -> bytes:
    return document.text.encode()


def main(corpus: Path, out: Path, tokenizer_json: str) -> None:
    cores, config = len(os.sched_getaffinity(0)), exact_dedup.ExactDedupConfig(text_of)
    kept, hashes, copies, parts = (str(out / n) for n in ("kept", "hashes", "copies", "parts"))
    filtering = [
        JsonlReader(str(corpus)),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(),
        filters.FineWebQualityFilter(),
        JsonlWriter(kept, compression=None),
        exact_dedup.ExactDedupSignature(hashes, config),
    ]
    tokenizing = [
        JsonlReader(kept),
        exact_dedup.ExactDedupFilter(copies, config),
        DocumentTokenizer(parts, tokenizer_json, eos_token="<|endoftext|>"),
    ]
    stages = [
        (filtering, cores),
        ([exact_dedup.ExactFindDedups(hashes, copies, config)], 1),
        (tokenizing, cores),
        ([DocumentTokenizerMerger(parts, str(out / "merged"), "train", seed=0)], 1),
    ]
    for number, (steps, tasks) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks=tasks, logging_dir=str(out / f"log{number}")).run()
    print(sum(file.stat().st_size for file in (out / "merged").glob("*.ds")) // 2)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
