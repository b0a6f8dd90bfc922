"""The ready job, and the pairs' tokens against those that TRL's own trainer makes."""

import json
import math
import random
from pathlib import Path

import huggingface_hub.constants
import pytest
from support import ROOT, build, counts, write_jsonl
from support.manual import example
from support.trainers import reader

import tokenloom

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ARRAYS = ("prompt_ids", "chosen_ids", "rejected_ids")


def user(text):
    return {"role": "user", "content": text}


def answer(text, **more):
    return {"role": "assistant", "content": text, **more}


def stored(data, stream="train"):
    return [[each.arrays[name].tolist() for name in ARRAYS] for each in data[stream].documents]


def ready_job(*settings):
    records = [
        {
            "conversations": [{"from": "human", "value": f"What is {n} and {n}?"}],
            "chosen": {"from": "gpt", "value": f"It is {2 * n}."},
            "rejected": {"from": "gpt", "value": "Who knows? " * (1 + 500 * (n == 7))},
        }
        for n in [*range(20), 3]
    ]
    write_jsonl("preferences/0.jsonl", records)
    settings = ["vars.prompt=conversations", *settings]
    return tokenloom.run(ROOT / "jobs/dpo.yaml", overrides=settings, engine="inline")


def test_the_job_drops_copies_and_long_pairs_and_renders_the_rest():
    data = ready_job()
    assert counts(data, "pairs") == (21, 19, {"duplicate": 1, "too_long": 1})
    for document in (each for stream in data.values() for each in stream.documents):
        prompt, chosen, rejected = (data.decode(document.arrays[name]) for name in ARRAYS)
        n = document.record
        assert prompt.endswith(f"user\nWhat is {n} and {n}?<|im_end|>\n<|im_start|>assistant\n")
        assert (chosen, rejected) == (f"It is {2 * n}.<|im_end|>\n", "Who knows? <|im_end|>\n")


@pytest.fixture(scope="module")
def trl():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield reader("trl")


@pytest.fixture(scope="module")
def tokenizer(trl):
    """On the tokenizer.json as it is, which AutoTokenizer would rebuild."""
    transformers = reader("transformers")
    loaded = transformers.AutoTokenizer.from_pretrained(MODEL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_file=huggingface_hub.hf_hub_download(MODEL, "tokenizer.json"),
        chat_template=loaded.chat_template,
        eos_token=loaded.eos_token,
        bos_token=loaded.bos_token,
    )


def tiny_model():
    transformers = reader("transformers")
    transformers.set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=49152, num_attention_heads=1, **sizes)
    return transformers.LlamaForCausalLM(config)


def config(trl, **more):
    return trl.DPOConfig("trained", use_cpu=True, bf16=False, report_to=[], **more)


def trls(trl, tokenizer, records, **more):
    """The trainer, once it has tokenized the records itself."""
    dataset = reader("datasets").IterableDataset.from_generator(lambda: iter(records))
    models = {"model": tiny_model(), "ref_model": tiny_model()}
    args = config(trl, max_steps=1, **{"max_length": None} | more)
    return trl.DPOTrainer(**models, args=args, train_dataset=dataset, processing_class=tokenizer)


def assert_as_in_trl(trl, tokenizer, records, keys=MODEL, **source):
    source = {"chosen": "chosen", "rejected": "rejected", **source}
    data = build(write_jsonl("in.jsonl", records), source=source, tokenizer=keys, shuffle=False)
    rows = trls(trl, tokenizer, records).train_dataset
    assert stored(data) == [[row[name] for name in ARRAYS] for row in rows]
    return data


def triples():
    """Prompts and sides whose tokens often merge, and that often begin alike."""
    draw, pieces = random.Random(0), [*"ab  \n.é🙂", "the", " the", "ing", "12"]

    def text():
        return "".join(draw.choices(pieces, k=draw.randrange(6)))

    return [(f"Say {text()}", text(), text()) for _ in range(150)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "form",
    [
        lambda p, c, r: {"prompt": p, "chosen": c, "rejected": r},
        lambda p, c, r: {"chosen": p + c, "rejected": p + r},
        lambda p, c, r: {"prompt": [user(p)], "chosen": [answer(c)], "rejected": [answer(r)]},
        lambda p, c, r: {
            "chosen": [user(p), answer("a"), user(c), answer(c)],
            "rejected": [user(p), answer("a"), user(c), answer(r)],
        },
    ],
    ids=["strings", "strings without a prompt", "chats", "chats without a prompt"],
)
def test_each_of_trls_forms_gets_trls_tokens(trl, tokenizer, form):
    assert_as_in_trl(trl, tokenizer, [form(*each) for each in triples()])


@pytest.mark.slow
def test_strings_get_trls_bos_and_eos_and_can_hold_control_tokens(trl, tokenizer, monkeypatch):
    record = {"prompt": "Hi", "chosen": " there<|im_end|>", "rejected": " you"}
    assert_as_in_trl(trl, tokenizer, [record])
    templated = record | {"prompt": "<|im_start|>user\nHi<|im_end|>\n"}
    assert_as_in_trl(trl, tokenizer, [templated], {"name": MODEL, "special": "parse"})
    monkeypatch.setattr(tokenizer, "add_bos_token", True)
    data = assert_as_in_trl(trl, tokenizer, [record], {"name": MODEL, "bos": True})
    assert stored(data)[0][0][0] == tokenizer.bos_token_id


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3", "qwen2_5", "llama3_1", "gptoss"])
def test_tools_reasoning_and_variables_get_trls_tokens(trl, tokenizer, monkeypatch, name):
    template = Path(trl.__file__).with_name("chat_templates") / f"{name}.jinja"
    source = template.read_text().replace("strftime_now(", '"2024-07-26" or strftime_now(')
    monkeypatch.setattr(tokenizer, "chat_template", source)
    call = {"type": "function", "function": {"name": "sky", "arguments": {"city": "Oslo"}}}
    about = {"city": {"type": "string", "description": "Where."}}
    function = {"name": "sky", "description": "Looks up.", "parameters": {"properties": about}}
    common = {
        "prompt": [{"role": "system", "content": "Be brief."}, user("Rain?")],
        "chosen": [answer("", tool_calls=[call])],
        "rejected": [answer("Perhaps.")],
        "tools": json.dumps([{"type": "function", "function": function}]),
        "chat_template_kwargs": {},
    }
    thought = dict.fromkeys(["reasoning_content", "thinking"], "Clouds.")
    records = [
        common,
        common | {"chosen": [answer("Yes.", **thought)], "tools": "[]"},
        common | {"chat_template_kwargs": {"enable_thinking": False, "date_string": "1 May"}},
    ]
    keys = {"name": MODEL, "special": "parse"}
    data = assert_as_in_trl(trl, tokenizer, records, keys, template=source)
    apart = [r | {"system": "Be brief.", "prompt": "Rain?"} for r in records]
    keys_of_source = {"chosen": "chosen", "rejected": "rejected", "template": source}
    again = build(write_jsonl("b.jsonl", apart), "b", keys_of_source, tokenizer=keys, shuffle=False)
    assert again.digest == data.digest


@pytest.mark.slow
def test_truncating_gives_the_batch_that_trls_max_length_gives(trl, tokenizer):
    records = [{"prompt": p, "chosen": c, "rejected": r} for p, c, r in triples()]
    source, pack = (
        {"chosen": "chosen", "rejected": "rejected"},
        {"seq_len": 6, "overflow": "truncate"},
    )
    path = write_jsonl("in.jsonl", records)
    data = build(path, source=source, tokenizer=MODEL, shuffle=False, pack=pack)
    assert (
        counts(data)[2]["nothing_to_train_on"]
        and data.info()["sources"]["main"]["notes"]["truncated"]
    )
    trainer = trls(trl, tokenizer, records, max_length=6)
    expected = trainer.data_collator(list(trainer.train_dataset))
    trainer.data_collator.max_length = None
    batch = trainer.data_collator(list(data["train"].to_torch()))
    assert {k: v.tolist() for k, v in batch.items()} == {k: v.tolist() for k, v in expected.items()}


@pytest.mark.slow
def test_the_manuals_trainer_learns_from_the_export(trl, tokenizer, monkeypatch):
    datasets = reader("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").absolute())
    data = ready_job("output=out")
    exported = datasets.load_dataset("out/export/parquet")["train"]
    assert [[row[name] for name in ARRAYS] for row in exported] == stored(data)
    assert data["train"].to_datasets().to_list() == exported.to_list()

    code = example("trl.DPOTrainer")
    tiny_model().save_pretrained("tiny")
    args = config(trl, max_steps=4, learning_rate=0.05, logging_steps=1, save_strategy="no")
    exec(code, names := {"model": "tiny", "tokenizer": tokenizer, "args": args})
    losses = [entry["loss"] for entry in names["trainer"].state.log_history if "loss" in entry]
    assert losses[0] == pytest.approx(math.log(2), abs=1e-3)
    assert losses[-1] < 0.9 * losses[0]
