"""Measures what `exclude` misses and what it harms, on real pages.

Usage: python bench/takedown.py PAGES.jsonl.gz

Every fifth page is removed from a dataset of half the pages. Then a job excludes them from an input that
has all the pages, and copies of the removed ones with words added. The same is done with each page cut
to its first words, and with pages as chats that share a long system prompt.
"""

import gzip
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import tokenloom

ADDED = ["updated", "last", "Tuesday"]


def copies(text: str, draw: random.Random) -> dict[str, str]:
    words = text.split(" ")
    scattered = list(words)
    for word in ADDED:
        scattered.insert(draw.randrange(len(scattered) + 1), word)
    changed = [draw.choice(ADDED) if draw.random() < 0.02 else word for word in words]
    return {
        "3 words at the end": " ".join(words + ADDED),
        "3 words anywhere": " ".join(scattered),
        "2% of words changed": " ".join(changed),
    }


def kept(texts: list[str], system: str | None, output: Path, **keys: object) -> set[int]:
    def record(text: str) -> dict[str, object]:
        turns = {"system": system, "user": text, "assistant": "Thank you."}
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        return {"messages": messages} if system else {"text": text}

    file = output.with_suffix(".jsonl")
    file.write_text("".join(json.dumps(record(text)) + "\n" for text in texts))
    source = {"name": "pages", "path": str(file)} | ({"messages": "messages"} if system else {})
    job = {"sources": [source], **keys}
    data = tokenloom.run(job, output=output, engine="inline", quiet=True)
    return {document.record for document in data["train"].documents}


def measure(title: str, texts: list[str], system: str | None, folder: Path) -> None:
    texts = list(dict.fromkeys(texts))
    removed = range(0, len(texts) // 2, 5)
    kept(texts[: len(texts) // 2], system, folder / "old")
    command = ["remove", folder / "old", "-o", folder / "new", "--where", f"record in {[*removed]}"]
    subprocess.run([sys.executable, "-m", "tokenloom", *command], check=True, capture_output=True)
    draw = random.Random(0)
    made = [copy for number in removed for copy in copies(texts[number], draw).items()]
    inputs = texts + [text for _, text in made]
    left = kept(inputs, system, folder / "next", exclude=str(folder / "new/removed.txt"))
    others = set(range(len(texts))) - set(removed)
    print(f"{title}: {len(others - left)} of {len(others)} others dropped")
    print(f"  as they were: {len(left & set(removed))} of {len(removed)} came back")
    for kind in dict(made):
        back = sum(len(texts) + n in left for n, (own, _) in enumerate(made) if own == kind)
        print(f"  {kind}: {back} of {len(removed)} came back")


def main() -> None:
    with gzip.open(sys.argv[1], "rt") as lines:
        pages = [json.loads(line)["text"] for line in lines]

    def cut(words: int) -> list[str]:
        return [" ".join(page.split()[:words]) for page in pages]

    cases = {
        "pages": (pages, None),
        **{f"first {words} words": (cut(words), None) for words in (8, 30, 70)},
        "chats of 30 words": (cut(30)[1:], " ".join(" ".join(pages).split()[:300])),
    }
    for title, (texts, system) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            measure(title, texts, system, Path(folder))


if __name__ == "__main__":
    main()
