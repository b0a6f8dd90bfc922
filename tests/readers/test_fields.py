from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, stored, write_jsonl

from tokenloom import TokenloomError

RECORDS = [
    {"title": "T", "meta": {"body": "one", "tags": ["x"], "n": 1}, "a.b": "dotted"},
    {"title": "U", "meta": {"body": "two", "tags": ["y"], "n": 2}, "a.b": "name"},
]


@pytest.fixture(params=["in.jsonl", "in.parquet"])
def file(request, in_a_folder_of_its_own):
    write_jsonl("in.jsonl", RECORDS)
    pq.write_table(pa.Table.from_pylist(RECORDS), "in.parquet")
    return request.param


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("meta.body", ["one", "two"]),
        ("meta.tags.0", ["x", "y"]),
        ("a.b", ["dotted", "name"]),
        ("# {title}\n\n{meta.body} {{}}", ["# T\n\none {}", "# U\n\ntwo {}"]),
    ],
)
def test_the_text_may_be_nested_or_a_template(file, text, expected):
    data = build(file, source={"text": text, "keep": ["meta.n"]}, shuffle=False)
    assert stored(data) == expected
    assert [d.columns for d in data["train"].documents] == [{"meta.n": 1}, {"meta.n": 2}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "meta.bdy",
            '1: there is no "meta.bdy"; the record has "meta.body", "meta.tags", "meta.n"',
        ),
        ("{title} {body}", '1: there is no "body"; the record has "title", "meta", "a.b"'),
        ("{title} {meta.n}", '1: "meta.n" is a number, not a string'),
        ("{title.__class__}", '"title.__class__" is null'),
        ("{title", "sources.main.text: a template names fields"),
    ],
)
def test_a_wrong_field_is_named(file, text, message):
    with pytest.raises(TokenloomError) as error:
        build(file, source={"text": text})
    assert message in str(error.value)


def test_a_template_works_on_a_table_and_leaves_braces_in_the_data_alone():
    Path("in.csv").write_text("Question,Answer\n{answer}?,007\n")
    assert stored(build("in.csv", source={"text": "{question} {answer}"})) == ["{answer}? 007"]
