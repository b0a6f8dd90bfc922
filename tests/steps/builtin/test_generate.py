"""`generate` against a server on loopback: what it makes of replies, and what it pays for."""

import asyncio
import email.utils
import itertools
import json
import os
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    MANY_BUCKETS,
    TOKENLOOM,
    build,
    cli,
    counts,
    job_for,
    run_record,
    s3_server,
    stored,
    wait_for,
    write_job,
    write_jsonl,
)
from support.chat_server import KEY, completion, error, serving

import tokenloom
from tokenloom import JobError, TokenloomError
from tokenloom.models.endpoint import Reply
from tokenloom.steps.builtin.generate import Generate, json_in, number_in
from tokenloom.tools.estimate.predict import predict

pytest.importorskip("openai")
PAGES = [f"page {n} of weft" for n in range(40)]
SMALL_UNITS = {"unit_bytes": 300, "block_bytes": 100}


@pytest.fixture
def server(in_a_folder_of_its_own, monkeypatch):
    monkeypatch.setattr("tokenloom.models.endpoint._FIRST_WAIT", 0.001)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for file in range(4):
        write_jsonl(f"in/{file}.jsonl", PAGES[file::4])
    with serving() as found:
        yield found


def step(server, **keys):
    return {"use": "generate", "url": server.url, "model": "m", "prompt": "{text}", **keys}


def run(server, job=(), path="in", **keys):
    return build(path, steps=[step(server, **keys)], **dict(job))


def test_a_reply_is_the_new_text_and_the_request_is_the_jobs(server):
    write_jsonl("one.jsonl", [{"text": "a {text} {x} \\1 ${y}", "topic": "looms"}])
    prompt = 'On {topic}, as {"a": {"b": 1}} or {{text}}: {text}'
    run(server, path="one.jsonl", prompt=prompt, system="Be brief.", request={"top_k": 5})
    asked = 'On looms, as {"a": {"b": 1}} or {text}: a {text} {x} \\1 ${y}'
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": asked}]
    assert server.requests == [{"model": "m", "messages": messages, "top_k": 5}]
    assert stored(tokenloom.open("out")) == [asked.upper()]


@given(text=st.text("{}text\\1 ", min_size=1), most=st.integers(1, 20))
def test_a_document_stays_text_in_the_prompt(text, most):
    made = Generate(url="http://127.0.0.1", model="m", prompt="<{text}>", max_chars=most)
    assert made.messages(text, {}) == [{"role": "user", "content": f"<{text[:most]}>"}]


def test_a_reply_is_paid_for_once_and_a_sampled_dataset_replays_with_the_server_off(server):
    numbers = itertools.count()
    server.answer = lambda prompt: f"{next(numbers)}"
    write_jsonl("in/copies.jsonl", PAGES[::3])
    digest = run(server, {"tuning": MANY_BUCKETS | SMALL_UNITS}).digest
    assert sorted(server.prompts) == sorted(PAGES)
    assert run_record()["calls"]["paid"] == {"calls": 40, "input_tokens": 400, "output_tokens": 120}
    server.stop()
    shutil.rmtree("in")
    write_jsonl("in/all.jsonl", PAGES[::-1] + PAGES[::3])
    others = {"url": f"{server.url}/other", "api_key": "new", "concurrency": 3, "max_calls": 0}
    assert run(server, **others, timeout=5).digest == digest
    assert run_record()["calls"]["reused"]["calls"] == 54
    data = run(server, {"source": {"keep": "n"}}, column="n", parse="number")
    assert {document.columns["n"] for document in data["train"].documents} == set(range(40))


@pytest.mark.parametrize(
    "change",
    [{"model": "n"}, {"system": "Hi"}, {"request": {"seed": 1}}, {"max_chars": 7}],
    ids=str,
)
def test_another_request_is_paid_for_again(server, change):
    run(server)
    run(server, **change)
    assert len(server.requests) == 80


FAULTS = {
    "cut_off": completion("half", "length"),
    "refused": completion(None, refusal="No."),
    "empty": completion("<think>4</think> "),
    "unparsable": completion("3 or 4"),
    "too_long": error(400, "This model's maximum context length is 8 tokens."),
    "failed": error(400, "Bad."),
}


def test_each_fault_drops_its_document_and_only_an_unpaid_call_is_made_again(server, capsys):
    faults = dict(zip(PAGES[5:], FAULTS.values(), strict=False))
    server.answer = lambda prompt: faults.get(prompt, "4")
    keys = {"column": "grade", "parse": "number"}
    data = run(server, {"parts": "store"}, **keys)
    assert counts(data) == (40, 34, {f"generate.{reason}": 1 for reason in FAULTS})
    assert "1 call failed, the last with: HTTP 400: Bad." in capsys.readouterr().err
    again = {"parts": "store", "run": {"overwrite": False}}
    assert run(server, again, **keys).digest == data.digest
    assert sorted(server.prompts[40:]) == sorted(PAGES[9:11])
    server.stop()
    assert run(server, {"parts": "store"}, **keys).digest == data.digest
    with serving() as mended:
        mended.answer = lambda prompt: "5"
        assert counts(run(mended, again, **keys))[1] == 36
        assert sorted(mended.prompts) == sorted(PAGES[9:11])


def test_prompts_that_were_too_long_get_their_replies_once_the_context_has_grown(server):
    server.answer = lambda prompt: FAULTS["too_long"] if prompt in PAGES[10:] else prompt
    again = {"run": {"overwrite": False}}
    for _ in range(2):
        assert counts(run(server, again)) == (40, 10, {"generate.too_long": 30})
    server.answer = lambda prompt: prompt
    assert sorted(stored(run(server, again))) == sorted(PAGES)
    assert {server.prompts.count(page) for page in PAGES[:10]} == {1}


def test_a_prompt_that_fails_is_asked_once_however_many_units_have_it(server):
    for file in range(4):
        write_jsonl(f"in/{file}.jsonl", [*PAGES[file::4], "bad"])
    server.answer = lambda prompt: error(400, "Bad.") if prompt == "bad" else prompt
    assert counts(run(server, {"tuning": SMALL_UNITS})) == (44, 40, {"generate.failed": 4})
    assert len(server.requests) == 41


@pytest.mark.parametrize("fault", [error(500, "Oops"), None, completion("half", "abort")], ids=str)
def test_a_passing_fault_is_tried_again(server, fault):
    server.answer = lambda prompt: fault if server.prompts.count(prompt) < 2 else prompt
    assert sorted(stored(run(server))) == sorted(PAGES)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
def test_no_call_begins_while_the_server_has_asked_to_wait(server, status, form):
    def answer(prompt):
        if len(server.requests) != 5:
            return prompt
        date = email.utils.formatdate(time.time() + 1.2, usegmt=True)
        if form == "milliseconds":
            return error(status, "Busy", retry_after_ms=200)
        return error(status, "Busy", retry_after=date if form == "date" else 0.2)

    server.answer = answer
    assert counts(run(server, concurrency=1))[1] == 40
    assert server.times[5] - server.times[4] >= 0.19


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (error(401, f"Incorrect API key: {KEY[:12]}***"), "refused the key"),
        (error(404, f"The model `m` does not exist for {KEY}."), 'no model "m"'),
        (error(400, "Invalid model name passed in"), 'no model "m"'),
        (error(429, "Out of credit", "insufficient_quota"), "no credit"),
        (error(429, "Tomorrow", retry_after=86400), "busy for over"),
        ((200, "<html>", {}), "no chat completion"),
        ((307, "", {"location": "/v2/chat/completions"}), "redirects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_key_model_or_address_stops_the_job_at_the_first_call(server, answer, message):
    server.answer = lambda prompt: answer
    with pytest.raises(TokenloomError, match=message) as raised:
        run(server, api_key=KEY)
    assert len(server.requests) == 1
    assert KEY[:12] not in str(raised.value)


def test_a_server_that_is_off_stops_the_job(server):
    server.stop()
    with pytest.raises(TokenloomError, match="cannot be reached"):
        run(server)


def test_a_proxy_or_another_address_in_the_environment_is_not_used(server, monkeypatch):
    with serving() as other:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, other.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        run(server)
    assert (len(server.requests), other.requests) == (40, [])


def test_a_run_in_which_most_calls_fail_stops_each_time_and_keeps_its_replies(server):
    server.answer = lambda prompt: prompt if prompt in PAGES[:8] else error(400, "No template")
    for _ in range(2):
        with pytest.raises(TokenloomError, match=r"most calls are failing.*No template"):
            run(server, concurrency=2)
    server.answer = lambda prompt: prompt
    assert counts(run(server))[1] == 40
    assert {server.prompts.count(page) for page in PAGES[:8]} == {1}


@pytest.mark.parametrize("command", ["run", "estimate"])
def test_a_server_that_fits_no_prompt_stops_the_job_and_is_asked_again_once_mended(server, command):
    server.answer = lambda prompt: FAULTS["too_long"]
    job = job_for("in", steps=[step(server)], output="out", parts="store")
    assert "prompts are too long" in cli(command, write_job(job), status=1).stderr
    server.answer = lambda prompt: prompt
    assert counts(run(server, {"parts": "store"}))[1] == 40


@pytest.mark.parametrize(
    ("text", "reply", "due"),
    [
        ("page", "<think>Hm.</think>\n\nNew.", "New."),
        ("page", "Hm.\n</think>\n\nNew.", "New."),
        ("page", "<think>Hm, and no end", None),
        ("page", "Write <think>so</think>.", "Write <think>so</think>."),
        ("Close with </think>.", "End with </think>.", "End with </think>."),
    ],
)
def test_reasoning_is_left_out_of_a_rewrite(text, reply, due):
    [made] = Generate("http://localhost/v1", "m", "{text}")(text, {}, Reply(reply))
    assert (None if made.drop else made.text) == due


def test_max_calls_is_never_passed_and_the_run_resumes(server):
    for done in (15, 30):
        with pytest.raises(TokenloomError, match="max_calls is reached"):
            run(server, {"tuning": SMALL_UNITS}, max_calls=15)
        assert len(server.requests) == done
    assert counts(run(server, max_calls=10))[1] == 40
    assert sorted(server.prompts) == sorted(PAGES)


@pytest.mark.parametrize("engine", ["inline", "local", pytest.param("ray", marks=pytest.mark.slow)])
def test_concurrency_is_the_jobs_total(server, engine):
    server.seconds = 0.1
    run(server, {"tuning": SMALL_UNITS, "run": {"engine": engine, "workers": 2}}, concurrency=13)
    assert (server.most_at_once, len(server.requests)) == (13, 40)


def test_a_kill_loses_only_the_calls_in_flight(server):
    server.seconds = 0.02
    write_jsonl("in/more.jsonl", [f"more {n}" for n in range(400)])
    job = write_job(job_for("in", steps=[step(server, concurrency=4)]))
    with subprocess.Popen([*TOKENLOOM, "run", job, "-o", "out"]) as running:
        wait_for(lambda: len(server.requests) > 30)
        running.kill()
    server.seconds = 0
    assert counts(run(server))[1] == 440
    assert len(server.requests) <= 444


def test_a_quota_pays_only_for_what_it_needs(server):
    source = {"take": "first", "quota": "13 documents"}
    server.answer = lambda prompt: "" if prompt == PAGES[4] else prompt
    data = run(server, {"source": source, "tuning": SMALL_UNITS})
    assert len(data["train"].documents) == 13
    assert 14 <= len(server.requests) <= 20


def test_the_key_is_in_no_file_and_no_message(server, monkeypatch):
    job = write_job(job_for("in", steps=[step(server)], parts="store", output="out"))
    server.answer = lambda prompt: error(400, f"Bad, {KEY}") if prompt == PAGES[4] else prompt
    said = [cli("run", job, "--set", f"steps.0.api_key={KEY}")]
    said.append(cli("run", job, env=os.environ | {"OPENAI_API_KEY": KEY}))
    assert "1 call failed" in said[1].stderr
    assert "0 calls paid for" in said[1].stdout
    assert "39 calls reused, with 390 input and 117 output tokens" in said[1].stdout
    assert server.keys == {KEY}
    assert not [done for done in said if KEY in done.stdout + done.stderr]
    assert not [f for f in Path().rglob("*") if f.is_file() and KEY.encode() in f.read_bytes()]


def test_a_rewrite_has_its_records_place_and_split_and_may_keep_the_original(server):
    def places(data):
        documents = ((name, each) for name in data for each in data[name].documents)
        return Counter((name, each.file, each.record) for name, each in documents)

    job = {"splits": {"valid": 0.4}}
    plain = places(build("in", "plain", **job))
    assert places(run(server, job)) == plain
    both = run(server, job, keep_original=True)
    assert places(both) == plain + plain
    assert sorted(stored(both) + stored(both, "valid")) == sorted([*PAGES, *map(str.upper, PAGES)])
    server.answer = lambda prompt: completion("half", "length")
    assert sorted(stored(run(server, model="n", keep_original=True))) == sorted(PAGES)


def chat(*contents):
    roles = itertools.cycle(["user", "assistant"])
    return [{"role": role, "content": each} for each, role in zip(contents, roles, strict=False)]


@pytest.mark.parametrize(
    ("record", "source", "keys", "due"),
    [
        ({"text": "why"}, {}, {}, chat("why", "WHY")),
        ({"q": "why"}, {"messages": "messages"}, {"prompt": "{q}?"}, chat("why?", "WHY?")),
        (
            {"question": "why"},
            {"messages": chat("{question}", "{answer}")},
            {"prompt": "Say {question}", "column": "answer"},
            chat("why", "SAY WHY"),
        ),
        ({"messages": chat("a")}, {"messages": "messages"}, {"prompt": None}, chat("a", "A")),
        (
            {"messages": chat("a", "b", "c", "old")},
            {"messages": "messages"},
            {"prompt": None},
            chat("a", "b", "c", "C"),
        ),
    ],
)
def test_a_reply_becomes_a_chats_answer(server, record, source, keys, due):
    tokenizer = "HuggingFaceTB/SmolLM2-135M-Instruct"
    write_jsonl("asked.jsonl", [record])
    write_jsonl("due.jsonl", [{"messages": due}])
    job = {"tokenizer": tokenizer, "source": source}
    data = run(server, job, "asked.jsonl", **{"column": "messages"} | keys)
    read = {"messages": "messages"}
    assert data.digest == build("due.jsonl", "due", read, tokenizer=tokenizer).digest
    cli("verify", "out", "--sources")


@pytest.mark.parametrize("sample", [None, 1000])
def test_an_estimate_announces_a_few_calls_keeps_them_and_counts_the_rest(server, sample, capsys):
    write_jsonl("in/more.jsonl", [f"more {n} of warp" for n in range(360)])
    job = job_for("in", steps=[step(server)], output="out", dedup="exact")
    first, second = (predict(job, sample=sample) for _ in range(2))
    assert "making 8 calls to m" in capsys.readouterr().err
    assert (len(server.requests), first["calls"]["made"], second["calls"]["made"]) == (8, 8, 0)
    assert (first["exact"], first["digest"]) == (False, None)
    close = 0.3 if sample else 0
    assert first["calls"]["calls"] == pytest.approx(392, rel=close)
    assert first["calls"]["input_tokens"] == pytest.approx(3920, rel=close + 0.05)
    assert first["sources"]["main"]["kept"] == pytest.approx(400, rel=close)
    data = tokenloom.run(job, engine="inline")
    assert len(server.requests) == 400
    assert {text for text in stored(data) if not text.isupper()} == set()
    after = predict(job, sample=sample)
    assert (after["calls"]["calls"], len(server.requests)) == (0, 400)
    assert after["digest"] == (None if sample else data.digest)


@pytest.mark.parametrize("later", [[], ["dedup", {"use": "normalize"}]], ids=str)
def test_checks_make_no_calls_and_a_takedown_clears_the_replies(server, later):
    build("in", steps=[step(server, api_key=KEY), *later], tuning=SMALL_UNITS)
    cli("verify", "out", "--sources")
    cli("verify", "out", "--sources", "--all")
    assert len(server.requests) == 40
    cli("remove", "out", "-o", "less", "--containing", "PAGE 7 OF")
    cli("prune", "out", "--exclude", "less/removed.txt")
    files = Path("out.work/parts").rglob("*.cache")
    assert not [file for file in files if b"PAGE 7 OF" in file.read_bytes()]
    assert "lacks the reply" in str(cli("verify", "out", "--sources", status=1))
    assert len(server.requests) == 40


def test_on_an_object_store_moved_documents_cost_no_request_each(server):
    pages = [f"more {n}" for n in range(1000)]
    with s3_server.serving() as s3:
        s3fs = pytest.importorskip("s3fs")
        s3fs.S3FileSystem(**s3.options).mkdir("bucket")
        job = {"parts": "s3://bucket/store", "storage_options": s3.options}
        digest = run(server, job, write_jsonl("a.jsonl", pages), concurrency=200).digest
        s3.requests.clear()
        assert run(server, job, write_jsonl("b.jsonl", pages[::-1])).digest == digest
        assert len([path for _, path in s3.requests if "/cache/" in path]) < 20
    assert len(server.requests) == 1000


def test_it_runs_where_an_event_loop_is_running_as_in_a_notebook(server):
    async def cell():
        return run(server)

    assert counts(asyncio.run(cell()))[1] == 40


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("4", 4),
        ("**Score: 3.5**", 3.5),
        ("-2.", -2),
        ("I would give it 4/5.", 4),
        ("On a scale of 0 to 5, it is a 2 out of 5", 2),
        ("It names 12 kings of 1066.\nEducational score: 1", 1),
        ("3\n\nIt has 2 examples.", 3),
        ("Grade: 2\nIt suits grade 5 pupils.", 2),
        ("2\nIt suits grade 5 pupils.", 2),
        ('{"total_score": 3, "kings": 12}', 3),
        ("Of its 12 kings, my rating is 4.", 4),
        ("It has upgrade 3 and 12 kings.", None),
        ("A score of 2, as it suits grade 5.", None),
        ("3 or 4", None),
        ("Score: 3-4", None),
        ("The mp3 is fine", None),
    ],
)
def test_a_number_is_taken_only_where_it_is_clear(reply, number):
    assert number_in(reply) == number


def test_json_may_stand_in_a_fence():
    value = {"topic": "looms", "grade": 3}
    assert json_in(json.dumps(value)) == json_in(f"So:\n```json\n{json.dumps(value)}\n```") == value
    assert json_in('{"topic": ') is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "localhost:8000"}, "url: give the server's address"),
        ({"url": "http://me:secret@localhost:8000/v1"}, "leave out the user"),
        ({"prompt": "Rate it."}, "write {text}"),
        ({"parse": "number"}, "needs a column"),
        ({"request": {"stream": True}}, 'leave out "stream"'),
        ({"cache": False}, "always cached"),
        ({"prompt": "{titel}"}, "titel"),
    ],
)
def test_a_wrong_step_is_refused_before_any_call(server, keys, message):
    with pytest.raises(JobError, match=message):
        run(server, **keys)
    assert server.requests == []
