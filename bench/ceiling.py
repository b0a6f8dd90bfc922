"""Bare gigatoken on all cores, on text that is already in memory. Prints its seconds and tokens.

Usage: ceiling.py CORPUS TOKENIZER_JSON
"""

import json
import sys
import time
from pathlib import Path

import gigatoken

_BATCH = 4096


def main(corpus: Path, tokenizer_json: Path) -> None:
    model = json.loads(tokenizer_json.read_bytes()) | {"added_tokens": []}
    tokenizer = gigatoken.Tokenizer.from_json(json.dumps(model))
    texts = []
    for file in sorted(corpus.glob("*.jsonl")):
        with file.open("rb") as lines:
            texts += [json.loads(line)["text"].encode() for line in lines]
    started, tokens = time.monotonic(), len(texts)
    for start in range(0, len(texts), _BATCH):
        tokens += len(tokenizer.encode_batch(texts[start : start + _BATCH]).layout.content)
    print(time.monotonic() - started, tokens)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
