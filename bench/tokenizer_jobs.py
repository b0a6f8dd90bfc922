"""Whole jobs with Unigram and WordPiece, against the same job with GPT-2's tokenizer.

The pages are copied to the size wanted. Plain copies would flatter a cache of words, so a second
input has new words in each copy, as many as Heaps' law predicts from the pages' own vocabulary.
"""

import json
import math
import random
import string
from collections.abc import Iterator
from pathlib import Path

from measure import (
    TOKENLOOM,
    against_first,
    command_line,
    launch,
    machine,
    measure,
    write_jsonl,
)

NAMES = {
    "GPT-2": "gpt2",
    "BERT (WordPiece)": "google-bert/bert-base-uncased",
    "T5 (Unigram)": "google-t5/t5-small",
    "XLM-R (Unigram)": "FacebookAI/xlm-roberta-base",
}


def distinct_words(texts: list[str]) -> int:
    return len({word for text in texts for word in text.split()})


def with_new_words(texts: list[str], copies: int) -> Iterator[str]:
    """Copies of the texts, in which some words have three random letters more."""
    draw = random.Random(0)
    distinct = distinct_words(texts)
    exponent = math.log2(distinct / distinct_words(texts[::2]))
    spaces = sum(text.count(" ") for text in texts)
    yield from texts
    for copy in range(1, copies):
        share = distinct * ((copy + 1) ** exponent - copy**exponent) / spaces
        for text in texts:
            words = text.split(" ")
            for at in draw.sample(range(len(words)), round(share * len(words))):
                words[at] += "".join(draw.choices(string.ascii_lowercase, k=3))
            yield " ".join(words)


def main(pages: Path, megabytes: float, repeats: int, scratch: Path) -> None:
    with pages.open() as lines:
        texts = [json.loads(line)["text"] for line in lines]
    copies = max(round(megabytes * 1e6 / sum(len(text.encode()) for text in texts)), 1)
    file, out = scratch / "in.jsonl", scratch / "out"
    build = [*TOKENLOOM, "build", file, "-o", out, "--tokenizer"]
    commands = {title: ([*build, name], out) for title, name in NAMES.items()}
    write_jsonl(file, ({"text": text} for text in texts[:100]))
    for command in commands.values():
        measure(*command)  # Compiles whatever has not been.
    print(machine())
    inputs = {"New words": list(with_new_words(texts, copies)), "Plain copies": texts * copies}
    for title, copied in inputs.items():
        write_jsonl(file, ({"text": text} for text in copied))
        size = f"{file.stat().st_size / 1e6:.0f} MB, {distinct_words(copied):,} distinct words"
        against_first(commands, repeats, f"{title}: {size}")


if __name__ == "__main__":
    parser = command_line(__doc__, "pages", repeats=2)
    parser.add_argument("--megabytes", type=float, default=190)
    launch(main, parser)
