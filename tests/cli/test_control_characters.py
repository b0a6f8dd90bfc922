import unicodedata

import pytest
from support import build, write_jsonl

from tokenloom.cli.main import info, show
from tokenloom.cli.trace import trace

CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b2J\r\x08\x7f\u202e\u2028\x85"
NAME = f"{CONTROLS}\ndigest forged"


def mark(text):
    return NAME if text.startswith("drop") else None


def run(out="out"):
    records = [{"text": text, NAME: NAME} for text in (NAME, NAME, f"drop{NAME}")]
    write_jsonl(f"in/{NAME}.jsonl", records)
    source = {"keep": [NAME], "steps": [{"filter": mark}]}
    return build("in", out, source, dedup="exact", pack={"seq_len": 64})


def run_with_a_file_to_skip():
    write_jsonl(f"in/{NAME}.png", ["a"])
    run("other")


COMMANDS = {
    "progress": run_with_a_file_to_skip,
    "info": lambda: info("out"),
    "info --json": lambda: info("out", as_json=True),
    "show": lambda: show("out", full=True),
    "show --dropped STEP": lambda: show("out", dropped="mark"),
    "show --dropped duplicate": lambda: show("out", dropped="duplicate"),
    "trace --row": lambda: trace("out", row=0),
    "trace --token": lambda: trace("out", token=0),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_text_reason_or_name_acts_in_the_terminal_or_forges_a_line(command, capsys):
    run()
    capsys.readouterr()
    COMMANDS[command]()
    said = "".join(capsys.readouterr())
    assert "forged" in said
    assert {c for c in said if unicodedata.category(c) in ("Cc", "Cf", "Zl")} == {"\n"}
    if command != "progress":  # Its messages may have several lines.
        assert "\ndigest forged" not in said
