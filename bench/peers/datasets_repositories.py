"""Joins and rearranges a tree of source files with `datasets` and tiktoken, on all cores.

Usage: datasets_repositories.py TREE OUT TOKENIZER_JSON. Prints the number of tokens written.
"""

import itertools
import os
import random
import sys
from pathlib import Path

import datasets
import numpy as np
from usual_script import END_OF_TEXT, gpt2

PREFIX, MIDDLE, SUFFIX, SEPARATOR = range(END_OF_TEXT + 1, END_OF_TEXT + 5)
WRITE_BATCHES = 256


def rearranged(text: str, tokenizer_json: str) -> list[int]:
    encode = gpt2(tokenizer_json).encode_ordinary
    draw = random.Random(text[:200])
    if draw.random() < 0.5:
        return encode(text)
    start, end = sorted(draw.randrange(len(text) + 1) for _ in range(2))
    prefix, middle, suffix = text[:start], text[start:end], text[end:]
    if draw.random() < 0.5:
        return [PREFIX, SUFFIX, *encode(suffix), MIDDLE, *encode(prefix + middle)]
    return [PREFIX, *encode(prefix), SUFFIX, *encode(suffix), MIDDLE, *encode(middle)]


def joined(repository: dict, tokenizer_json: str) -> dict:
    ids = []
    for file in repository["files"]:
        ids += [SEPARATOR, *gpt2(tokenizer_json).encode_ordinary(f"{file}\n")]
        ids += rearranged(Path(file).read_bytes().decode(), tokenizer_json)
    return {"ids": [*ids, END_OF_TEXT], "length": len(ids) + 1}


def main(tree: Path, out: Path, tokenizer_json: str) -> None:
    out.mkdir()
    files = sorted(file for file in tree.rglob("*") if file.is_file())
    groups = itertools.groupby(files, lambda file: file.relative_to(tree).parts[0])
    data = datasets.Dataset.from_list([{"files": list(map(str, group))} for _, group in groups])
    data = data.shuffle(seed=0).map(
        joined,
        fn_kwargs={"tokenizer_json": tokenizer_json},
        remove_columns=["files"],
        num_proc=len(os.sched_getaffinity(0)),
        cache_file_name=str(out / "cache.arrow"),
        writer_batch_size=50,
    )
    tokens = int(np.sum(data["length"], dtype=np.int64))
    array = np.memmap(out / "train.bin", dtype=np.uint16, mode="w+", shape=(tokens,))
    batches = min(WRITE_BATCHES, len(data))
    position = 0
    for number in range(batches):
        ids = np.concatenate(data.shard(batches, number).with_format("numpy")["ids"])
        array[position : position + len(ids)] = ids
        position += len(ids)
    array.flush()
    print(tokens)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
