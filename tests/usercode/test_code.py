import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import build, run_record, stored, write_jsonl

import tokenloom
from tokenloom import JobError


def run(step):
    data = build("in.jsonl", source={"steps": [{"map": step}]}, run={"keep_parts": True})
    return stored(data)[0]


@pytest.fixture(autouse=True)
def records(in_a_folder_of_its_own):
    write_jsonl("in.jsonl", ["t"])
    Path("udfs").mkdir()


def test_an_edited_step_makes_its_parts_again():
    for mark in "12":
        Path("udfs/a.py").write_text(f"def f(text): return text + '{mark}'\n")
        assert run("udfs/a.py:f") == f"t{mark}"


@pytest.mark.parametrize(
    "line", ["from helper import MARK", "from .helper import MARK", "from udfs.helper import MARK"]
)
def test_an_edited_import_of_an_import_makes_the_parts_again(line):
    Path("udfs/a.py").write_text(f"def f(text):\n    {line}\n    return text + MARK\n")
    Path("udfs/helper.py").write_text("from deeper import MARK\n")
    for mark in "12":
        Path("udfs/deeper.py").write_text(f"MARK = '{mark}'\n")
        assert run("udfs/a.py:f") == f"t{mark}"
    assert {file.name for file in Path("out.work/code/udfs").iterdir()} == {
        "a.py",
        "helper.py",
        "deeper.py",
    }
    assert "deeper" not in sys.modules


def test_a_folder_named_like_a_library_does_not_hide_it():
    Path("numpy").mkdir()
    Path("udfs/a.py").write_text("import numpy.linalg\ndef f(text): return str(numpy.int8(3))\n")
    assert run("udfs/a.py:f") == "3"


def test_a_function_reuses_parts_until_what_it_closes_over_changes():
    def marking(mark):
        return lambda text: text + mark

    assert run(marking("1")) == "t1"
    build("in.jsonl", source={"steps": [{"map": marking("1")}]}, seed=1, run={"keep_parts": True})
    assert run_record()["parts"]["reused"] == 1
    assert run(marking("2")) == "t2"


def test_a_function_that_cannot_be_fingerprinted_never_reuses_parts():
    lock, marks = threading.Lock(), iter("12")

    def step(text):
        with lock:
            return text + next(marks)

    assert [run(step), run(step)] == ["t1", "t2"]


def test_the_order_of_a_mapping_parameter_matters():
    Path("udfs/a.py").write_text("def f(text, marks): return text + ''.join(marks)\n")
    for marks in ({"a": 1, "b": 2}, {"b": 2, "a": 1}):
        source = {"steps": [{"map": "udfs/a.py:f", "marks": marks}]}
        assert stored(build("in.jsonl", source=source, parts="store")) == ["t" + "".join(marks)]


def test_two_helpers_of_one_name_are_refused():
    for folder in ("one", "two"):
        Path(folder).mkdir()
        Path(folder, "helper.py").write_text("")
        Path(folder, "a.py").write_text("def f(text):\n    import helper\n")
    with pytest.raises(JobError, match="both imported as helper"):
        build("in.jsonl", source={"steps": [{"map": "one/a.py:f"}, {"map": "two/a.py:f"}]})


SCRIPT = """
import functools, sys, tokenloom
sys.path.insert(0, "lib")
STOP = set("abcdefgh")

@functools.cache
def mark(): return {!r}

class Step(tokenloom.Map):
    def __call__(self, text):
        import far
        return text if text in STOP else text + mark() + far.MARK

job = dict(tokenizer="bytes", sources=[dict(name="main", path="in.jsonl", steps=[Step()])])
tokenloom.run(job, output="out", overwrite=True, keep_parts=True)
"""


def test_a_script_reuses_parts_across_processes_until_any_code_that_it_reaches_changes():
    Path("lib").mkdir()
    reused = []
    for own, far in (("a", "x"), ("a", "x"), ("bb", "x"), ("bb", "yy")):
        Path("script.py").write_text(SCRIPT.format(own))
        Path("lib/far.py").write_text(f"MARK = {far!r}\n")
        subprocess.run([sys.executable, "script.py"], check=True)
        assert stored(tokenloom.open("out")) == [f"t{own}{far}"]
        reused.append(run_record()["parts"]["reused"])
    assert reused == [0, 1, 0, 0]
