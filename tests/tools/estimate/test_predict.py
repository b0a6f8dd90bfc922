"""Estimates against real runs of the same jobs."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from support import WORDS, job_for, reference_ids, write_job, write_jsonl
from typer.testing import CliRunner

import tokenloom
from tokenloom.cli.main import app
from tokenloom.tools.estimate.predict import predict

SAMPLE = 1e5


def uneven(count, seed=0):
    """Long and short texts, in regions that differ in both length and script."""
    draw = random.Random(seed)
    return [
        f"{n} "
        + " ".join(
            draw.choices(WORDS[region:], k=1 + int(draw.lognormvariate(3 + region % 3 / 2, 0.9)))
        )
        for n in range(count)
        for region in [n * 20 // count]
    ]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("data"), uneven(6000)
    for number in range(3):
        write_jsonl(folder / f"web/{number}.jsonl", texts[number * 2000 : (number + 1) * 2000])
    write_jsonl(folder / "books.jsonl", uneven(2500, 1))
    write_jsonl(folder / "few.jsonl", uneven(40, 2))
    pairs = [{"q": text[:40], "a": text[40:]} for text in texts[:1500]]
    write_jsonl(folder / "pairs.jsonl", pairs)
    chats = [
        [{"role": "user", "content": pair["q"]}, {"role": "assistant", "content": pair["a"]}]
        for pair in pairs
    ]
    write_jsonl(folder / "chats.jsonl", [{"messages": chat} for chat in chats])
    (folder / "chat.jinja").write_text(
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    (folder / "steps.py").write_text(
        "def halves(text):\n    return [text[: len(text) // 2], text[len(text) // 2 :]]\n"
    )
    return folder


NO_SHORT = {"use": "length", "min_chars": 100}
WEB, BOOKS = {"name": "web", "path": "web"}, {"name": "books", "path": "books.jsonl"}
FEW = {"name": "few", "path": "few.jsonl"}
ROWS = {"seq_len": 256}
JOBS = {
    "steps and splits": {
        "sources": [WEB | {"steps": [NO_SHORT]}],
        "splits": {"valid": 0.02, "test": 0.2},
        "pack": ROWS,
    },
    "sampled quotas": {
        "sources": [
            WEB
            | {
                "steps": [{"map": "steps.py:halves"}],
                "quota": {"train": "0.5 MB", "valid": "50 docs"},
            }
        ],
        "splits": {"valid": 0.1},
    },
    "first quotas": {
        "sources": [
            WEB | {"take": "first", "quota": {"test": "100k tokens", "train": "400k tokens"}}
        ]
    },
    "weights": {
        "sources": [WEB | {"weight": 1}, BOOKS | {"weight": 1}, FEW | {"split": "test"}],
        "streams": "per_source",
    },
    "budget": {"sources": [WEB | {"weight": 1}, BOOKS | {"weight": 3}], "budget": "2M tokens"},
    "best fit": {"sources": [WEB, BOOKS], "pack": ROWS | {"kind": "best_fit"}},
    "pad": {"sources": [WEB], "pack": ROWS | {"kind": "pad", "min_tail": 30}},
    "truncate": {"sources": [WEB], "pack": ROWS | {"kind": "pad", "overflow": "truncate"}},
    "completions": {
        "sources": [{"name": "qa", "path": "pairs.jsonl", "prompt": "q", "completion": "a"}],
        "pack": ROWS,
    },
    "chats": {
        "sources": [
            {"name": "qa", "path": "chats.jsonl", "messages": "messages", "template": "chat.jinja"}
        ]
    },
    "reference": {"sources": [WEB, BOOKS | {"reference": True}], "dedup": "exact"},
    "steps of all sources": {"sources": [WEB, BOOKS, FEW | {"split": "test"}], "steps": [NO_SHORT]},
    "documents": {
        "tokenizer": None,
        "sources": [WEB | {"weight": 1}, BOOKS | {"weight": 2}],
        "splits": {"valid": 0.05},
        "shard_tokens": 200_000,
    },
}


def numbers(tree, path=()):
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from numbers(value, (*path, key))
        elif not isinstance(value, str):
            yield (*path, key), value


def counts(info):
    return dict(numbers({key: info[key] for key in ("streams", "sources")}))


def run(job, output):
    return tokenloom.run(job, output=output, engine="inline", quiet=True)


@pytest.mark.parametrize("name", JOBS)
def test_every_count_of_a_run_is_near_its_estimate(name, data, tmp_path, monkeypatch):
    monkeypatch.chdir(data)
    job = {"tokenizer": "bytes", **JOBS[name]}
    result, made = predict(job, sample=SAMPLE), run(job, tmp_path / "out")
    assert not result["exact"] and result.keys() >= made.info().keys()
    assert result["arrays"] == made.info()["arrays"]
    estimates, errors = counts(result), counts(result["errors"])
    for path, true in counts(made.info()).items():
        if path[-1] != "duplicate":
            assert abs(estimates[path] - true) <= 2 * errors[path] + 1e-6, path
    for source in result["sources"].values():
        assert source["read"] == source["kept"] + sum(source["dropped"].values())
    # The bars must also be narrow enough to say something.
    measure = "tokens" if job["tokenizer"] else "documents"
    largest = max(result["streams"], key=lambda stream: result["streams"][stream][measure])
    assert errors["streams", largest, measure] < 0.3 * estimates["streams", largest, measure]
    size = sum(file["size"] for file in made.manifest["files"].values())
    assert result["bytes"]["output"] == pytest.approx(size, rel=0.2)


def test_the_bars_hold_about_as_often_as_they_claim(data):
    texts, steps = uneven(6000), [NO_SHORT]
    kept = [text for text in texts if len(text) >= 100]
    truth = {
        "read": len(texts),
        "kept": len(kept),
        "tokens": sum(len(t.encode()) + 1 for t in kept),
    }
    job, misses = job_for(data / "web", {"steps": steps}), []
    for seed in range(16):
        result = predict(job, sample=4e4, seed=seed)
        source, error = result["sources"]["main"], result["errors"]["sources"]["main"]
        misses += [abs(source[key] - true) / error[key] for key, true in truth.items()]
    assert sum(miss <= 1 for miss in misses) >= 0.88 * len(misses)
    assert sum(miss <= 1 / 3 for miss in misses) <= 0.7 * len(misses)  # 49% if they are right.


def test_the_tokens_are_those_of_the_jobs_tokenizer():
    texts = uneven(1500)
    job = job_for(
        write_jsonl("in.jsonl", texts), tokenizer={"name": "gpt2", "backend": "reference"}
    )
    result = predict(job, sample=SAMPLE)
    tokens = sum(len(reference_ids(text)) + 1 for text in texts)
    assert result["streams"]["train"]["tokens"] == pytest.approx(tokens, rel=0.03)


def test_a_small_input_gives_exactly_what_a_run_gives_and_writes_nothing(corpus):
    job = job_for("in", output="out", parts="parts", dedup="exact", splits={"valid": 0.1})
    result = predict(job | {"export": ["bin"]})
    assert [path.name for path in Path().iterdir()] == ["in"]
    for source in result["sources"].values():
        assert source.pop("dropped_shares") == {"duplicate": 15 / 300}
    info = run(job, "out").info()
    assert result["exact"] and {key: result[key] for key in info} == info
    assert not any(counts(result["errors"]).values())


def test_a_vast_budget_on_a_small_input_is_predicted_rather_than_built():
    write_jsonl("in.jsonl", uneven(300))
    result = predict(job_for("in.jsonl", {"weight": 1}, budget="12B tokens"))
    assert not result["exact"] and result["digest"] is None
    assert result["streams"]["train"]["tokens"] == pytest.approx(12e9, rel=0.01)


def test_a_small_first_quota_is_exact_whatever_lies_past_it():
    write_jsonl("in.jsonl", [*uneven(50), {"text": None}, *uneven(3000)])
    result = predict(job_for("in.jsonl", {"take": "first", "quota": "50 docs"}), sample=SAMPLE)
    assert result["exact"] and result["streams"]["train"]["documents"] == 50


def test_leaks_are_dropped_from_the_sample_too(data):
    write_jsonl("exam.jsonl", uneven(6000)[:1500])
    job = job_for(data / "web", decontaminate="exam.jsonl")
    result, true = predict(job, sample=5e5), run(job, "out").info()
    path = "sources", "main", "dropped", "contaminated"
    assert (
        abs(counts(result)[path] - counts(true)[path]) < 2 * counts(result["errors"])[path] < 1000
    )
    assert result["benchmarks"].keys() == true["benchmarks"].keys()


@pytest.mark.parametrize("sample", [SAMPLE, 1e8])
@pytest.mark.parametrize(
    ("source", "warning"),
    [
        ({"quota": "9M tokens"}, "cannot meet its train quota of 9,000,000 tokens"),
        ({"quota": "9M tokens", "take": "first"}, "cannot meet its train quota"),
        ({"steps": [{"use": "regex", "drop": "[0-9]"}]}, "100.0% of its records by regex"),
        ({"quota": "1k tokens"}, None),
    ],
)
def test_it_warns_of_short_quotas_and_greedy_filters(data, source, warning, sample):
    said = predict(job_for(data / "books.jsonl", source), sample=sample)["warnings"]
    assert any(warning in line for line in said) if warning else not any("drop" in s for s in said)


def test_slow_steps_get_a_smaller_sample_unless_one_is_asked_for(data, monkeypatch):
    monkeypatch.setattr("tokenloom.tools.estimate.sample._MOST_SECONDS", 0)
    job = job_for(data / "books.jsonl", {"steps": [NO_SHORT]})
    assert predict(job)["sample"]["main"]["bytes"] < 2e5
    assert predict(job, sample=1e8)["exact"]


def test_more_cores_shorten_a_long_job_until_its_units_run_out():
    from tokenloom.tools.estimate.extrapolate import Workload

    work = Workload(start_up=0, encode=8000, units=80, order=0, write=0, shards=1)
    assert [work.seconds(n)["encode"] for n in (1, 8, 80, 800)] == [8000, 1000, 100, 100]


def test_the_command_takes_settings_and_says_what_it_cannot_predict(data):
    job = write_job(job_for(data / "web", output="out"))
    flags = ["estimate", job, "--sample", "100kB", "--set", "dedup=exact", "--workers", "64"]
    text = CliRunner().invoke(app, flags).stdout
    assert "±" in text and "64 cores" in text and "- Duplicates:" in text
    first, again, other = (
        json.loads(CliRunner().invoke(app, [*flags, "--json", "--sample-seed", seed]).stdout)
        for seed in "001"
    )
    assert first["streams"] == again["streams"] != other["streams"]
    assert not Path("out").exists()
    wrong = CliRunner().invoke(app, ["estimate", job, "--sample", "5 tokens"])
    assert "--sample: '5 tokens' is not a size" in str(wrong.exception)


def test_it_starts_no_ray(corpus):
    script = (
        "import sys; from tokenloom.tools.estimate.predict import predict\n"
        "for size in 2e3, 1e8: predict('job.yaml', workers=64, sample=size)\n"
        "sys.exit('ray' in sys.modules)"
    )
    write_job(job_for("in"))
    subprocess.run([sys.executable, "-c", script], check=True)


CORPUS_STEPS = """
import os, tokenloom

class LongerHalf(tokenloom.CorpusStep):
    def emit(self, text):
        yield "all", len(text)

    def reduce(self, key, values):
        median = sorted(values)[len(values) // 2]
        return [value >= median for value in values]

    def apply(self, text, results):
        return text if results[0] else tokenloom.Document(drop="short")

def where(text):
    return tokenloom.Document(text, notes=["driver" if os.getpid() == {pid} else "worker"])

class OnGpu(tokenloom.Map):
    gpus = 1

    def __call__(self, text):
        return where(text)
"""


@pytest.fixture
def steps():
    Path("corpus_steps.py").write_text(CORPUS_STEPS.format(pid=os.getpid()))


def test_a_corpus_step_runs_on_the_sample_and_is_named_as_not_predicted(steps, monkeypatch):
    # On a busy machine the sample would shrink, and no longer be the whole of a small input.
    monkeypatch.setattr("tokenloom.tools.estimate.sample._MOST_SECONDS", 10**6)
    texts = [f"{n:04} " + "x" * (200 + n * 7919 % 100) for n in range(4000)]
    job = job_for(write_jsonl("in.jsonl", texts), steps=[{"use": "corpus_steps.py:LongerHalf"}])
    result = predict(job, sample=SAMPLE)
    assert result["sources"]["main"]["kept"] == pytest.approx(2000, rel=0.1)
    assert sum("LongerHalf saw only the sample" in line for line in result["unknown"]) == 1
    small = predict(job)
    assert small["sources"]["main"]["kept"] == 2000 and small["unknown"] == []


def test_a_line_that_several_probes_meet_is_not_taken_for_its_own_duplicate():
    texts = [*uneven(500), "long " * 40_000, *uneven(1000)[500:]]
    assert len(set(texts)) == len(texts)
    job = job_for(write_jsonl("in.jsonl", texts), steps=[{"use": "dedup", "kind": "exact"}])
    result = predict(job, sample=3e5)
    assert not result["exact"] and result["sources"]["main"]["dropped"] == {}
    tokens = sum(len(text.encode()) + 1 for text in texts)
    assert result["sources"]["main"]["tokens"] == pytest.approx(tokens, rel=0.05)
    assert any("dedup saw only the sample" in line for line in result["unknown"])


@pytest.mark.parametrize("sample", [SAMPLE, 1e8])
def test_a_cached_step_leaves_nothing_in_the_jobs_parts(data, sample):
    cached = {"map": f"{data}/steps.py:halves", "cache": True}
    job = job_for(data / "books.jsonl", {"steps": [cached]}, output="out", parts="parts")
    result = predict(job, sample=sample)
    assert result["streams"]["train"]["documents"] == pytest.approx(5000, rel=0.2)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(("step", "place"), [("where", "worker"), ("OnGpu", "driver")])
@pytest.mark.parametrize("sample", [SAMPLE, 1e8])
def test_steps_that_repay_it_run_on_all_cores_unless_they_need_a_gpu(
    data, steps, step, place, sample, monkeypatch
):
    monkeypatch.setattr("tokenloom.executors.choose.cores", lambda: 2)
    monkeypatch.setattr("tokenloom.executors.choose.LOCAL_SECONDS", 1e-6)
    source = {"steps": [{"map": f"corpus_steps.py:{step}"}]}
    job = job_for(data / "web", source, tuning={"unit_bytes": 100_000})
    [(note, count)] = predict(job, sample=sample)["sources"]["main"]["notes"].items()
    assert note.endswith(place) and count == pytest.approx(6000, rel=0.2)


@pytest.mark.parametrize("sample", ["100kB", "100MB"])
def test_a_job_with_no_tokenizer_is_described_without_tokens(data, sample):
    job = write_job(job_for(data / "web", {"weight": 1}, tokenizer=None))
    text = CliRunner().invoke(app, ["estimate", job, "--sample", sample]).stdout
    assert "An estimate: documents" in text and "bytes for a share of 100.0%" in text
    assert "token" not in text and "rows" not in text


def test_a_source_whose_steps_leave_nothing_for_its_weight_is_warned_of(data):
    source = {"steps": [{"use": "regex", "drop": "[0-9]"}], "weight": 1}
    said = predict(job_for(data / "web", source), sample=SAMPLE)["warnings"]
    assert any("has no tokens for train" in line for line in said)
