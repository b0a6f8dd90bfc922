"""Real text to plant copies in: documents and passages from all over a corpus, and edits to them."""

import itertools
import json
import random
import re
from collections.abc import Iterable, Iterator
from pathlib import Path


def documents(corpus: Path, size: float) -> Iterator[str]:
    """About `size` bytes, spread evenly over the corpus."""
    files = sorted(corpus.glob("*.jsonl"))
    step = max(round(sum(file.stat().st_size for file in files) / size), 1)
    for file in files:
        with file.open("rb") as lines:
            yield from (json.loads(line)["text"] for line in itertools.islice(lines, 0, None, step))


def passages(corpus: Path, size: float, length: int) -> list[list[str]]:
    """Runs of `length` words of those documents, in a random order."""
    every = (re.findall(r"[^\W_]+", text) for text in documents(corpus, size) if text.isascii())
    cut = [own[n - length : n] for own in every for n in range(length, len(own) + 1, length)]
    random.Random(0).shuffle(cut)
    return cut


def edited(words: list[str], edits: int, draw: random.Random) -> list[str]:
    """Each edit replaces, deletes or inserts a word."""
    words = list(words)
    for _ in range(edits):
        at, new = draw.randrange(len(words)), f"e{draw.randrange(10**9)}"
        words[at : at + 1] = draw.choice([[new], [], [new, words[at]]])
    return words


def write(path: Path, texts: Iterable[str]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as out:
        out.writelines(f'{{"id": "{n}", "text": {json.dumps(t)}}}\n' for n, t in enumerate(texts))
    return path
