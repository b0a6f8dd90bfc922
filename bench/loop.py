"""What a second run costs after each kind of change, and a corpus step's memory on ten times the input."""

import hashlib
import json
import shutil
from pathlib import Path

import pyarrow as pa
from measure import TOKENLOOM, command_line, launch, machine, measure, print_table, resized

import tokenloom

SCORED_BYTES = 1e8
DOCUMENTS = (200_000, 2_000_000)
TUNING = {"unit_bytes": 2**21, "bucket_documents": 2**16, "group_bytes": 2**24}
"""A sixteenth of the defaults, so that even the smaller input is many tasks, as a large one is."""


def costly(text):
    """Stands in for a classifier, at a few MB/s."""
    words = (hashlib.md5(word.encode()).digest()[0] for word in text.split())
    return tokenloom.Document(columns={"score": sum(words) % 100 / 100})


class Newest(tokenloom.CorpusStep):
    def emit(self, text, url, date):
        yield url, date

    def reduce(self, key, values):
        newest = values.index(max(values))
        return [place == newest for place in range(len(values))]

    def apply(self, text, results):
        return text if results[0] else None


class EveryOther(tokenloom.CorpusStep):
    """All documents share one key."""

    batch = True

    def emit(self, text):
        return range(len(text)), [0] * len(text), pa.nulls(len(text))

    def reduce(self, key, values):
        done = 0
        for some in values:
            yield [n % 2 == 0 for n in range(done, done + len(some))]
            done += len(some)

    def apply(self, text, results):
        return tokenloom.Batch(drop=results.flatten())


def run(job: dict, scratch: Path):
    (scratch / "job.yaml").write_text(json.dumps(job, default=str))
    return measure(
        [*TOKENLOOM, "run", scratch / "job.yaml", "--engine", "local", "-o", scratch / "out"],
        scratch / "out",
    )


def reruns(corpus: Path, scratch: Path) -> None:
    folder, store = resized(corpus, SCORED_BYTES, scratch / "scored"), scratch / "store"

    def job(threshold=0.5, cache=True, **keys):
        steps = [
            {"map": f"{__file__}:costly", "cache": cache},
            {"use": "condition", "keep": f"score >= {threshold}"},
        ]
        sources = [{"name": "main", "path": folder}]
        return {"tokenizer": "gpt2", "parts": store, "sources": sources, "steps": steps, **keys}

    seconds = {"without the cache": run(job(cache=False), scratch).seconds}
    shutil.rmtree(store)
    seconds["with an empty cache"] = run(job(), scratch).seconds
    seconds["another threshold"] = run(job(0.7), scratch).seconds
    seconds["another tokenizer"] = run(job(tokenizer="bytes"), scratch).seconds
    for file in folder.iterdir():
        file.touch()
    seconds["every file touched"] = run(job(), scratch).seconds
    first = seconds["without the cache"]
    rows = [[name, f"{each:.1f}", f"{each / first:.2f}×"] for name, each in seconds.items()]
    print_table(["run", "seconds", "against the first"], rows)


def memory(scratch: Path) -> None:
    rows = []
    for count in DOCUMENTS:
        with (scratch / "in.jsonl").open("w") as file:
            for n in range(count):
                file.write(
                    f'{{"text": "Page {n}", "url": "site/{n * 7 % (count // 2)}", "date": {n}}}\n'
                )
        for step in ("dedup", f"{__file__}:Newest", f"{__file__}:EveryOther"):
            job = {
                "tokenizer": "bytes",
                "sources": [{"name": "main", "path": scratch / "in.jsonl"}],
            }
            result = run(job | {"steps": [step], "tuning": TUNING}, scratch)
            peaks = (f"{size / 1e9:.2f} GB" for size in (result.memory, result.driver_memory))
            rows.append([step.rpartition(":")[2], f"{count:,}", f"{result.seconds:.1f}", *peaks])
    print_table(["step", "documents", "seconds", "peak memory", "of the driver"], sorted(rows))


def main(corpus: Path, scratch: Path) -> None:
    print(machine())
    reruns(corpus, scratch)
    memory(scratch)


if __name__ == "__main__":
    launch(main, command_line(__doc__))
