"""A tokenizer's folder as transformers reads it: its templates, and the tokens that they write."""

import json
from pathlib import Path

import pytest
from support import build, cli, write_jsonl
from tokenizers import AddedToken, Tokenizer, models, normalizers
from transformers import AutoTokenizer

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]
BOS, EOS = 129, 130


def template(start="", end="{{ eos_token }}"):
    return (
        f"{start}{{% for m in messages %}}{{{{ m.role }}}}:{{{{ m.content }}}}{end}{{% endfor %}}"
    )


def folder(files=(), normalized=False, **config):
    """A token for each ASCII character. With `normalized`, it is like Llama 2's first files."""
    tokenizer = Tokenizer(models.BPE({chr(n): n for n in range(128)} | {"▁": 128}, []))
    if normalized:
        tokenizer.normalizer = normalizers.Prepend("▁")
    tokenizer.add_tokens(
        [AddedToken(s, special=True, normalized=normalized) for s in ("<s>", "</s>")]
    )
    ends = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    own = {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": json.dumps(ends | config)}
    for name, text in (own | dict(files)).items():
        Path("own", name).parent.mkdir(parents=True, exist_ok=True)
        Path("own", name).write_text(text)


def run(*records, **source):
    path = write_jsonl("in.jsonl", records or [{"messages": CHAT}])
    return build(path, source={"messages": "messages", **source}, tokenizer="own", shuffle=False)


def tokens(data):
    return [document.tokens.tolist() for document in data["train"].documents]


def test_templates_in_files_come_before_the_configurations():
    files = {
        "chat_template.jinja": template("File "),
        "additional_chat_templates/tool_use.jinja": template("{{ tools | tojson }}"),
        "additional_chat_templates/terse.jinja": template("Terse "),
    }
    folder(files, chat_template=template("Config "))
    theirs = AutoTokenizer.from_pretrained("own").apply_chat_template
    data = run({"messages": CHAT}, {"messages": CHAT, "tools": TOOLS})
    assert tokens(data) == [theirs(CHAT)["input_ids"], theirs(CHAT, TOOLS)["input_ids"]]
    assert bytes(tokens(data)[0][:4]) == b"File"
    Path("own").rename("gone")  # The dataset has its own copy.
    cli("verify", "out", "--sources")
    Path("gone").rename("own")
    assert tokens(run(template="terse")) == [theirs(CHAT, chat_template="terse")["input_ids"]]


def test_a_token_that_only_the_configuration_adds_is_one_token_and_is_trained_on():
    added = {"131": {"content": "<|end|>", "special": True}}
    folder(added_tokens_decoder=added, chat_template=template(end="<|end|>"))
    data = run()
    theirs = AutoTokenizer.from_pretrained("own")
    assert tokens(data) == [theirs.apply_chat_template(CHAT)["input_ids"]]
    arrays = data["train"].documents[0].arrays
    assert arrays["input_ids"][arrays["loss_mask"] == 1].tolist() == [*b"Yes", 131]
    assert data.vocab_size == len(theirs)


def test_an_eos_that_the_normalizer_would_hide_is_still_that_token():
    folder(normalized=True, chat_template=template())
    [ids] = tokens(run())
    assert (ids.count(EOS), ids[-1], ord("<") in ids) == (2, EOS, False)


def test_control_tokens_that_the_tokenizer_lacks_are_named(capsys):
    folder(chat_template=template())
    run()
    assert "Warning" not in capsys.readouterr().err
    run(template=template(end="<|eot_id|>"))
    assert "the chat template writes <|eot_id|>, which" in capsys.readouterr().err


@pytest.mark.parametrize("source", [{}, {"prompt": "p", "completion": "c"}])
def test_a_parsed_text_that_has_its_bos_or_eos_gets_no_second(source):
    folder()
    halves = [(bos + "a", "b" + eos) for bos in ("", "<s>") for eos in ("", "</s>")]
    path = write_jsonl("in.jsonl", [{"p": p, "c": c, "text": p + c} for p, c in halves])
    data = build(path, source=source, tokenizer={"name": "own", "special": "parse", "bos": True})
    assert tokens(data) == [[BOS, *b"ab", EOS]] * 4
