"""datatrove's tokenizer on all cores, then its merger, which shuffles across files.

Usage: datatrove_tokenize.py CORPUS OUT TOKENIZER_JSON. Prints the number of tokens written.
"""

import os
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger


def main(corpus: Path, out: Path, tokenizer_json: str) -> None:
    cores = len(os.sched_getaffinity(0))
    tokenize = DocumentTokenizer(str(out / "parts"), tokenizer_json, eos_token="<|endoftext|>")
    LocalPipelineExecutor(
        [JsonlReader(str(corpus)), tokenize], tasks=cores, logging_dir=str(out / "tokenize-log")
    ).run()
    merge = DocumentTokenizerMerger(str(out / "parts"), str(out / "merged"), "train", seed=2357)
    LocalPipelineExecutor([merge], logging_dir=str(out / "merge-log")).run()
    print(sum(file.stat().st_size for file in (out / "merged").glob("*.ds")) // 2)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
