from pathlib import Path

import pytest
from support import build, write_jsonl

from tokenloom import TokenloomError

NAME, SHOWN = "a\nforged", r"a\nforged"


@pytest.mark.parametrize(
    ("suffix", "content", "keys"),
    [
        ("jsonl", '{"text": null}', {}),
        ("jsonl", '{"text": null}', {"on_error": "skip"}),
        ("jsonl", '{"a\\nforged": 1}', {}),
        ("jsonl", '{"a\\nforged": 1}', {"on_error": "skip"}),
        ("txt", "\0", {}),
        ("txt", "\0", {"on_error": "skip"}),
        ("parquet", "cut short", {}),
        ("png", "not data", {}),
    ],
)
def test_a_newline_in_a_name_starts_no_line_of_an_error(suffix, content, keys):
    Path("in").mkdir()
    Path(f"in/{NAME}.{suffix}").write_text(content)
    with pytest.raises(TokenloomError) as error:
        build("in", **keys)
    assert f"in/{SHOWN}.{suffix}" in str(error.value)
    assert NAME not in str(error.value)


def test_a_name_is_escaped_in_the_progress_and_stored_as_it_is(capsys):
    for suffix in ("jsonl", "png"):
        write_jsonl(f"in/{NAME}.{suffix}", ["a"])
    data = build("in", NAME)
    assert f"skipping in/{SHOWN}.png" in capsys.readouterr().err
    assert [document.file for document in data["train"].documents] == [f"in/{NAME}.jsonl"]
    assert data.path == NAME
