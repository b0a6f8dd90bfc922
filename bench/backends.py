"""Each tokenizer's speed on its back end, and the reference back end against its library called directly.

The fast path caches words, so it is timed on the text twice. A long job lies between the two.
"""

import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import tiktoken
import tokenizers
from measure import command_line, machine, print_table

from tokenloom.config.sections import TokenizerConfig
from tokenloom.tokenizers.base import UnsupportedError
from tokenloom.tokenizers.find import resolve
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.download import TOKENIZERS
from support.gpt2_encoding import gpt2_encoding

BLOCK = 200
"""Documents, which is about a block of the corpus."""


def rate(encode: Callable[[Any], object], blocks: list[Any], size: int) -> float:
    started = time.monotonic()
    for block in blocks:
        encode(block)
    return size / 1e6 / (time.monotonic() - started)


def row(name: str, texts: list[str], few: list[str], repeats: int) -> list[str]:
    spec = resolve(TokenizerConfig(name=name, eos=False))
    if spec.kind == "tiktoken":
        library = tiktoken.Encoding(**gpt2_encoding())

        def direct(strings: list[str]) -> Any:
            return library.encode_ordinary_batch(strings, num_threads=len(os.sched_getaffinity(0)))
    else:
        tokenizer = tokenizers.Tokenizer.from_buffer(spec.files["tokenizer.json"])
        tokenizer.no_truncation()

        def direct(strings: list[str]) -> Any:
            return [each.ids for each in tokenizer.encode_batch(strings, add_special_tokens=False)]

    def ours(tokenizer: DocumentTokenizer, strings: list[str]) -> float:
        column = pa.array(strings, pa.large_string())
        blocks = [column[start : start + BLOCK] for start in range(0, len(column), BLOCK)]
        return rate(tokenizer.encode_documents, blocks, column.nbytes)

    try:
        (fast := DocumentTokenizer(spec, fast=True)).probe()
        fast_rates = [f"{ours(fast, texts):.0f}" for _ in range(2)]
    except UnsupportedError:
        fast_rates = ["cannot"] * 2
    (reference := DocumentTokenizer(spec)).encode("loaded")
    size = sum(len(text.encode()) for text in few)
    pairs = [(ours(reference, few), rate(direct, [few], size)) for _ in range(repeats)]
    own, theirs = map(statistics.median, zip(*pairs, strict=True))
    return [name, *fast_rates, f"{own:.1f}", f"{theirs:.1f}", f"{own / theirs:.2f}×"]


if __name__ == "__main__":
    parser = command_line(__doc__, "pages", repeats=3)
    parser.add_argument("names", nargs="*", help="more tokenizers")
    parser.add_argument("--documents", type=int, default=5000)
    arguments = parser.parse_args()
    with arguments.pages.open("rb") as lines:
        texts = [json.loads(line)["text"] for line in itertools.islice(lines, arguments.documents)]
    few = texts[:: max(len(texts) // 400, 1)]
    gpt2_encoding()
    sizes = [f"{sum(len(text.encode()) for text in each) / 1e6:.0f} MB" for each in (texts, few)]
    print(f"{machine()}; the fast path on {sizes[0]}, the others on {sizes[1]}")
    print_table(
        [
            "MB/s",
            "fast path, new text",
            "the same text again",
            "reference, all cores",
            "its library directly",
            "ratio",
        ],
        [
            row(n, texts, few, arguments.repeats)
            for n in (*TOKENIZERS, "tiktoken:made", *arguments.names)
        ],
    )
