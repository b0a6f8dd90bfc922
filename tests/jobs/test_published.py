"""No ready job publishes what is private: markers are planted, and every file is searched for them."""

import json
import os
import shutil
import socket
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from support import ROOT, cli, texts, write_jsonl
from support.chat_server import serving
from support.classifiers import examples
from support.crawls import TEXTS, page, response, write_config, write_warc
from support.published import leaks

import tokenloom

PAGE = """The loom stood by the window of the old mill, where light came early.
A weaver would rise at dawn to thread it with wool from the hills.
Her children carried finished cloth down to market every second week.
Buyers came from distant towns and paid well for such careful work.
Nobody remembers now when that building finally closed its heavy doors."""
PRIVATE = f"{PAGE}\nThe number to call is marker-passage and the owner is marker-input."
MARKERS = [
    *("marker-input", "marker-passage", "marker-module", "marker-parameter", "marker-variable"),
    *("marker-path", "marker-host"),
]
STEP = """
from settings import KEY
def keep(text, auth, dsn):
    return bool(KEY and auth and dsn)
"""
CHAT_MODEL = "vars.model=HuggingFaceTB/SmolLM2-135M-Instruct"


def pages(data):
    write_jsonl(data / "0.jsonl", [PAGE, PRIVATE])
    return [f"vars.data={data}"]


def crawl(data):
    write_warc(data / "0.warc", [response(page(text)) for text in (PAGE, PRIVATE)])
    return [f"vars.data={data}"]


def multilingual(data):
    write_config("deu_Latn")
    shutil.move("configs", data.parent)
    german = TEXTS["deu_Latn"]
    private = f"{german}\nDie Nummer ist marker-passage und sie gehört marker-input."
    write_warc(data / "0.warc", [response(page(text)) for text in (german, private)])
    return [f"vars.data={data}", f"vars.configs={data.parent}/configs", "vars.tokenizer=bytes"]


def sft(data):
    chats = [
        [{"role": "user", "content": text}, {"role": "assistant", "content": "So it was."}]
        for text in (PAGE, PRIVATE)
    ]
    write_jsonl(data / "0.jsonl", [{"messages": chat} for chat in chats])
    return [f"vars.data={data}", CHAT_MODEL, "vars.seq_len=256"]


def dpo(data):
    pairs = [{"prompt": text, "chosen": " Yes.", "rejected": " No."} for text in (PAGE, PRIVATE)]
    write_jsonl(data / "0.jsonl", pairs)
    return [f"vars.data={data}", CHAT_MODEL]


def tldr(data):
    for split in ("train", "valid"):
        stories = (
            (PAGE, PRIVATE) if split == "train" else ["A source that is held out stays whole."]
        )
        posts = [{"prompt": f"{text}\nTL;DR: ", "label": "Wool."} for text in stories]
        write_jsonl(data / f"{split}.jsonl", posts)
    return [f"vars.data={data}"]


def quality(data):
    write_jsonl(data / "web/0.jsonl", examples(60, 0.4, 1))
    write_jsonl(data / "curated/0.jsonl", [*examples(60, 0.9, 2), PRIVATE])
    model = data / "quality.bin"
    cli("train-classifier", "--like", data / "curated", "--unlike", data / "web", "-o", model)
    return [f"vars.web={data}/web", f"vars.curated={data}/curated", f"vars.model={model}"]


def stack(data):
    job = yaml.safe_load((ROOT / "jobs/stack.yaml").read_text())
    for name in (source["name"] for source in job["sources"]):
        files = [f"{name}\n{text}" for text in (PAGE, PRIVATE)]
        (data / name).mkdir(parents=True)
        pq.write_table(pa.table({"content": files, "code": files}), data / name / "0.parquet")
    return [f"vars.data={data}", f"vars.chinese={data}/chinese-markdown"]


def repositories(data):
    for number, text in enumerate((PAGE, PRIVATE)):
        (data / "mill").mkdir(parents=True, exist_ok=True)
        (data / "mill" / f"{number}.md").write_text(text)
    return [f"vars.data={data}"]


def infill(data):
    for split in ("train", "test"):
        (data / split).mkdir(parents=True)
        private = ["marker-passage marker-input " * 20] * (20 if split == "test" else 0)
        files = private or [f"{n} {PAGE}" for n in range(40)]
        (data / split / "python.bin").write_text("".join(f"{text}\0" for text in files))
    return [f"vars.data={data}/train"]


def dialogue(data):
    for name, line in (("Mill", "The loom stood."), ("Call", "marker-passage marker-input")):
        (data / "EN" / name).mkdir(parents=True)
        (data / "EN" / name / "train.txt").write_text(f"[speaker001:] {line}\n[speaker002:] So.\n")
    rows = [f"EN/{name},en,True,1,2,5\n" for name in ("Mill", "Call")]
    (data / "metadata.csv").write_text(
        "".join(["dataset,language,spontaneous,conversations,turns,words\n", *rows])
    )
    (data / "groups.json").write_text("{}")
    return [f"vars.data={data}", "vars.tokenizer=bytes", "vars.block_size=127"]


def extraction(data):
    data.mkdir()
    lines = [json.dumps({"text": f"{start} {' '.join(texts(20))}"}) for start in (PAGE, PRIVATE)]
    (data / "00.jsonl").write_text("\n".join(lines) + "\n")
    rows = [f"{n},0,{n * (len(lines[0]) + 1)},-1,-1,0,0,0,200,1,201,1\n" for n in range(2)]
    (data / "index.csv").write_text("".join(rows))
    return [f"vars.data={data}", f"vars.index={data}/index.csv", "vars.md5=null"]


def rephrase(data):
    return [*pages(data), f"vars.url={os.environ['SERVER']}"]


def annotate(data):
    return [*rephrase(data), "vars.share=1"]


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with serving() as found:
        found.answer = lambda prompt: "Grade: 3"
        monkeypatch.setenv("SERVER", found.url)
        yield


INPUTS = {
    "repositories": repositories,
    "web": pages,
    "fineweb": pages,
    "annotate": annotate,
    "rephrase": rephrase,
} | {
    make.__name__: make
    for make in (crawl, multilingual, sft, dpo, tldr, quality, stack, infill, dialogue, extraction)
}


@pytest.mark.parametrize("name", sorted(job.stem for job in (ROOT / "jobs").glob("*.yaml")))
def test_a_ready_job_publishes_no_marker(name, tmp_path, monkeypatch):
    private, project = tmp_path / "marker-path", tmp_path / "project"
    private.mkdir()
    project.mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setattr(socket, "gethostname", lambda: "marker-host")
    monkeypatch.setenv("DATABASE", "marker-variable")
    Path("udfs").symlink_to(ROOT / "udfs")
    (private / "settings.py").write_text('KEY = "marker-module"\n')
    (private / "own.py").write_text(STEP)

    job = yaml.safe_load((ROOT / f"jobs/{name}.yaml").read_text())
    own = {"filter": f"{private}/own.py:keep", "auth": "marker-parameter"}
    own |= {"dsn": "${oc.env:DATABASE}", "cache": True}
    added = [own, {"use": "regex", "drop": "marker-passage"}]
    job["steps"] = [*added, *job.get("steps", [])]
    # A held-out source goes through no top-level filter, and a rewrite no longer has the marker.
    if name in ("extraction", "rephrase"):
        job["sources"][0]["steps"][:0] = job.pop("steps")
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    overrides = INPUTS[name](private / "marker-path-data")
    data = tokenloom.run("job.yaml", output="dataset", overrides=overrides, engine="inline")

    assert sum(source["kept"] for source in data.manifest["sources"].values())
    assert any(sample["reason"] == "regex.matched" for sample in data.dropped())
    assert leaks("dataset", [*MARKERS, str(tmp_path), str(ROOT)]) == {}
    kept_back = b"".join(f.read_bytes() for f in Path().glob("[do]*/**/*") if f.is_file())
    assert [marker for marker in MARKERS if marker.encode() not in kept_back] == []
