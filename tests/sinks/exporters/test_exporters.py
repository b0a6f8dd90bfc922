from pathlib import Path

import numpy as np
import pytest
from support import EOS, build, cli, reference_ids, run_record, write_jsonl

from tokenloom import Document, JobError, TokenloomError

COUNTER = """
import tokenloom

class Counter(tokenloom.Exporter):
    def __init__(self, fail=False):
        self.fail = fail

    def write(self, data, folder):
        folder.write("count.txt", str(len(data["train"].documents)).encode())
        assert not self.fail
"""


def test_bin_is_the_documents_without_padding_as_nanogpt_maps_them(corpus):
    build(
        "in",
        tokenizer="gpt2",
        shuffle=False,
        pack={"seq_len": 1000},
        shard_tokens=3000,
        export=["bin"],
    )
    expected = [token for text in corpus for token in (*reference_ids(text), EOS)]
    assert np.memmap("out/export/bin/train.bin", dtype=np.uint16, mode="r").tolist() == expected


def test_an_export_is_added_to_a_finished_dataset_or_changed_without_tokenizing(corpus):
    build("in")
    before = run_record()["seconds"]
    build("in", export="bin", run={"overwrite": False})
    build(
        "in",
        export={"format": "bin", "options": {"names": {"train": "all"}}},
        run={"overwrite": False},
    )
    assert [file.name for file in Path("out/export/bin").iterdir()] == ["all.bin"]
    assert run_record()["seconds"] == before
    cli("verify", "out")


def test_a_users_exporter_plugs_in_and_its_failure_seals_nothing(corpus):
    Path("own.py").write_text(COUNTER)
    with pytest.raises(TokenloomError, match=r"export\.Counter: AssertionError.*own\.py, line 10"):
        build("in", export={"format": "own.py:Counter", "fail": True})
    assert not Path("out/manifest.json").exists()
    build("in", export="own.py:Counter", run={"overwrite": False})
    assert Path("out/export/Counter/count.txt").read_text() == "300"
    cli("verify", "out")


CARD = """
from pathlib import Path
from tokenloom.sinks.exporters.bin import Bin

class Carded(Bin):
    folder_name = %r
    files = ["card.txt"]

    def write(self, data, folder):
        folder.write("card.txt", Path("card.txt").read_bytes())
"""


def test_a_subclass_of_a_format_names_its_folder_and_is_redone_when_its_files_change():
    Path("own.py").write_text(CARD % "bin")
    for card in ("first", "the second"):
        Path("card.txt").write_text(card)
        path = "in.jsonl" if Path("out").exists() else write_jsonl("in.jsonl", ["a"])
        build(str(path), export="own.py:Carded", run={"overwrite": False})
        assert Path("out/export/bin/card.txt").read_text() == card
    assert Path("out/export/bin/train.bin").read_bytes().startswith(b"a\0")
    Path("own.py").write_text(CARD % "two/folders")
    with pytest.raises(JobError, match=r"Carded\.folder_name: 'two/folders' cannot be a name"):
        build("in.jsonl", export="own.py:Carded")


MASKED = {"steps": [{"map": lambda text: Document(arrays={"input_ids": [1], "loss_mask": [0]})}]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"export": "bim"}, 'no format "bim". Did you mean "bin"?'),
        ({"export": {"format": "bin", "name": {}}}, 'Did you mean "names"?'),
        ({"export": {"format": "bin", "names": {"tain": "x"}}}, 'Did you mean "train"?'),
        (
            {"export": {"format": "bin", "dtype": "uint8"}, "tokenizer": "gpt2"},
            "does not fit uint8",
        ),
        ({"export": "bin", "source": MASKED}, "would lose loss_mask"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_with_the_reason(keys, message):
    with pytest.raises(JobError) as error:
        build(write_jsonl("in.jsonl", ["a"]), **keys)
    assert message in str(error.value)
