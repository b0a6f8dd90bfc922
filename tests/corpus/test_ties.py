"""Among records of one text, neither `keep`, an export nor the input's order decides the result."""

import random
from pathlib import Path

import pytest
from support import build, cli, counts, stored, write_job, write_jsonl

from tokenloom import Document, TokenloomError

DRAW = random.Random(0)
PAGES = [" ".join(str(DRAW.random()) for _ in range(9)) for _ in range(10)]
TWINS = [{"text": page, "id": side} for page in PAGES for side in (0, 1)]
CUT_AND_CHOOSE = [{"use": "dedup_spans", "min_bytes": 40}, {"use": "condition", "keep": "id == 0"}]


def in_both_orders(records, **keys):
    made = (build(write_jsonl("in.jsonl", each), **keys) for each in (records, records[::-1]))
    return {(data.digest, str(counts(data))) for data in made}


def test_keep_and_exports_have_no_say_in_which_copy_is_cut():
    file = write_jsonl("in.jsonl", TWINS)
    variants = [{}, {"source": {"keep": "id"}}, {"source": {"keep": "id"}, "export": "documents"}]
    assert len({build(file, steps=CUT_AND_CHOOSE, **keys).digest for keys in variants}) == 1


def test_the_columns_of_a_chat_have_no_say_where_a_source_of_text_keeps_them():
    chat = [{"role": "user", "content": "hello"}]
    records = [
        twin | {"system": f"{n}", "tools": [{"name": f"{n}"}], "messages": chat}
        for n, twin in enumerate(TWINS)
    ]
    file, steps = write_jsonl("in.jsonl", records), [{"map": str.upper}, *CUT_AND_CHOOSE]
    kept = [[], "system", "tools", "messages"]
    assert len({build(file, source={"keep": keep}, steps=steps).digest for keep in kept}) == 1


@pytest.mark.parametrize(
    "keys",
    [
        {"export": "documents"},
        {"dedup": {"prefer": "other"}},
        {"exclude": {"urls": "urls.txt"}},
    ],
)
def test_verify_cuts_the_same_copies_as_the_run(keys):
    Path("urls.txt").write_text("http://a.test/0\nhttp://a.test/3\nhttp://a.test/5\n")
    records = [twin | {"other": n, "url": f"http://a.test/{n}"} for n, twin in enumerate(TWINS)]
    source = {"name": "main", "path": write_jsonl("in.jsonl", records), "keep": "id"}
    job = {"tokenizer": "bytes", "output": "out", "sources": [source], "steps": CUT_AND_CHOOSE}
    cli("run", write_job(job | keys))
    cli("verify", "out", "--sources", "--all")


@pytest.mark.parametrize("label", ["split", "stream"])
def test_copies_that_a_map_sends_to_different_streams_have_one_survivor(label):
    step = {"map": lambda text, id: Document(**{label: f"side{id}"})}
    assert len(in_both_orders(TWINS, steps=[step], dedup="exact")) == 1


@pytest.mark.parametrize("dedup", ["none", "exact"])
def test_completions_that_differ_only_in_where_the_prompt_ends_have_one_order(dedup):
    records = [{"head": page[:cut], "tail": page[cut:]} for page in PAGES for cut in (3, 7)]
    source = {"prompt": "head", "completion": "tail"}
    assert len(in_both_orders(records, source=source, tokenizer=None, dedup=dedup)) == 1


@pytest.mark.parametrize("keys", [{"dedup": "exact"}, {"steps": ["dedup"]}])
def test_the_count_of_kept_records_is_the_same_when_one_copy_gives_more_documents(keys):
    step = {"map": lambda text, id: [text, text[::-1]][: 1 + id]}
    assert len(in_both_orders(TWINS[:2], source={"steps": [step]}, **keys)) == 1


def test_without_a_shuffle_the_first_copy_stays_whatever_is_kept():
    records = [{"text": page, "id": n} for n, page in enumerate(PAGES + PAGES[::-1])]
    file, keys = write_jsonl("in.jsonl", records), {"steps": ["dedup"], "shuffle": False}
    assert stored(build(file, source={"keep": "id"}, **keys)) == PAGES
    cli("verify", "out", "--sources", "--all")


@pytest.mark.parametrize("column", ["system", "tools"])
def test_keep_cannot_add_to_a_chat_that_a_map_makes_of_a_text(column):
    def to_chat(text):
        turns = [{"role": role, "content": text} for role in ("user", "assistant")]
        return Document(columns={"messages": turns})

    file = write_jsonl("in.jsonl", [{"text": "a", "system": "Be brief.", "tools": [{"name": "f"}]}])
    with pytest.raises(TokenloomError, match=f'line 1: keep names "{column}"'):
        build(file, source={"keep": column}, steps=[{"map": to_chat}], tokenizer=None)
