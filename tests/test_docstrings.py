"""The examples in the public API's docstrings run, and print what they show."""

import doctest
import pkgutil

import pytest
from support import write_jsonl

import tokenloom

RETURNED = ["dataset.reader:Stream", "dataset.sequences:StoredDocument"]
"""The classes of objects that public functions return, which have no public name."""
DOCUMENTED = ["open", "Dataset", "Job", "Source"]


@pytest.mark.parametrize("name", [*DOCUMENTED, *RETURNED])
def test_it_has_an_example_that_works(name):
    write_jsonl("corpus/pages.jsonl", ["Hi", *(f"This is page {n}." for n in range(100))])
    source = {"name": "web", "path": "corpus", "steps": [{"use": "length", "min_chars": 3}]}
    job = {"tokenizer": "bytes", "sources": [source], "pack": {"seq_len": 16}}
    tokenloom.run(job, output="out/web", engine="inline", quiet=True)
    subject = pkgutil.resolve_name(f"tokenloom.{name}")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for test in doctest.DocTestFinder().find(subject, globs={"tokenloom": tokenloom}):
        runner.run(test)
    assert runner.tries and not runner.failures
