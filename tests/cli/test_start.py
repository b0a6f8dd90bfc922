"""A job pays, as it starts, only for what it uses."""

import pickle
import subprocess
import sys
from pathlib import Path

from support import build, run_record, write_jsonl

from tokenloom.config.sections import TokenizerConfig
from tokenloom.corpus.builtin import CORPUS_STEPS
from tokenloom.steps.step import Context
from tokenloom.tokenizers.find import resolve

SLOW_TO_IMPORT = {
    "awkward",
    "datasets",
    "fsspec",
    "gigatoken",
    "huggingface_hub.file_download",
    "jinja2",
    "numba",
    "omegaconf",
    "pandas",
    "ray",
    "regex",
    "rich",
    "tokenloom.chats.chat",
    "tokenloom.corpus.dedup.lines",
    "torch",
    "transformers",
}


def test_a_plain_job_imports_no_large_library_that_it_does_not_need():
    write_jsonl("in.jsonl", ["one", "two", "three"])
    arguments = ["build", "in.jsonl", "-o", "out", "--tokenizer", "gpt2", "--valid", "0.1"]
    command = [sys.executable, "-X", "importtime", "-m", "tokenloom", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pyarrow" in imported
    assert not imported & SLOW_TO_IMPORT


def test_only_a_job_that_is_sure_to_be_tiny_does_without_the_fast_path():
    Path("steps.py").write_text("def longer(text):\n    return text * 2\n")

    def backend(out, texts, **keys):
        build(write_jsonl("in.jsonl", texts), out, tokenizer="gpt2", **keys)
        return run_record(out)["backend"]

    assert backend("tiny", ["one"]) == "reference"
    assert backend("larger", ["word " * 20_000]) == "fast"
    assert backend("mapped", ["one"], steps=[{"map": "steps.py:longer"}]) == "fast"


def test_each_corpus_step_is_listed_under_its_own_name():
    assert [operator.name for operator in CORPUS_STEPS.values()] == list(CORPUS_STEPS)


def test_a_forked_worker_gets_the_tokenizer_that_the_driver_has_loaded():
    spec = resolve(TokenizerConfig(name="bytes"))
    context = Context(spec, fast=False, seed=0)
    loaded = context.tokenizer
    # A fork has the driver's memory, and is sent its context as a pickle.
    assert pickle.loads(pickle.dumps(context)).tokenizer is loaded
    assert Context(spec, fast=False, seed=0).tokenizer is not loaded
