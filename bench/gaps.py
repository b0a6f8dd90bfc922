"""Every step, tokenizer, input format, export and command against the plain job, worst first.

The plain job builds JSON Lines with GPT-2's tokenizer. Each piece of work is a command, which is
charged its CPU time once its imports are done. A run on a few documents shows its fixed cost, and the
ratio compares what the further text adds. Crawls keep their markup, since `extract` is timed alone.
"""

import csv
import fnmatch
import gc
import gzip
import html
import importlib
import itertools
import json
import multiprocessing
import os
import random
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import typer
from measure import children_seconds, command_line, launch, machine, print_table, write_jsonl

from tokenloom import exports
from tokenloom.cli.main import COLLECT_AFTER, app
from tokenloom.corpus.builtin import CORPUS_STEPS
from tokenloom.readers.formats import registry
from tokenloom.steps.builtin import STEPS

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.chat_server import serving
from support.classifiers import quality_model
from support.crawls import page, response, write_config, write_warc
from support.download import TOKENIZERS

Records = list[dict[str, Any]]
Case = Callable[[], list[str]]
"""Prepares a piece of work in the current folder, and returns the command to time."""

FEW = 100_000
"""The bytes of text in the runs that warm up and show the fixed cost."""
SHORT = 200
"""The characters of a short document."""
FIM = {"name": "gpt2", "add": ["<fim_prefix>", "<fim_middle>", "<fim_suffix>"]}
PARAMETERS: dict[str, dict[str, Any]] = {
    "block_domains": {"domains": ["site7.example"]},
    "block_urls": {"lists": "../lists"},
    "cap": {"per": "site", "most": 10**6},
    "classify": {"model": "../quality.bin"},
    "condition": {"keep": "score >= 0.001"},
    "fineweb2": {"configs": "../configs", "language": "eng_Latn", "check_score": False},
    "generate": {"model": "m", "prompt": "{text}", "column": "reply"},
    "join": {"by": "site"},
    "length": {"min_chars": 10},
    "rank": {"by": "score"},
    "regex": {"drop": r"(?i)lorem\s+ipsum"},
    "repeat": {"by": "score", "times": {0.99: 2}},
    "sample": {"share": 0.99},
    "tier": {"by": "score", "bounds": {0: "low", 0.5: "high"}},
}
"""What the steps need. One that is not here runs with its defaults."""
JOB_KEYS: dict[str, dict[str, Any]] = {
    "dedup near": {"dedup": "near"},
    "decontaminate": {"decontaminate": [{"path": "../benchmark.jsonl"}]},
    "exclude passages": {"exclude": [{"passages": "../passages.txt"}]},
    "pack best_fit": {"pack": {"kind": "best_fit", "seq_len": 2048}},
    "pack pad": {"pack": {"kind": "pad", "seq_len": 256}},
}
"""Work that a job asks for outside its `steps`."""
OWN_STEPS = """
def keeps(text):
    return len(text) > 10

def changes(text):
    return text.strip()

def counts_tokens(text, tokenizer):
    return len(tokenizer.encode(text)) > 1
"""
"""A user's functions, which are called on one document at a time."""
SLOW = ("step generate", "step extract", "input html")
"""These get a tenth of the text, since each document takes them about a millisecond or more."""
INLINE = ["--engine", "inline"]
ARGUMENTS: dict[str, list[str]] = {
    "init": ["out"],
    "estimate": ["plain.yaml"],
    "build": ["in.jsonl", "-o", "out", "--tokenizer", "gpt2", *INLINE],
    "run": ["plain.yaml", "-o", "out", *INLINE],
    "report": ["plain", "-o", "report.html"],
    "search": ["plain", "of the"],
    "search --loose": ["plain", "of the"],
    "index": ["copy"],
    "trace": ["plain", "--token", "1000"],
    "remove": ["plain", "-o", "out", "--containing", "of the world", *INLINE],
    "verify --sources": ["plain", "--workers", "1"],
    "diff": ["plain", "sampled", "--workers", "1"],
    "export": ["plain", "--format", "bin", "-o", "out", *INLINE],
    "train-classifier": ["--data", "in.jsonl", "--label", "label", "-o", "out"],
    "train-tokenizer": ["plain.yaml", "--vocab-size", "8000", "-o", "out", "--workers", "1"],
}
"""What the commands need. One that is not here gets the plain job's dataset."""
DATASETS: dict[str, dict[str, Any]] = {
    "plain": {},
    "sampled": {"steps": [{"use": "sample", "share": 0.9}]},
    "bytes": {"tokenizer": "bytes"},
    "rows": {"pack": {"seq_len": 2048}},
}
EXPORTED = {"litgpt": "rows", "text": "bytes"}
"""The exports that take another dataset than the plain one."""


def run(arguments: list[str]) -> float:
    """The CPU seconds of a command, run in this process."""
    started = time.process_time() + children_seconds()
    # `diff` gives the status 1 for datasets that differ.
    if app(arguments, standalone_mode=False) and arguments[0] != "diff":
        raise RuntimeError(f"`{arguments[0]}` failed")
    return time.process_time() + children_seconds() - started


def job(path: str = "in.jsonl", name: str = "job", **keys: Any) -> list[str]:
    source = {"name": "main", "path": path}
    if path.endswith((".html", ".warc", ".arc")):
        source["text"] = "html"
    whole = {"tokenizer": "gpt2", "sources": [source], **keys}
    Path(f"{name}.yaml").write_text(json.dumps(whole))
    return ["run", f"{name}.yaml", "-o", "out" if name == "job" else name, *INLINE]


def dataset(name: str) -> str:
    if not Path(name).exists():
        run(job(name=name, **DATASETS[name]))
    return name


def records() -> Records:
    with open("in.jsonl") as lines:
        return list(map(json.loads, lines))


def as_html(record: dict[str, Any]) -> str:
    return page(html.escape(record["text"]))


def write_csv(path: Path) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["text"], *([each["text"]] for each in records())])


def write_arc(path: Path) -> None:
    pages = [("http://example.com/", f"HTTP/1.1 200 OK\r\n\r\n{as_html(r)}") for r in records()]
    with path.open("wb") as file:
        for url, text in [("filedesc://in.arc", "1 0 Bench\n"), *pages]:
            head = f"{url} 192.0.2.1 20050614070159 text/html {len(text.encode())}"
            file.write(f"{head}\n{text}\n".encode())


def write_files(folder: Path, content: Callable[[dict[str, Any]], str]) -> None:
    folder.mkdir()
    for number, record in enumerate(records()):
        (folder / f"{number}{folder.suffix}").write_text(content(record))


def write_zstd(path: Path) -> None:
    with pa.output_stream(path, "zstd") as file:
        file.write(Path("in.jsonl").read_bytes())


WRITERS: dict[str, Callable[[Path], object]] = {
    "jsonl": lambda path: shutil.copy("in.jsonl", path),
    "jsonl.gz": lambda path: path.write_bytes(gzip.compress(Path("in.jsonl").read_bytes(), 1)),
    "jsonl.zst": write_zstd,
    "json": lambda path: path.write_text(json.dumps(records())),
    "parquet": lambda path: pq.write_table(pa.Table.from_pylist(records()), path),
    "arrow": lambda path: pyarrow.feather.write_feather(pa.Table.from_pylist(records()), path),
    "csv": write_csv,
    "txt": lambda path: write_files(path, lambda record: record["text"]),
    "html": lambda path: write_files(path, as_html),
    "warc": lambda path: write_warc(path, [response(as_html(each)) for each in records()]),
    "arc": write_arc,
}
"""By extension. A format is timed by its first."""


def input_case(extension: str) -> list[str]:
    path = Path(f"input.{extension}")
    if not path.exists():
        WRITERS[extension](path)
    return job(str(path))


def step_case(name: str, url: str) -> list[str]:
    step = {"use": name, **PARAMETERS.get(name, {})}
    if name == "extract":
        write_jsonl(Path("html.jsonl"), ({"text": as_html(each)} for each in records()))
        return job("html.jsonl", steps=[step])
    if name == "generate":
        step["url"] = url
    return job(steps=[step], tokenizer=FIM if name == "fim" else "gpt2")


def export_case(name: str) -> list[str]:
    return ["export", dataset(EXPORTED.get(name, "plain")), "--format", name, "-o", "out", *INLINE]


def command_case(name: str) -> list[str]:
    arguments = ARGUMENTS.get(name, ["plain"])
    for each in {"plain", *arguments} & DATASETS.keys():
        dataset(each)
    if "copy" in arguments:
        shutil.copytree("plain", "copy")
    return [*name.split(), *arguments]


def cases(url: str) -> dict[str, Case]:
    extensions = {each.extensions[0] for each in registry.FORMATS} | WRITERS.keys()
    commands = typer.main.get_command(app).commands.keys() | ARGUMENTS.keys()
    found = {f"step {n}": partial(step_case, n, url) for n in (*STEPS, *CORPUS_STEPS)}
    for kind, name in (("filter", "keeps"), ("map", "changes"), ("filter", "counts_tokens")):
        found[f"own step {name}"] = partial(job, steps=[{kind: f"../own_steps.py:{name}"}])
    found |= {f"key {name}": partial(job, **keys) for name, keys in JOB_KEYS.items()}
    for name in (*TOKENIZERS[1:], "bytes", None):
        found[f"tokenizer {name or 'none'}"] = partial(job, tokenizer=name)
    found |= {f"input {each}": partial(input_case, each) for each in sorted(extensions)}
    found |= {f"export {name}": partial(export_case, name) for name in exports.FORMATS}
    return found | {f"command {name}": partial(command_case, name) for name in sorted(commands)}


def documents(pages: list[str], size: float, is_short: bool) -> Iterator[str]:
    """The pages or their pieces. Further copies have their words shuffled, so dedup keeps them."""
    draw = random.Random(0)
    for number, text in enumerate(itertools.cycle(pages)):
        if number >= len(pages):
            lines = [line.split(" ") for line in text.split("\n")]
            text = "\n".join(" ".join(draw.sample(words, len(words))) for words in lines)
        step = SHORT if is_short else len(text) + 1
        yield from (text[start : start + step] for start in range(0, len(text), step))
        size -= len(text.encode())
        if size <= 0:
            return


def write_input(folder: Path, texts: Iterator[str]) -> Path:
    folder.mkdir()
    draw = random.Random(0)
    write_jsonl(
        folder / "in.jsonl",
        (
            {
                "text": text,
                "url": f"https://site{number // 10}.example/page/{number}",
                "site": f"site{number // 10}",
                "score": draw.random(),
                "label": draw.choice(["good", "bad"]),
            }
            for number, text in enumerate(texts)
        ),
    )
    return folder


def write_shared_files(pages: list[str]) -> None:
    Path("lists").mkdir()
    Path("lists/domains").write_text("site7.example\n")
    Path("lists/banned_words").write_text("casino\n")
    Path("lists/banned_subwords").write_text("xxx\n")
    write_config("eng_Latn", stopwords=["the", "of", "and", "to"])
    quality_model()
    Path("own_steps.py").write_text(OWN_STEPS)
    passages = [" ".join(text.split()[40:0:-1]) for text in pages[:500] if len(text) > 500]
    write_jsonl(Path("benchmark.jsonl"), ({"text": text} for text in passages))
    Path("passages.txt").write_text("\n".join(passages))


def timed(case: Case, folder: Path, repeats: int) -> float:
    """The least of several runs, since other work on the machine only adds time."""
    os.chdir(folder)
    seconds = []
    for _ in range(repeats):
        for name in ("out", "out.work", "copy"):
            shutil.rmtree(name, ignore_errors=True)
        Path("out").unlink(missing_ok=True)
        seconds.append(run(case()))
    return min(seconds)


def _measure(case: Case, folders: list[Path], repeats: int) -> list[float]:
    with open(os.devnull, "w") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
    gc.freeze()
    gc.set_threshold(COLLECT_AFTER)
    warm_up, few, *others = folders
    timed(case, warm_up, 1)  # Imports and compiles.
    fixed = timed(case, few, repeats)
    return [fixed, *(timed(case, folder, repeats) - fixed for folder in others)]


def measured(case: Case, folders: list[Path], repeats: int) -> list[float]:
    """In a new process that is warmed up on the first input: the second's seconds, and what others add."""
    sys.stdout.flush()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(_measure, case, folders, repeats).result()


def main(pages: Path, megabytes: float, only: list[str], repeats: int, scratch: Path) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    with pages.open() as lines:
        texts = [json.loads(line)["text"] for line in lines]
    for module in ("awkward", "gigatoken", "numba", "tokenloom.runner.run"):
        importlib.import_module(module)
    os.chdir(scratch)
    write_shared_files(texts)
    small = [
        write_input(scratch / "warm-up", documents(texts, FEW, is_short=True)),
        write_input(scratch / "few", documents(texts, FEW, is_short=False)),
    ]
    inputs = {
        share: [
            write_input(scratch / f"{name}-{share}", documents(texts, FEW + size, name == "short"))
            for name in ("long", "short")
        ]
        for share, size in ((1, megabytes * 1e6), (0.1, megabytes * 1e5))
    }
    plain_fixed, *plain = measured(job, [*small, *inputs[1]], repeats + 2)
    rows = []
    failures = []
    with serving() as server:
        for name, case in cases(server.url).items():
            if not any(fnmatch.fnmatch(name, pattern) for pattern in only):
                continue
            share = 0.1 if name in SLOW else 1
            try:
                fixed, *added = measured(case, [*small, *inputs[share]], repeats)
            except Exception as error:
                failures.append(f"Not timed, {name}: {error!r}")
                print(failures[-1], file=sys.stderr)
                continue
            ratios = [max(own, 0) / share / other for own, other in zip(added, plain, strict=True)]
            rows.append((max(ratios), [name, *(f"{r:.1f}×" for r in ratios), f"{fixed:.1f}"]))
            print(*rows[-1][1], file=sys.stderr)
    print(f"{machine()}; {megabytes:g} MB of text")
    print(f"The plain job: {plain_fixed:.2f} s, and {plain[0]:.2f} or {plain[1]:.2f} s more")
    header = ["work", "long documents", "short documents", "fixed seconds"]
    print_table(header, [row for _, row in sorted(rows, reverse=True)])
    print("", *failures, sep="\n")


if __name__ == "__main__":
    parser = command_line(__doc__, "pages", repeats=1)
    parser.add_argument("--megabytes", type=float, default=10, help="of text")
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns, such as 'export *'")
    launch(main, parser)
