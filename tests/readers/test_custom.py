from pathlib import Path

import pytest
from support import cli, counts, run_record, skipped, stored, write_job

import tokenloom
from tokenloom import Document, JobError, TokenloomError

SOURCE = """
from pathlib import Path
import tokenloom

class Words(tokenloom.Source):
    def __init__(self, path, upper=False):
        self.path, self.upper, self.files = path, upper, [path]

    def units(self):
        return [{"line": n} for n in range(len(Path(self.path).read_text().splitlines()))]

    def read(self, unit):
        for word in Path(self.path).read_text().splitlines()[unit["line"]].split():
            yield {"text": word.upper() if self.upper else word, "size": 1 // (word != "boom")}
"""


def job(**keys):
    source = {"name": "main", "use": "own.py:Words", "path": "words", **keys}
    return {"tokenizer": "bytes", "sources": [source], "shuffle": False, "output": "out"}


@pytest.fixture(autouse=True)
def words(in_a_folder_of_its_own):
    Path("own.py").write_text(SOURCE)
    Path("words").write_text("b a\nc\n")


@pytest.mark.parametrize("engine", ["local", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_users_source_defines_the_records_and_their_order_on_any_engine(engine):
    data = tokenloom.run(
        job(upper=True, keep=["size"], steps=[{"filter": lambda text: text != "A"}]),
        engine="inline",
    )
    assert (stored(data), counts(data)) == (["B", "C"], (3, 2, {"lambda": 1}))
    assert [(d.file, d.record, d.columns) for d in data["train"].documents][1] == (
        '{"line": 1}',
        0,
        {"size": 1},
    )
    assert Path("out.work/code/own.py").exists()
    inline = tokenloom.run(job(), output="inline", engine="inline")
    assert inline.digest in cli("run", write_job(job()), "-o", engine, "--engine", engine).stdout


def test_its_parts_are_reused_until_a_file_that_it_declares_changes():
    for _ in range(2):
        tokenloom.run(job(), keep_parts=True, overwrite=True)
    assert run_record()["parts"] == {"made": 0, "reused": 2}
    Path("words").write_text("x y\nz\n")
    assert stored(tokenloom.run(job())) == ["x", "y", "z"]
    assert stored(tokenloom.run(job(), output="trial", limit=2)) == ["x", "y"]


class Listed(tokenloom.Source):
    def units(self):
        return ["all"]

    def read(self, unit):
        return ["a", Document("b", split="test", stream="x"), None, {"text": "c\ud83d"}]


def test_it_may_set_splits_has_bad_records_and_without_declared_files_is_never_reused():
    keys = {
        "tokenizer": "bytes",
        "sources": [{"name": "main", "use": Listed}],
        "on_error": "skip",
        "shuffle": False,
    }
    for _ in range(2):
        data = tokenloom.run(keys, output="out", keep_parts=True)
    assert {name: stored(data, name) for name in data} == {
        "train": ["a", "c\ufffd"],
        "test/x": ["b"],
    }
    assert [(entry["file"], entry["record"]) for entry in skipped()] == [("all", 2)]
    assert run_record()["parts"]["reused"] == 0


def test_its_mistakes_are_named():
    with pytest.raises(JobError, match=r'sources\.main\.use: Words has no parameter "uper"'):
        tokenloom.run(job(uper=True))
    Path("words").write_text("a boom\n")
    with pytest.raises(
        TokenloomError,
        match=r"record 2: the source Words raised ZeroDivisionError.*own\.py, line 14",
    ):
        tokenloom.run(job())


@pytest.mark.parametrize(
    ("field", "value"), [("drop", "spam"), ("notes", ["cut"]), ("arrays", {"input_ids": [1]})]
)
def test_what_only_a_step_can_set_is_refused(field, value):
    class Setting(Listed):
        def read(self, unit):
            return [Document("a", drop=False), Document("b", **{field: value})]

    keys = {"tokenizer": "bytes", "sources": [{"name": "main", "use": Setting}]}
    with pytest.raises(TokenloomError, match=f'all, record 2: .* cannot set "{field}"'):
        tokenloom.run(keys, output="out", engine="inline")


class Files(tokenloom.Source):
    files = ("suffix",)

    def units(self):
        return [{"name": path.name, "path": path} for path in sorted(Path("in").iterdir())]

    def files_of(self, unit):
        return [unit["path"]]

    def read(self, unit):
        return [Path(unit["path"]).read_text() + Path("suffix").read_text()]


def test_a_unit_that_names_its_files_is_redone_only_for_those_and_the_shared_ones():
    Path("in").mkdir()
    keys = {"tokenizer": "bytes", "sources": [{"name": "main", "use": Files}], "shuffle": False}
    for changes, made, texts in [
        ({"suffix": "!", "in/b": "b", "in/c": "c"}, 2, ["b!", "c!"]),
        ({"in/a": "a"}, 1, ["a!", "b!", "c!"]),
        ({"in/b": "bb"}, 1, ["a!", "bb!", "c!"]),
        ({"suffix": ""}, 3, ["a", "bb", "c"]),
    ]:
        for name, text in changes.items():
            Path(name).write_text(text)
        data = tokenloom.run(keys, output="out", engine="inline", keep_parts=True)
        assert (run_record()["parts"]["made"], stored(data)) == (made, texts)
    assert [document.file for document in data["train"].documents] == ["a", "b", "c"]
