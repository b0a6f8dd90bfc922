import json
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import EOS, build, reference_ids, run_record, write_jsonl
from support.gpt2_encoding import gpt2_encoding
from transformers import AutoTokenizer

import tokenloom
from tokenloom import Document, JobError, Token, TokenloomError
from tokenloom.config.sections import TokenizerConfig
from tokenloom.tokenizers.find import resolve
from tokenloom.tokenizers.marked import mark, spelled, template_pieces, texts_and_tokens

SEP = "<file_sep>"
ADDING = {"name": "gpt2", "add": ["<other>", SEP]}
FORGERIES = [f"a {SEP} b", SEP, "\ue000\xff\xfe\0\ufdd0\ufdef", f"\xff{SEP}\xff", "plain"]


def separate(text):
    return Document([Token(SEP), text])


def tokens_of(texts, steps, tokenizer=ADDING, **keys):
    path = write_jsonl("in.jsonl", texts)
    data = build(path, steps=steps, tokenizer=tokenizer, shuffle=False, **keys)
    return [document.tokens.tolist() for document in data["train"].documents]


def separated(texts):
    return [[EOS + 2, *reference_ids(text), EOS] for text in texts]


@pytest.mark.parametrize("name", ["gpt2", "tiktoken:made"])
@pytest.mark.parametrize("special", ["text", "parse"])
@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_only_a_step_can_place_an_added_token(name, special, backend):
    gpt2_encoding()
    keys = ADDING | {"name": name, "special": special, "backend": backend}
    assert tokens_of(FORGERIES, [{"map": separate}], keys) == separated(FORGERIES)
    assert backend in json.dumps(run_record())


@pytest.mark.parametrize(
    "name", ["gpt2", "tiktoken:made", "bytes", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_transformers_gives_the_same_ids_with_the_saved_tokenizer(name):
    gpt2_encoding()
    texts = [Path(json.__file__).read_text(), "naïve 日本語  \n\n  x \n ", "12345 it's"]
    made = tokens_of(texts, [{"map": separate}], ADDING | {"name": name})
    saved = AutoTokenizer.from_pretrained("out/tokenizer")
    assert [ids[:-1] for ids in made] == [saved.encode(SEP + text) for text in texts]
    assert saved.convert_tokens_to_ids("<other>") >= len(saved) - 2


def test_added_tokens_widen_the_arrays():
    tokenizer = {"name": "bytes", "add": SEP}
    assert tokens_of(["a"], [{"map": separate}], tokenizer) == [[256, 97, 0]]
    assert tokenloom.open("out")["train"].documents[0].tokens.dtype == "uint16"


def test_text_after_a_token_gets_no_space_that_it_did_not_have():
    model = tokenizers.SentencePieceBPETokenizer()
    model.train_from_iterator(["one two three"], special_tokens=["<unk>", "</s>"])
    model.save("model.json")

    def between(text):
        return Document([text, Token(SEP), text])

    keys = {"name": "model.json", "eos": "</s>", "add": SEP}
    [ids] = tokens_of(["one two"], [{"map": between}], keys)
    assert tokenloom.open("out").decode(ids) == f"one two{SEP}one two</s>"


@pytest.mark.parametrize("options", [{"cache": True}, {"timeout": 60}])
def test_a_cached_or_isolated_map_places_its_tokens(options):
    steps = [{"map": separate, **options}, "dedup"]
    for _ in range(2):
        assert tokens_of(FORGERIES, steps) == separated(FORGERIES)
        steps.append({"use": "length", "min_chars": 1})


def test_a_batch_map_places_tokens():
    def some(text):
        return [[Token(SEP), each] if each == "a" else each for each in text.to_pylist()]

    assert tokens_of(["a", "b"], [{"map": some, "batch": True}]) == [[EOS + 2, 64, EOS], [65, EOS]]


def test_a_later_map_may_keep_the_text_or_put_more_around_it():
    def around(text):
        return Document([Token("<other>"), f"a{text}"])

    steps = [{"map": separate}, {"map": str.strip}, {"map": around}]
    assert tokens_of(["b"], steps) == [[EOS + 1, 64, EOS + 2, 65, EOS]]


@pytest.mark.parametrize(
    "step", [{"map": str.upper}, {"map": str.split}, {"map": lambda text: text * 2}, "dedup_lines"]
)
def test_a_later_step_that_would_lose_a_token_stops_the_run(step):
    texts = [f"Here is page number {n} of them.\nPlease read our terms.\n" for n in range(200)]
    with pytest.raises(TokenloomError, match=r"^in.jsonl, line \d+: [^:]* would lose them. Move"):
        tokens_of(texts, [{"map": separate}, step])


def test_a_text_that_spells_a_token_is_no_copy_of_one_that_has_it():
    def some(text):
        return text if SEP in text else separate(text)

    assert len(tokens_of(["a", f"{SEP}a"], [{"map": some}])) == 2


def test_a_dataset_of_documents_spells_the_tokens():
    data = build(write_jsonl("in.jsonl", ["a"]), steps=[{"map": separate}], tokenizer=None)
    assert data["train"].documents[0].text == f"{SEP}a"


def test_a_token_must_be_special():
    with pytest.raises(TokenloomError, match=r"line 1: .*<file_sep>.* under tokenizer.add"):
        tokens_of(["a"], [{"map": separate}], "gpt2")
    with pytest.raises(JobError, match=r'tokenizer.add: "the" is an ordinary token'):
        tokens_of(["a"], [], {"name": "gpt2", "add": "the"})


@pytest.mark.parametrize("special", ["text", "parse"])
def test_a_template_writes_an_added_token_and_a_message_does_not(special):
    chat = [{"role": "user", "content": SEP}, {"role": "assistant", "content": SEP}]
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }}<file_sep>{% endfor %}"
    source = {"messages": "messages", "template": template}
    keys = ADDING | {"special": special}
    [ids] = tokens_of([{"messages": chat}], [], keys, source=source)
    assert ids.count(EOS + 2) == 2
    with pytest.raises(TokenloomError, match="placed a token in a chat"):
        tokens_of([{"messages": chat}], [{"map": separate}], keys, source=source)


def test_a_template_is_cut_at_the_special_tokens_that_it_spells():
    spec = resolve(TokenizerConfig(**ADDING))
    pieces = template_pieces("<file_sep>{file}<b><|endoftext|>", spec)
    assert pieces == [Token(SEP), "{file}<b>", Token("<|endoftext|>")]
    assert template_pieces(SEP, None) == [SEP]


@given(st.lists(st.text() | st.sampled_from([Token(SEP), SEP, "\xff", "\xfe"])))
def test_marked_text_has_the_tokens_that_were_placed_and_no_others(pieces):
    marked = mark(pieces)
    assert len(texts_and_tokens(marked)[1]) == pieces.count(Token(SEP))
    assert spelled(marked).decode() == "".join(getattr(p, "string", p) for p in pieces)
