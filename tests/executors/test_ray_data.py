"""Ray datasets in and out, and the pools of a stage, on one Ray with a logical GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import build, isolated, job_for, stored

pytestmark = [isolated, pytest.mark.slow]

STEPS = """
import os, time, ray, tokenloom

def log(name):
    given = ray.get_runtime_context().get_assigned_resources()
    with open(f"{name}.log", "a") as file:
        print(os.getpid(), given.get("CPU", 0), given.get("GPU", 0), file=file)

class Note:
    pass

def before(text):
    log("before")
    return tokenloom.Document(columns={"note": Note(), "varied": varied_for(text)})

def varied_for(text):  # Its type differs between units, and within some.
    return [None, 1, "a", {"b": [0.5]}, b"c"][int(text.split()[0].replace("poison", "0")) // 60]

def score(text, note, varied):
    log("score")
    assert isinstance(note, Note) and varied == varied_for(text)
    if text == "poison":
        open("poisoned", "w").close()
        raise ValueError("bad text")
    if os.path.exists("poisoned"):  # Neither an error nor Ctrl-C may leave this actor its GPU.
        open("stalled", "w").close()
        time.sleep(600)
    if not os.path.exists("died"):
        open("died", "w").close()
        os._exit(1)
    return text.upper()

def after(text):
    log("after")
"""
SCRIPT = """
import json, os, signal, threading, time, tokenloom

found = {{}}
rows = tokenloom.open("rows")["train"].to_ray()  # This starts a private Ray.
import ray
found["rows"] = [[int(n) for n in row["input_ids"]] for row in rows.take_all()]

def late_first(batch):
    time.sleep(0.5 * batch["text"][0].startswith("0 "))
    return batch

pages = tokenloom.open("pages")["train"].to_ray()
found["texts"] = [row["text"] for row in pages.take_all()]
items = [{{"text": text}} for text in found["texts"]]
data = ray.data.from_items(items, override_num_blocks=7).map_batches(late_first, batch_format="pandas")
job = {{"tokenizer": "bytes", "sources": [{{"name": "a", "data": data}}], "shuffle": False}}
found["digest"] = tokenloom.run(job, output="from-ray", engine="inline").digest
assert not data.context.execution_options.preserve_order

job = {job!r}
found["pools"] = tokenloom.run(job, output="out").digest
for name in ("before", "score", "after"):
    found[name] = sorted(set(open(f"{{name}}.log")))

def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)

def press_ctrl_c():
    wait_for(lambda: os.path.exists("stalled"))
    os.kill(os.getpid(), signal.SIGINT)

open("in/-.jsonl", "w").write('{{"text": "poison"}}')
try:
    tokenloom.run(job, output="out")
except tokenloom.TokenloomError as error:
    found["error"] = str(error)
    wait_for(lambda: ray.available_resources().get("GPU") == 1)

os.remove("in/-.jsonl")
if os.path.exists("stalled"):
    os.remove("stalled")
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=press_ctrl_c).start()
try:
    tokenloom.run(job, output="stopped")
except KeyboardInterrupt:
    wait_for(lambda: ray.available_resources().get("GPU") == 1)
json.dump(found, open("found.json", "w"))
"""


def test_ray_datasets_come_and_go_and_a_gpus_step_has_a_pool_to_itself(corpus):
    rows = build("in", "rows", pack={"seq_len": 32}, shard_tokens=3200)["train"].rows
    build("in", "pages", tokenizer=None, shuffle=False, shard_tokens=9000)
    in_order = build("in", "in-order", shuffle=False)
    shouted = build("in", "shouted", steps=[{"map": str.upper}]).digest
    steps = [{"map": "steps.py:before"}, {"map": "steps.py:score", "gpus": 1, "cache": False}]
    job = job_for("in", steps=[*steps, {"filter": "steps.py:after"}], tuning={"unit_bytes": 6000})
    Path("steps.py").write_text(STEPS)
    Path("script.py").write_text(SCRIPT.format(job=job))
    environment = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    done = subprocess.run(
        [sys.executable, "script.py"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(Path("found.json").read_text())

    assert found["rows"] == [row["input_ids"].tolist() for row in rows]
    assert (found["texts"], found["digest"]) == (stored(in_order), in_order.digest)
    assert found["pools"] == shouted
    actors = {name: [line.split() for line in found[name]] for name in ("before", "score", "after")}
    assert [{float(gpus) for *_, gpus in each} for each in actors.values()] == [{0}, {1}, {0}]
    assert len({pid for each in actors.values() for pid, *_ in each}) == sum(
        map(len, actors.values())
    )
    assert all(said in found["error"] for said in ("in/-.jsonl, line 1", "score", "bad text"))
