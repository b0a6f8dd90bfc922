import json
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EOS, build, reference_ids, source, write_jsonl

import tokenloom
from tokenloom import Document, JobError, Token, TokenloomError
from tokenloom.steps.builtin.fim import Fim
from tokenloom.tokenizers.marked import in_order, mark, spelled

PREFIX, MIDDLE, SUFFIX = TOKENS = ["<fim_prefix>", "<fim_middle>", "<fim_suffix>"]
ADDING = {"name": "gpt2", "add": [*TOKENS, "<file_sep>"]}
ALWAYS = {"use": "fim", "rate": 1}
LAYOUT = re.compile(f"{PREFIX}(.*){SUFFIX}(.*){MIDDLE}(.*)", re.DOTALL)
FILES = [
    *(file.read_text() for file in Path(json.__file__).parent.glob("*.py")),
    *(f"def f{n}():\r\n\treturn 'naïve 日本語 🧵' * {n}\n" for n in range(40)),
]


def written(texts, steps, **keys):
    keys = {"tokenizer": None, "shuffle": False} | keys
    data = build(write_jsonl("in.jsonl", texts), steps=steps, **keys)
    return [document.text for document in data["train"].documents]


def put_back(text):
    prefix, suffix, middle = LAYOUT.fullmatch(text).groups()
    return prefix + middle + suffix


def test_the_three_parts_in_order_are_the_file():
    assert list(map(put_back, written(FILES, [ALWAYS]))) == FILES


def test_each_part_is_tokenized_alone_and_no_text_forges_a_token():
    texts = [*FILES, f"a = '{MIDDLE}' + '<|endoftext|>'\n" * 9]
    data = build(write_jsonl("in.jsonl", texts), steps=[ALWAYS], tokenizer=ADDING, shuffle=False)
    for text, document in zip(texts, data["train"].documents, strict=True):
        ids = document.tokens.tolist()
        assert [id for id in ids if id >= EOS] == [EOS + 1, EOS + 3, EOS + 2, EOS]
        second, third = ids.index(EOS + 3), ids.index(EOS + 2)
        parts = ids[1:second], ids[third + 1 : -1], ids[second + 1 : third]
        assert "".join(map(data.decode, parts)) == text
        assert all(part == reference_ids(data.decode(part)) for part in parts)


def test_the_shares_are_as_asked_and_cuts_are_uniform_over_characters():
    texts = [f"{n:05}" + "a" * 45 + "織" * 50 for n in range(4000)]
    made = written(texts, [{"use": "fim", "rate": 0.75, "suffix_first": 0.2}])
    parts = [match.groups() for match in map(LAYOUT.fullmatch, made) if match]
    assert len(parts) / len(texts) == pytest.approx(0.75, abs=0.03)
    prefix_first = [each for each in parts if each[0]]
    assert len(prefix_first) / len(parts) == pytest.approx(0.8, abs=0.04)
    for lengths in zip(*(map(len, each) for each in prefix_first), strict=True):
        assert sum(lengths) / len(lengths) == pytest.approx(100 / 3, abs=2)


def test_the_cuts_depend_on_content_and_seed_alone():
    first = written(FILES, ["fim"])
    assert written(FILES[:9:-1], ["fim"]) == first[:9:-1]
    assert written(FILES, ["fim"], seed=1) != first


def test_a_text_is_rearranged_only_once():
    assert written(FILES, [ALWAYS, ALWAYS]) == written(FILES, [ALWAYS])


def test_earlier_tokens_stay_and_the_longest_text_between_them_is_cut():
    def named(text):
        return Document([Token("<file_sep>"), "name", Token("<file_sep>"), text])

    made = written(FILES, [{"map": named}, ALWAYS])
    assert [put_back(text.removeprefix("<file_sep>name<file_sep>")) for text in made] == FILES


def test_a_later_map_may_add_a_header_but_nothing_to_the_middle():
    made = written(FILES, [ALWAYS, {"map": lambda text: f"# name\n{text}"}])
    assert [put_back(text.removeprefix("# name\n")) for text in made] == FILES
    with pytest.raises(TokenloomError, match="would lose them"):
        written(FILES, [ALWAYS, {"map": lambda text: f"{text}# end"}])


def test_chats_and_completions_beside_the_code_stay_as_they_are():
    def to_chat(text):
        return Document(columns={"messages": chat})

    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}]
    sources = [
        source("code", ["a"]),
        source("chat", [{"messages": chat}], messages="messages"),
        source("made", ["b"], steps=[{"map": to_chat}]),
        source("completion", [{"p": "c", "c": "d"}], prompt="p", completion="c"),
    ]
    job = {"sources": sources, "steps": [ALWAYS], "dedup": "none"}
    documents = tokenloom.run(job, output="out", quiet=True)["train"].documents
    assert len(documents) == 4
    assert [document.source for document in documents if PREFIX in document.text] == ["code"]


def test_other_tokens_can_be_named():
    [text] = written(["a"], [ALWAYS | {"tokens": ["<P>", "<M>", "<S>"]}])
    assert text.replace("a", "") == "<P><S><M>"


@pytest.mark.parametrize(
    ("step", "keys", "message"),
    [
        ("fim", {"tokenizer": {"name": "gpt2", "add": PREFIX}}, f'add: ."{MIDDLE}", "{SUFFIX}"'),
        (ALWAYS | {"tokens": ["a", "a", "b"]}, {}, "three different"),
        (ALWAYS | {"cache": True}, {}, "Leave out cache"),
        ("fim", {"source": {"prompt": "text", "completion": "text"}}, "only plain text"),
    ],
)
def test_a_job_that_cannot_be_rearranged_is_refused_at_once(step, keys, message):
    with pytest.raises(JobError, match=message):
        written(["a"], [step], **keys)


def test_duplicates_and_splits_are_as_without_it():
    def splits(steps):
        path = write_jsonl("in.jsonl", [*FILES, *FILES, FILES[0] + "\n"])
        data = build(path, steps=steps, tokenizer=ADDING, splits={"valid": 0.3}, dedup="near")
        return Counter((split, d.record) for split in data for d in data[split].documents)

    assert splits(["fim"]) == splits([])


fractions = st.floats(0, 1, exclude_max=True)


@given(
    st.lists(st.text() | st.sampled_from([Token("<a>"), "\xff\xfe", MIDDLE]), max_size=4),
    st.lists(fractions, min_size=3, max_size=3),
)
def test_any_text_is_cut_between_characters_and_can_be_put_back(pieces, draw):
    marked = mark(pieces)
    made = Fim()(marked, draw)
    assert in_order(made) == marked
    assert len(spelled(made).decode()) - len(spelled(marked).decode()) in (0, len("".join(TOKENS)))
