"""The peak memory of one worker whose map cuts a book into its paragraphs, for books of three sizes."""

import argparse
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from measure import launch, machine, one_worker, print_table

WORDS = ["the", "of", "and", "which", "people,", "water", "1984", "it's", "said."]
STEPS = """
import tokenloom

def paragraphs(text):
    return text.split("\\n\\n")

def beside_a_column(text, original):
    return paragraphs(text)

def all_but_one_dropped(text):
    return [text[:100], *(tokenloom.Document(drop="unwanted") for _ in paragraphs(text))]
"""
CASES = {
    "plain": ("paragraphs", False),
    "cached": ("paragraphs", True),
    "a column as large as the text": ("beside_a_column", False),
    "all but one dropped": ("all_but_one_dropped", False),
}
PARAGRAPHS = (4_000, 40_000, 400_000)


def write_book(paragraphs: int, file: Path) -> int:
    draw = random.Random(0)
    book = "\n\n".join(f"{n} " + " ".join(draw.choices(WORDS, k=28)) for n in range(paragraphs))
    pq.write_table(pa.table({"text": [book], "original": [book]}), file, compression="none")
    return len(book)


def main(sizes: list[int], scratch: Path) -> None:
    (scratch / "steps.py").write_text(STEPS)
    print(machine())
    print_table(["paragraphs", "MB", *(f"{name}, GB" for name in CASES)], [])
    for paragraphs in sizes:
        book = scratch / "book.parquet"
        row = [f"{paragraphs:,}", f"{write_book(paragraphs, book) / 1e6:.1f}"]
        for function, cache in CASES.values():
            step = {"map": f"{scratch}/steps.py:{function}", "cache": cache}
            source = {"name": "book", "path": str(book), "steps": [step]}
            _, peak = one_worker({"tokenizer": "bytes", "sources": [source]}, scratch / "out")
            row.append(f"{peak / 1e9:.2f}")
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=PARAGRAPHS, help="in paragraphs")
    launch(main, parser)
