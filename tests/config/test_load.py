from pathlib import Path

import pytest

from tokenloom import JobError
from tokenloom.config.load import load_job

JOB = """
vars: {data: in, more: [a, b]}
tokenizer: gpt2
sources:
  - name: web
    path: ${vars.data}/*.jsonl
    steps: [{filter: f.py:f, least: 1}]
  - {name: wiki, path: "${vars.more}"}
splits: {valid: 5e-4}
export: [bin]
"""


def load(*overrides, text=JOB):
    Path("job.yaml").write_text(text)
    return load_job("job.yaml", overrides)


def test_variables_are_filled_in_after_the_overrides():
    job = load("vars.data=s3://bucket")
    assert [source.path for source in job.sources] == [["s3://bucket/*.jsonl"], ["a", "b"]]
    assert job.splits == {"valid": 0.0005}


def test_an_override_expands_a_shorthand_and_keeps_it():
    job = load("tokenizer.backend=reference", "export.bin.names.valid=val", "pack.seq_len=8")
    assert (job.tokenizer.name, job.tokenizer.backend) == ("gpt2", "reference")
    assert (job.export[0].format, job.export[0].options) == ("bin", {"names": {"valid": "val"}})
    assert (job.pack.kind, job.pack.seq_len) == ("concat", 8)


def test_an_override_takes_a_source_by_name_and_a_step_by_position():
    job = load("sources.wiki.path=*.parquet", "sources.web.steps.0.least=2.5")
    assert job.sources[1].path == ["*.parquet"]
    assert job.sources[0].steps[0].model_extra == {"least": 2.5}


@pytest.mark.parametrize(
    ("text", "value"),
    [("<|endoftext|>", "<|endoftext|>"), ("false", False), ("2", 2), ("[SEP]", "[SEP]")],
)
def test_a_token_can_be_given_on_the_command_line(text, value):
    assert load(f"tokenizer.eos={text}").tokenizer.eos == value


def test_a_dict_is_not_changed_and_its_paths_stay_literal():
    job = {"tokenizer": "gpt2", "sources": [{"name": "a", "path": "${odd}"}]}
    assert load_job(job, ["sources.a.text=body"]).sources[0].path == ["${odd}"]
    assert job["sources"] == [{"name": "a", "path": "${odd}"}]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("shufle=false", 'job.yaml: shufle: unknown key. Did you mean "shuffle"?'),
        ("sources.web.txt=body", 'sources.web.txt: unknown key. Did you mean "text"?'),
        ("tokenizer.bakend=fast", 'tokenizer.bakend: unknown key. Did you mean "backend"?'),
        ("sources.wbe.text=body", 'no entry "wbe". Did you mean "web"?'),
        ("seed=often", "seed: should be a valid integer"),
        ("splits.valid=1.5", "splits.valid: should be less than 1, not 1.5."),
        ("splits.train=0.5", 'leave out "train"'),
        ("splits={a: 0.5, b: 0.5}", "nothing for train"),
        ("splits={code: 0.5}", "'code' cannot name a split"),
        ("pack=concat", "needs seq_len"),
        ("pack={kind: stream, seq_len: 4}", "has no rows"),
        ("pack.seq_len=100000000", "at least one row"),
        ("sources.wiki.name=web", 'two are named "web"'),
        ("sources.wiki.stream=../up", "sources.wiki.stream: '../up' cannot be a name"),
        ("sources.web.steps.0.map=f.py:g", "sources.web.steps.0: a step needs exactly one"),
        ("sources.web.path=${vars.nope}", "vars.nope"),
        ("vars.dta=elsewhere", 'no such variable. Did you mean "data"?'),
        ("vars.dat=elsewhere", 'no such variable. Did you mean "data"?'),
        ("seed", "--set takes KEY=VALUE"),
    ],
)
def test_a_mistake_names_its_key(override, message):
    with pytest.raises(JobError) as error:
        load(override)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nsources: [\n", "job.yaml, line 3"),
        ("seed: 1\nseed: 2\n", "duplicate key"),
        ("- a\n", "a job is a mapping"),
        ("12\n", "not a job file"),
        ("", "job.yaml: sources: this key is required."),
    ],
)
def test_a_broken_file_is_named(text, message):
    with pytest.raises(JobError) as error:
        load(text=text)
    assert message in str(error.value)
