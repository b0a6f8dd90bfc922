"""The script that people run today: `datasets.map` with tiktoken on all cores, then a memory map.

Usage: usual_script.py CORPUS OUT TOKENIZER_JSON. Prints the number of tokens written.
"""

import functools
import json
import os
import sys
from pathlib import Path

import datasets
import numpy as np
import tiktoken
from tiktoken_ext.openai_public import r50k_pat_str

END_OF_TEXT = 50256
WRITE_BATCHES = 1024


@functools.cache
def gpt2(tokenizer_json: str) -> tiktoken.Encoding:
    """GPT-2's encoding, made from its vocabulary so that nothing is downloaded."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(256 + n): byte for n, byte in enumerate(others)}
    vocab = json.loads(Path(tokenizer_json).read_bytes())["model"]["vocab"]
    ranks = {bytes(map(byte_of.get, t)): n for t, n in vocab.items() if n != END_OF_TEXT}
    return tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={})


def tokenize(record: dict, tokenizer_json: str) -> dict:
    ids = [*gpt2(tokenizer_json).encode_ordinary(record["text"]), END_OF_TEXT]
    return {"ids": ids, "length": len(ids)}


def main(corpus: Path, out: Path, tokenizer_json: str) -> None:
    cores = len(os.sched_getaffinity(0))
    files = sorted(map(str, corpus.glob("*.jsonl")))
    data = datasets.Dataset.from_json(files, cache_dir=str(out / "cache"), num_proc=cores)
    splits = data.train_test_split(test_size=0.0005, seed=2357).map(
        tokenize,
        fn_kwargs={"tokenizer_json": tokenizer_json},
        remove_columns=data.column_names,
        num_proc=cores,
    )
    total = 0
    for name, split in splits.items():
        tokens = int(np.sum(split["length"], dtype=np.int64))
        array = np.memmap(out / f"{name}.bin", dtype=np.uint16, mode="w+", shape=(tokens,))
        batches, position = min(WRITE_BATCHES, len(split)), 0
        for number in range(batches):
            ids = np.concatenate(split.shard(batches, number).with_format("numpy")["ids"])
            array[position : position + len(ids)] = ids
            position += len(ids)
        array.flush()
        total += tokens
    print(total)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
