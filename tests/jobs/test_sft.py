import json
from pathlib import Path

import pytest
from support import ROOT, counts, write_jsonl
from transformers import AutoTokenizer

import tokenloom

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def sft(*settings):
    settings = [f"vars.model={MODEL}", "vars.seq_len=256", *settings]
    return tokenloom.run(
        ROOT / "jobs/sft.yaml", overrides=settings, engine="inline", overwrite=True
    )


def test_the_job_gives_the_librarys_tokens_from_sharegpt_and_from_alpaca():
    pairs = [("Which way does the weft run?", "Across."), ("And the warp?", "Along.")]
    pairs += [(f"Count {'x' * n}", "No.") for n in range(1, 60)] + pairs[:1]
    chats = [[{"from": "human", "value": q}, {"from": "gpt", "value": a}] for q, a in pairs]
    write_jsonl("chats/0.jsonl", [{"conversations": chat} for chat in chats])
    data = sft("vars.messages=conversations")
    assert counts(data, "chats") == (62, 61, {"duplicate": 1})
    library = AutoTokenizer.from_pretrained(MODEL)
    for document in (each for split in data for each in data[split].documents):
        asked, answer = pairs[document.record]
        chat = [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
        assert document.tokens.tolist() == library.apply_chat_template(chat)["input_ids"]
        trained = document.tokens[document.arrays["loss_mask"] == 1]
        assert data.decode(trained) == f"{answer}<|im_end|>"

    digest, records = data.digest, [{"instruction": q, "input": "", "output": a} for q, a in pairs]
    Path("alpaca.json").write_text(json.dumps(records, indent=2))
    with pytest.raises(tokenloom.TokenloomError, match="If these are questions and answers"):
        sft("vars.data=alpaca.json")
    assert sft("vars.data=alpaca.json", "vars.alpaca=true").digest == digest
