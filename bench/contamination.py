"""The main job, and the same with 100,000 benchmark items to look for."""

import json
import random
import sys
from pathlib import Path

from measure import TOKENLOOM, command_line, launch, machine, measure, print_table
from passages import passages, write

import tokenloom

ITEMS, WORDS, LEAKED = 100_000, 60, 1000
ENGINES = ["ray", "inline"]
MAIN = ["--tokenizer", "gpt2", "--valid", "0.0005", "--seq-len", "2048"]


def items(corpus: Path) -> list[str]:
    """Passages of the corpus. All but the first have every tenth word changed, and nearly match."""
    draw, made = random.Random(0), passages(corpus, 100e6, WORDS)[:ITEMS]
    for words in made[LEAKED:]:
        words[9::10] = [f"e{draw.randrange(10**6)}" for _ in words[9::10]]
    return [" ".join(words) for words in made]


def main(corpus: Path, only: list[str] | None, scratch: Path) -> None:
    path, out, rows = write(scratch / "items.jsonl", items(corpus)), scratch / "out", []
    # Nothing is dropped, so both jobs tokenize and write as much.
    searching = ["--set", f"decontaminate={json.dumps({'path': str(path), 'mode': 'report'})}"]
    warm = write(scratch / "warm.jsonl", ["Compiles the kernels."])
    measure([*TOKENLOOM, "build", warm, "-o", out, *MAIN, "--set", f"decontaminate={warm}"], out)
    for engine in only or ENGINES:
        command = [*TOKENLOOM, "build", corpus, "-o", out, *MAIN, "--engine", engine]
        plain, digest = measure(command, out), tokenloom.open(out).digest
        result = measure([*command, *searching], out)
        if tokenloom.open(out).digest != digest:
            sys.exit("The digests differ.")
        times = [f"{own.seconds:.1f}" for own in (plain, result)]
        memory = [f"{own.memory / 1e9:.2f} GB" for own in (plain, result)]
        rows.append([engine, *times, f"{result.seconds / plain.seconds:.2f}×", *memory])
    [counts] = tokenloom.open(out).info()["benchmarks"].values()
    with (out / "contamination.jsonl").open() as lines:
        found = [json.loads(line)["item"] for line in lines]
    print(f"{machine()}; {counts['items']:,} items of {WORDS} words")
    print_table(["engine", "seconds", "with items", "ratio", "peak memory", "with items"], rows)
    print(
        f"\nFound {len({n for n in found if n < LEAKED}):,} of the {LEAKED:,} unchanged items and "
        f"{len({n for n in found if n >= LEAKED}):,} others: {len(found):,} matches in "
        f"{counts['records']:,} records."
    )


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--only", choices=ENGINES, action="append")
    launch(main, parser)
