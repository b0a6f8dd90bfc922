"""Bare gigatoken: its `encode_files` on all cores, which reads and tokenizes, and writes nothing.

Usage: ceiling.py CORPUS TOKENIZER_JSON. Prints the number of tokens, with one for each document's end.
"""

import json
import sys
from pathlib import Path

import gigatoken

if __name__ == "__main__":
    # Without its added tokens, `<|endoftext|>` in a document is text, as it is to tokenloom.
    model = json.loads(Path(sys.argv[2]).read_bytes()) | {"added_tokens": []}
    tokenizer = gigatoken.Tokenizer.from_json(json.dumps(model))
    files = sorted(Path(sys.argv[1]).glob("*.jsonl"))
    ids = tokenizer.encode_files(gigatoken.JsonlFileSource(files), parallel=True)
    print(len(ids.layout.content) + len(ids))
