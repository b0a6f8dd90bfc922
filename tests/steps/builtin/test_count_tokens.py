import pytest
from support import build, reference_ids, stored, texts, write_jsonl
from support.repositories import BYTES, JOIN, files, joined

from tokenloom import Document, JobError
from tokenloom.tokenizers.base import Bytes

KEEP = {"keep": ["tokens"]}


@pytest.fixture
def tokenized(monkeypatch):
    """The size of each text that the tokenizer `bytes` is given."""
    sizes = []
    encode = Bytes.encode

    def watched(self, texts):
        sizes.extend(len(text.encode()) for text in texts.to_pylist())
        return encode(self, texts)

    monkeypatch.setattr(Bytes, "encode", watched)
    return sizes


def test_the_count_is_the_references_with_eos_and_changes_no_digest():
    path = write_jsonl("in.jsonl", texts(40))
    plain = build(path, tokenizer="gpt2").digest
    data = build(path, steps=["count_tokens"], tokenizer="gpt2", source=KEEP)
    assert data.digest == plain
    for document in data["train"].documents:
        assert document.columns["tokens"] == len(reference_ids(texts(40)[document.record])) + 1


def test_only_a_text_that_changes_is_tokenized_again(tokenized):
    def cut(text):
        return text[:2] if text.startswith("b") else text

    steps = ["count_tokens", "dedup", {"map": cut}]
    data = build(write_jsonl("in.jsonl", ["a" * 700, "b" * 900]), steps=steps)
    assert [size for size in tokenized if size in (2, 700, 900)] == [700, 900, 2]
    assert sorted(stored(data)) == ["a" * 700, "bb"]


def test_a_text_that_is_rearranged_later_gets_its_new_tokens():
    tokenizer = {"name": "bytes", "add": ["<fim_prefix>", "<fim_middle>", "<fim_suffix>"]}
    path = write_jsonl("in.jsonl", texts(40))
    due = build(path, steps=["fim"], tokenizer=tokenizer).digest
    assert build(path, steps=["count_tokens", "fim"], tokenizer=tokenizer).digest == due


def test_joined_documents_go_to_streams_by_their_length(tokenized):
    tier = {"use": "tier", "by": "tokens", "bounds": {0: "short", 500: "long"}, "column": "length"}
    data = joined(
        files(), steps=[JOIN, "count_tokens", tier], source={"stream": "{length}"}, tokenizer=BYTES
    )
    short, long = ([d.length for d in data[f"train/{n}"].documents] for n in ("short", "long"))
    assert max(short) < 500 <= min(long)
    assert sum(tokenized) < sum(short + long)


def test_a_chat_is_counted_with_its_template_and_arrays_as_they_are():
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}[end]{% endfor %}"
    template += "{% if add_generation_prompt %}[assistant]{% endif %}"
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    path = write_jsonl("chats.jsonl", [{"messages": turns}, {"messages": turns * 2}])
    data = build(
        path, steps=["count_tokens"], source=KEEP | {"messages": "messages", "template": template}
    )
    assert [d.columns["tokens"] for d in data["train"].documents] == [
        d.length for d in data["train"].documents
    ]

    def some_arrays(text):
        return Document(arrays={"input_ids": [1, 2, 3]}) if text == "set" else text

    data = build(
        write_jsonl("in.jsonl", ["set", "plain"]),
        steps=[{"map": some_arrays}, "count_tokens"],
        source=KEEP,
    )
    assert sorted((d.columns["tokens"], d.length) for d in data["train"].documents) == [
        (3, 3),
        (6, 6),
    ]


def test_it_needs_a_tokenizer():
    with pytest.raises(JobError, match="count_tokens takes one, and the job has none"):
        build(write_jsonl("in.jsonl", ["a"]), steps=["count_tokens"], tokenizer=None)
