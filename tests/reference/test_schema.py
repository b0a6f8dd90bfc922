import json

import pytest
import yaml
from jsonschema import Draft7Validator
from support import ROOT, write_job

from tokenloom.config.load import load_job
from tokenloom.errors import JobError

SCHEMA = json.loads((ROOT / "jobs/job.schema.json").read_text())
JOBS = [*sorted(ROOT.glob("jobs/*.yaml")), ROOT / "tokenloom/tools/starter/first/job.yaml"]


def job(keys="", source=""):
    own = {"name": "a", "path": "in"} | yaml.safe_load(f"{{{source}}}")
    return {"tokenizer": "bytes", "sources": [own]} | yaml.safe_load(f"{{{keys}}}")


def complaints(keys):
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(keys)]


def test_it_is_a_valid_schema_in_which_every_key_has_a_description():
    Draft7Validator.check_schema(SCHEMA)
    for model in (SCHEMA, *SCHEMA["definitions"].values()):
        assert all(entry["description"] for entry in model.get("properties", {}).values())


@pytest.mark.parametrize("file", JOBS, ids=lambda file: file.stem)
def test_every_ready_job_names_the_schema_and_meets_it(file):
    assert file.read_text().startswith("# yaml-language-server: $schema=job.schema.json\n")
    assert complaints(yaml.safe_load(file.read_text())) == []


@pytest.mark.parametrize(
    "keys",
    [
        job("tokenizer: {name: gpt2, bos: false, eos: 3, pad: <pad>, revision: 2024}"),
        job("pack: stream, dedup: near, on_error: skip, export: bin, decontaminate: a.jsonl"),
        job("pack: {seq_len: 8}, dedup: {threshold: 0.8}, on_error: {max_share: 0.1}"),
        job("export: [bin, {format: npy, md5: x}, {format: bin, options: {a: 1}}]"),
        job("export: {format: bin, names: {valid: val}}, decontaminate: null, budget: null"),
        job("decontaminate: [a, {path: [b, c], ignore: x, format: tsv}], budget: 12B"),
        job("decontaminate: {path: b}, budget: 1000, shard_tokens: '1_000'"),
        job("budget: {count: 5, unit: tokens}"),
        job(source="path: [a, b], keep: id, format: jsonl, quota: 1.5 MiB"),
        job(source="format: {kind: txt, per: line}, quota: {train: 5 docs, take: first}"),
        job(source="quota: null, name: 2024, keep: [id, url]"),
        job(source="use: 'f.py:Own', anything: 1"),
        job(source="steps: [c4, 'f.py:Own', {filter: 'f.py:f', least: 3}, {map: 'f.py:f'}]"),
        job(source="steps: [{use: regex, drop: x}, {use: length, min_words: 3, gpus: 0}]"),
        job("vars: {n: 8}, seed: '${vars.n}', pack: {seq_len: '${vars.n}'}"),
        job(
            "vars: {p: {kind: pad, seq_len: 4}, v: 0.1}, pack: '${vars.p}', splits: {a: '${vars.v}'}"
        ),
        job("vars: {s: c4, t: first}", "steps: ['${vars.s}'], take: '${vars.t}', quota: 1 doc"),
        job("vars: {n: 8}", "steps: [{use: length, min_words: '${vars.n}'}]"),
    ],
)
def test_what_the_model_accepts_the_schema_does(keys):
    load_job(write_job(keys))
    assert complaints(keys) == []


@pytest.mark.parametrize(
    "keys",
    [
        job("sed: 1"),
        job("seed: many"),
        job("shuffle: sometimes"),
        job("tokenizer: {name: gpt2, eso: 1}"),
        job("tokenizer: {eos: 1}"),
        job("pack: tight"),
        job("pack: {seq_len: 0}"),
        job("pack: {kind: pad, seq_len: 4, arrays: {a: {lenght: 1}}}"),
        job("dedup: {kind: exact, scop: all}"),
        job("decontaminate: [{path: a, wrods: 3}]"),
        job("splits: {valid: 2}"),
        job("tuning: {fanout: 3}"),
        job("sources: []"),
        job("sources: [{name: a}]"),
        job(source="txet: body"),
        job(source="format: {knid: csv}"),
        job(source="quota: {train: lots}"),
        job(source="quota: {train: 5}"),
        job(source="steps: [{filter: 'f.py:f', map: 'f.py:g'}]"),
        job(source="steps: [{least: 3}]"),
    ],
)
def test_what_the_model_refuses_the_schema_does(keys):
    with pytest.raises(JobError):
        load_job(write_job(keys))
    assert complaints(keys)


@pytest.mark.parametrize(
    "step", ["gohper", "{use: length, min_word: 3}", "{use: c4, min_sentences: x}", "{use: sample}"]
)
def test_built_in_steps_and_their_parameters_are_checked(step):
    assert complaints(job(source=f"steps: [{step}]"))
