"""No command loses sight of a text because `fim` has cut it."""

import random
from pathlib import Path

import pytest
from support import build, cli, write_jsonl

import tokenloom

TOKENS = ["<P>", "<M>", "<S>"]
FIM = {"use": "fim", "rate": 1, "tokens": TOKENS}
ADDING = {"name": "gpt2", "add": TOKENS}
_draw = random.Random(0)
TEXTS = [" ".join(f"wé{_draw.randrange(10**6)}" for _ in range(30)) for _ in range(12)] + ["a b c"]
either_kind = pytest.mark.parametrize("tokenizer", [ADDING, None], ids=["tokens", "documents"])


def built(tokenizer, steps=(FIM,), out="out", **keys):
    return build(
        write_jsonl("in.jsonl", TEXTS), out, steps=list(steps), tokenizer=tokenizer, **keys
    )


@either_kind
@pytest.mark.parametrize("loose", [False, True])
def test_search_finds_a_text_across_its_cuts(tokenizer, loose):
    data = built(tokenizer)
    for number, text in enumerate(TEXTS[:4]):
        [match] = data.search(text[1:-1] if not loose else text, loose=loose)["matches"]
        assert match["record"] == data["train"].documents[match["document"]].record
        assert match["record"] == number + data.search(TEXTS[0])["matches"][0]["record"]


def test_a_match_has_the_position_of_its_token_also_in_packed_rows_and_through_an_index():
    data = built({"name": "bytes", "add": TOKENS}, pack={"kind": "best_fit", "seq_len": 64})
    stored = list(data["train"].tokens)
    for _ in range(2):
        for text in TEXTS[:-1]:
            for start in (0, 100, 200):
                [match] = data.search(text[start:])["matches"]
                assert stored[match["position"]] == text[start:].encode()[0]
        cli("index", "out")
        data = tokenloom.open("out")


@either_kind
@pytest.mark.parametrize("before", [[], [{"use": "normalize", "form": "NFD"}]])
def test_a_removed_file_stays_out_of_any_later_run(tokenizer, before):
    built(tokenizer, [*before, FIM])
    where = f"text == 'a b c' or '{TEXTS[0][2:9]}' in text"
    cli("remove", "out", "-o", "left", "--where", where)
    assert len(tokenloom.open("left")["train"].documents) == len(TEXTS) - 2
    again = built(None, [], "again", exclude=["left/removed.txt"], shuffle=False)
    assert [document.text for document in again["train"].documents] == TEXTS[1:-1]


@either_kind
def test_prune_finds_a_passage_across_the_cuts_of_a_stored_part(tokenizer):
    built(tokenizer, parts="store")
    Path("private.txt").write_text(TEXTS[3])
    assert list(Path("store").rglob("*.part"))
    cli("prune", "store", "--exclude", "{passages: private.txt}")
    assert not list(Path("store").rglob("*.part"))


def test_a_dataset_of_tokens_is_read_back_as_the_files():
    built(ADDING)
    again = build("out", "again", tokenizer=None)
    assert sorted(document.text for document in again["train"].documents) == sorted(TEXTS)


def test_decontamination_and_exclude_see_the_text_in_order():
    Path("benchmark.txt").write_text(TEXTS[0])
    Path("private.txt").write_text(TEXTS[1])
    keys = {"decontaminate": {"path": "benchmark.txt"}, "exclude": [{"passages": "private.txt"}]}
    assert len(built(ADDING, **keys)["train"].documents) == len(TEXTS) - 2
