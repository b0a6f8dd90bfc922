"""Each fault ends in a clear error or the undisturbed digest, and in that digest once it is gone."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from support import (
    TOKENLOOM,
    build,
    cli,
    isolated,
    job_for,
    run_record,
    texts,
    wait_for,
    write_job,
    write_jsonl,
)

import tokenloom
from tokenloom import TokenloomError
from tokenloom.dataset.verify import problems
from tokenloom.runner import build as building
from tokenloom.storage.location import Location
from tokenloom.store.part import START, read_summary

KEYS = {"tuning": {"unit_bytes": 20_000}, "shard_tokens": 20_000, "splits": {"valid": 0.1}}
CAREFUL = {"overwrite": False}

# Runs a job once for each change that it makes to a folder, and kills it just before that change.
KILLER = """
import itertools, os, shutil, signal, sys
import tokenloom

# Each fork would otherwise import, and set up, all that a first run needs.
tokenloom.run("job.yaml", output="first", engine="inline", quiet=True)

def doom(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir") and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

for left in itertools.count():
    out = f"killed/{left}"
    if os.path.exists("old"):
        shutil.copytree("old", out)
    if not os.fork():
        sys.addaudithook(doom)
        tokenloom.run("job.yaml", output=out, engine="inline", overwrite=True, quiet=True)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


@pytest.fixture
def undisturbed(corpus):
    return build("in", "undisturbed", **KEYS).digest


@pytest.mark.slow
@pytest.mark.parametrize("over_another", [False, True])
def test_a_run_that_is_killed_at_any_moment_leaves_a_whole_dataset_or_none(
    undisturbed, over_another
):
    if over_another:
        build("in", "old", shard_tokens=30_000, export={"format": "bin", "names": {"train": "x"}})
    write_job(job_for("in", export="bin", **KEYS))
    subprocess.run([sys.executable, "-c", KILLER], check=True)
    build("in", "whole", export="bin", **KEYS)
    expected = {file.relative_to("whole") for file in Path("whole").rglob("*") if file.is_file()}

    outputs, reused = [out for out in Path("killed").iterdir() if out.suffix != ".work"], set()
    assert len(outputs) > 30
    for out in outputs:
        parts, sealed = (
            len(list(Path(f"{out}.work/parts").glob("*.part"))),
            (out / "manifest.json").exists(),
        )
        if sealed:
            assert not problems(Location.of(out), tokenloom.open(out).manifest)
        data = build("in", out, export="bin", run={"overwrite": sealed and over_another}, **KEYS)
        assert data.digest == undisturbed
        assert not problems(Location.of(out), data.manifest)
        assert {f.relative_to(out) for f in out.rglob("*") if f.is_file()} == expected, out
        if not sealed:
            assert run_record(out)["parts"]["reused"] == parts
            reused.add(parts)
    assert max(reused) == 3


def damage(part, how):
    data = bytearray(part.read_bytes())
    if how == "cut":
        del data[len(data) // 2 :]
    else:
        [chunk] = read_summary(Location.of(part), len(data)).chunks
        start, stop, *_ = (-60, 0, 0) if how == "summary" else getattr(chunk, how)
        data[(start + stop) // 2] ^= 4
    part.write_bytes(data)


@pytest.mark.parametrize("how", ["cut", "table", "payload", "values", "summary"])
def test_a_part_that_was_damaged_between_runs_is_made_again(undisturbed, how):
    build("in", "first", parts="store", **KEYS)
    damage(min(Path("store").glob("*.part")), how)
    assert build("in", parts="store", **KEYS).digest == undisturbed
    assert run_record()["parts"] == {"made": 1, "reused": 2}


@pytest.mark.parametrize("how", ["cut", "payload", "values"])
@pytest.mark.parametrize("gather_bytes", [0, 2**30])
def test_a_part_that_is_damaged_during_a_run_stops_it(undisturbed, monkeypatch, how, gather_bytes):
    def write(*arguments, write=building.write_shards):
        damage(min(Path("out.work/parts").glob("*.part")), how)
        return write(*arguments)

    keys = KEYS | {"tuning": KEYS["tuning"] | {"gather_bytes": gather_bytes}}
    with monkeypatch.context() as patch, pytest.raises(TokenloomError, match=r"\.part is damaged"):
        patch.setattr(building, "write_shards", write)
        build("in", **keys)
    assert not Path("out/manifest.json").exists()
    assert build("in", run=CAREFUL, **keys).digest == undisturbed


@pytest.mark.parametrize("which", range(3))
def test_damage_is_named_even_by_a_shard_that_leaves_that_part_to_another_to_check(
    corpus, monkeypatch, which
):
    def write(writer, packed, corpus, *others, write=building.write_shards):
        payload = corpus.catalog.chunks[which].payload
        part = Path(str(payload.location))
        data = bytearray(part.read_bytes())
        buffer = pa.py_buffer(data)
        files = pa.ipc.open_stream(buffer[payload.start :]).read_all()["file"].chunk(0).buffers()[1]
        start = files.address - buffer.address
        data[start : start + files.size] = b"\x01" * files.size
        part.write_bytes(data)
        return write(writer, packed, corpus, *others)

    monkeypatch.setattr(building, "write_shards", write)
    with pytest.raises(TokenloomError, match=r"\.part is damaged"):
        build("in", **KEYS)


def test_damage_is_named_when_a_dropped_document_is_read_back(monkeypatch):
    def sample(plan, parts, corpus, *others, sample=building._samples):
        payload = corpus.catalog.chunks[0].payload
        part = Path(str(payload.location))
        data = bytearray(part.read_bytes())
        data[data.index(START.encode(), payload.start)] ^= 4
        part.write_bytes(data)
        return sample(plan, parts, corpus, *others)

    write_jsonl("in.jsonl", ["twice", "twice"])
    monkeypatch.setattr(building, "_samples", sample)
    with pytest.raises(TokenloomError, match=r"\.part is damaged"):
        build("in.jsonl", dedup="exact")


@pytest.mark.parametrize("change", ["append", "truncate", "delete"])
def test_an_input_that_changes_during_the_run_stops_it(undisturbed, change):
    file, pending = Path("in/1.jsonl"), [change]
    before = file.read_bytes()

    def meddle(text):
        if pending and pending.pop():
            file.write_bytes(before * 2 if change == "append" else before[:5000])
            if change == "delete":
                file.unlink()

    with pytest.raises(TokenloomError, match=r"in/1\.jsonl changed during the run"):
        build("in", source={"steps": [{"filter": meddle}]}, **KEYS)
    file.write_bytes(before)
    assert build("in", run=CAREFUL, **KEYS).digest == undisturbed


def test_a_second_run_is_refused_and_a_dead_ones_lock_does_not_block(undisturbed):
    Path("wait.py").write_text(
        "import time\ndef wait(text): open('waiting', 'w'); time.sleep(300)\n"
    )
    job = write_job(job_for("in", {"steps": [{"filter": "wait.py:wait"}]}, **KEYS))
    with subprocess.Popen([*TOKENLOOM, "run", job, "-o", "out"]) as first:
        try:
            wait_for(Path("waiting").exists)
            with pytest.raises(TokenloomError, match="out: another run is writing here"):
                build("in", **KEYS)
        finally:
            os.kill(first.pid, signal.SIGKILL)
    assert build("in", run=CAREFUL, **KEYS).digest == undisturbed


@isolated
@pytest.mark.parametrize(
    ("kilobytes", "tuning"),
    [(400, {}), (1500, {}), (1500, {"gather_bytes": 0, "group_bytes": 10**5})],
)
def test_a_full_disk_is_named_and_the_rerun_resumes(kilobytes, tuning):
    write_jsonl("in.jsonl", [text * 6 for text in texts(900)])
    keys = {"tuning": {"unit_bytes": 100_000, **tuning}, "shard_tokens": 100_000}
    job = write_job(job_for("in.jsonl", output="disk/out", **keys))
    Path("disk").mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "tmpfs", "disk"], check=True
    )
    try:
        said = cli("run", job, status=1).stderr
        assert "this may need about" in said
        assert "the disk is full" in said.splitlines()[-1]
        assert not Path("disk/out/manifest.json").exists()
        subprocess.run(["mount", "-o", "remount,size=20m", "disk"], check=True)
        assert build("in.jsonl", "elsewhere", **keys).digest in cli("run", job).stdout
        assert run_record("disk/out")["parts"]["reused"] > 0
    finally:
        subprocess.run(["umount", "--lazy", "disk"], check=True)
