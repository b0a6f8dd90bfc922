"""The peak memory of one worker on text that is hard on it, at a size and at ten times that.

Each job runs inline, so the one process is the driver too. The first figure is sampled, as in the
other benchmarks. The one in brackets is the kernel's high-water mark, which misses no short peak,
but counts libraries and mapped files as well.
"""

import argparse
import json
import os
import random
import string
import sys
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measure import launch, machine, measure, print_table
from passages import write

from tokenloom.readers.formats.streams import zstd

Job = dict[str, Any]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = [" the", " of", " and", " which", " people,", " water", " 1984", " it's", " said.\n"]
CHILD = """
import json, re, sys
import tokenloom
from tokenloom.steps import tokenize
tokenize.CHECK_ONE_IN = int(sys.argv[3]) or tokenize.CHECK_ONE_IN
tokenloom.run(json.loads(sys.argv[1]), output=sys.argv[2], engine="inline", overwrite=True, quiet=True)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def job(path: Path, tokenizer: Any = "gpt2", **source: Any) -> Job:
    return {"tokenizer": tokenizer, "sources": [{"name": "a", "path": str(path), **source}]}


def header(scale: float, folder: Path) -> tuple[str, Job]:
    draw = random.Random(0)

    def words(count: int) -> str:
        return " ".join("".join(draw.choices(string.ascii_lowercase, k=5)) for _ in range(count))

    shared, items, documents = words(200), round(14_000 * scale), round(2000 * scale)
    exam = write(folder / "exam.jsonl", (f"{shared} {words(20)}" for _ in range(items)))
    path = write(folder / "in.jsonl", (f"{shared} {words(100)}" for _ in range(documents)))
    keys = {"decontaminate": {"path": str(exam), "mode": "report"}}
    return f"{items:,} items, {documents:,} documents", job(path) | keys


def index(scale: float, folder: Path) -> tuple[str, Job]:
    items = round(100_000 * scale)
    exam = write(folder / "exam.jsonl", (distinct_words(60 * n, 60) for n in range(items)))
    keys = {"decontaminate": str(exam)}
    return f"{48 * items:,} runs", job(write(folder / "in.jsonl", ["Clean."])) | keys


def document(tokenizer: Any, ending: str, scale: float, folder: Path) -> tuple[str, Job]:
    path = write(folder / "in.jsonl", [long_text(scale) + ending])
    return f"{20 * scale:g} MB", job(path, tokenizer)


def chat(ending: str, scale: float, folder: Path) -> tuple[str, Job]:
    turns = {"user": long_text(scale) + ending, "assistant": "Yes."}
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    (path := folder / "in.jsonl").write_text(json.dumps({"messages": messages}))
    return f"{20 * scale:g} MB", job(path, SMOL, messages="messages")


def long_text(scale: float) -> str:
    size = round(20e6 * scale)
    return "".join(random.Random(0).choices(WORDS, k=size // 4))[:size]


def words(scale: float, folder: Path) -> tuple[str, Job]:
    count = round(16e6 * scale)
    path = write(folder / "in.jsonl", (distinct_words(n, 1000) for n in range(0, count, 1000)))
    return f"{count:,} words", job(path)


def distinct_words(first: int, count: int) -> str:
    """Words of 8 letters. Each number from `first` on gives a word that no other does."""
    numbers = np.arange(first, first + count) * 2654435761 % 26**8
    letters = np.full((count, 9), ord(" "), np.uint8)
    letters[:, 1:] = numbers[:, None] // 26 ** np.arange(8) % 26 + ord("a")
    return letters.tobytes().decode()


def inflating(encoding: str, scale: float, folder: Path) -> tuple[str, Job]:
    """A crawl in which one response is small as it is stored, and huge once it is decoded."""
    import brotli

    if encoding == "br":
        squeezer = brotli.Compressor(quality=1)
        compress, finish = squeezer.process, squeezer.finish
    else:
        bits = 31 if encoding == "gzip" else 15
        squeezer = zstd.ZstdCompressor() if encoding == "zstd" else zlib.compressobj(wbits=bits)
        compress, finish = squeezer.compress, squeezer.flush
    megabytes = round(2000 * scale)
    body = b"".join(compress(b"<p> " * 250_000) for _ in range(megabytes)) + finish()
    http = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Encoding: {encoding}\r\n\r\n"
    header = (
        "WARC/1.0\r\nWARC-Type: response\r\nContent-Type: application/http; msgtype=response\r\n"
        f"Content-Length: {len(http) + len(body)}\r\n\r\n"
    )
    (path := folder / "in.warc").write_bytes((header + http).encode() + body + b"\r\n\r\n")
    return f"{megabytes:,} MB", job(path, steps=["extract"])


CASES: dict[str, Callable[[float, Path], tuple[str, Job]]] = {
    "header": header,
    "index": index,
    "checked": partial(document, "gpt2", ""),
    "new-code-point": partial(document, "gpt2", " It\U000323b0's \U00010940's"),
    "smollm2": partial(document, SMOL, " \x04 ٣"),
    "t5": partial(document, "google-t5/t5-small", ""),
    "chat": partial(chat, " <|im_end|>"),
    "words": words,
    **{f"warc-{name}": partial(inflating, name) for name in ("gzip", "deflate", "br", "zstd")},
}


def peak(keys: Job, out: Path, check_all: bool) -> str:
    command = [sys.executable, "-c", CHILD, json.dumps(keys), str(out), str(int(check_all))]
    result = measure(command, out)
    return f"{result.memory / 1e9:.2f} ({int(result.output) * 1024 / 1e9:.2f})"


def main(only: list[str] | None, scale: float, scratch: Path) -> None:
    out = scratch / "out"
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # A worker has one core.
    print(machine())
    print_table(["case", "size", "peak GB", "ten times", "peak GB"], [])
    peak(header(0.01, scratch)[1], out, False)  # Compiles the kernels.
    for name in only or CASES:
        row = [name]
        for times in (0.1, 1):
            size, keys = CASES[name](scale * times, scratch)
            row += [size, peak(keys, out, check_all=name == "checked")]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES, action="append")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    launch(main, parser)
