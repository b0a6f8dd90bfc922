"""Jobs without a tokenizer, against plain Python, pyarrow, `datasets` and the same job with one."""

import hashlib
import html
import json
import pickle
import struct
from pathlib import Path
from unittest.mock import Mock

import datasets
import fsspec
import pyarrow.parquet as pq
import pytest
from support import MANY_BUCKETS, cli, counts, stored, texts, write_jsonl

import tokenloom
from tokenloom import Document, JobError, TokenloomError
from tokenloom.dataset.verify import problems
from tokenloom.sinks import documents as sink
from tokenloom.storage.commit import OwnedFolder

CALL = {"type": "function", "function": {"name": "weave", "arguments": {"z": None, "a": [1.5]}}}
TOOLS = [{"name": "weave", "parameters": {"z": {"default": None}, "a": {}}}]
CHATS = [
    {
        "chat": [
            {"role": "user", "content": "Naïve 織機?", "name": "ann"},
            {"role": "assistant", "tool_calls": [CALL], "reasoning": "hm", "weight": 1},
            {"role": "tool", "content": "12", "extra": "[1]"},
            {"role": "assistant", "content": "Twelve.", "weight": 0, "extra": {"k": None}},
        ],
        "tools": TOOLS,
    },
    {"chat": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", "p": 1}]},
    {"chat": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!", "p": 0.5}]},
]
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}[{{ m.role }}]{{ m.reasoning }}{{ m.content }}"
    "{{ m.tool_calls | default([]) | tojson }}[end]{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
PAIRS = [{"q": f"Question {n}: ", "a": "yes " * n} for n in range(1, 9)]


def source(name="main", path="in", **keys):
    return {"name": name, "path": path, **keys}


def run(*sources, out="out", engine="inline", limit=None, **keys):
    job = {"sources": list(sources) or [source()], **keys}
    return tokenloom.run(job, output=out, engine=engine, limit=limit, overwrite=True)


def rows(folder):
    files = sorted(Path(folder).rglob("*.parquet"))
    return [row for file in files for row in pq.read_table(file).to_pylist()]


def texts_of(data, stream="train"):
    return [document.text for document in data[stream].documents]


def plain_digest(data):
    """As docs/reference/format.md specifies it, given the documents of each shard."""

    def canonical(value):
        return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()

    def sha256(documents, table):
        messages = [d.messages and canonical(d.messages) for d in documents]
        total = b""
        for name in data.manifest["content"]:
            values = messages if name == "messages" else table[name].to_pylist()
            values = [value.encode() if isinstance(value, str) else value for value in values]
            if any(value is not None for value in values):
                lengths = (struct.pack("<q", -1 if v is None else len(v)) for v in values)
                total += name.encode() + b"".join(lengths) + b"".join(filter(None, values))
        return hashlib.sha256(total).hexdigest()

    streams = {}
    for name, stream in data.items():
        documents, streams[name] = iter(stream.documents), []
        for table in map(pq.read_table, sorted(Path(data.path, name).glob("*.parquet"))):
            streams[name].append({"texts": sha256([next(documents) for _ in table[0]], table)})
    return hashlib.sha256(canonical(streams)).hexdigest()


def test_the_shards_are_parquet_with_the_text_the_kept_columns_and_the_origin():
    records = [{"text": t, "n": n, "source": "x", "tags": [n]} for n, t in enumerate(texts(40))]
    write_jsonl("in/a.jsonl", [*records, {"text": ""}])
    data = run(source(keep=["n", "source", "tags"]), shuffle=False)
    assert pq.read_table("out/train/00000.parquet").to_pylist() == [
        {"text": r["text"], "n": n, "kept_source": "x", "tags": f"[{n}]"}
        | {"source": "main", "file": "in/a.jsonl", "record": n}
        for n, r in enumerate(records)
    ]
    assert counts(data) == (41, 40, {"empty": 1})
    assert data["train"].documents[-1].columns == {"n": 39, "source": "x", "tags": "[39]"}
    [shard] = data.manifest["streams"]["train"]["shards"]
    assert shard["bytes"] == sum(len(record["text"].encode()) for record in records)
    assert data.info()["format_version"] == 2


def halves(text):
    return [Document(text[: len(text) // 2]), Document(text[len(text) // 2 :])]


B = source("b", "b.jsonl")
JOBS = {
    "plain": ([], {"seed": 3}),
    "splits": ([], {"splits": {"valid": 0.2, "tiny": 1e-9}}),
    "streams": ([source(), B], {"streams": "per_source", "splits": {"valid": 0.2}}),
    "dedup": ([source(), B], {"dedup": "near"}),
    "reference": ([source(), B | {"reference": True}], {"dedup": "exact"}),
    "steps": ([source(), B], {"steps": [{"use": "dedup"}, {"map": halves}]}),
    "quota": ([source(quota={"train": "9 kB"})], {}),
    "first": ([source(take="first", quota={"test": "1 kB", "train": "9 kB"})], {}),
    "weights": ([source(weight=1), B | {"weight": 3}], {}),
    "repeats": ([source(weight=1), B | {"weight": 3}], {"budget": "90000 bytes"}),
    "limit": ([], {"limit": 50}),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_job_chooses_and_orders_as_it_does_with_a_tokenizer_of_bytes(name, corpus):
    write_jsonl("b.jsonl", [*corpus[:20], *texts(60, seed=1)])
    sources, keys = JOBS[name]
    data = run(*sources, **keys, shard_tokens=4000)
    in_tokens = {"budget": "90000 tokens"} if "budget" in keys else {}
    tokens = run(*sources, **keys | in_tokens, out="tokens", tokenizer="bytes")
    assert list(data) == list(tokens)
    for stream in data:
        assert [row["text"] for row in rows(f"out/{stream}")] == stored(tokens, stream)
        ours, theirs = (
            [(d.source, d.file, d.record, d.epoch, d.content_hash) for d in each[stream].documents]
            for each in (data, tokens)
        )
        assert ours == theirs
    assert counts(data) == counts(tokens)
    assert [(s["reason"], s["text"]) for s in data.dropped()] == [
        (s["reason"], s["text"]) for s in tokens.dropped()
    ]
    assert data.digest == plain_digest(data)
    assert problems(data.folder, data.manifest) == []
    many = run(*sources, **keys, shard_tokens=4000, out="many", tuning=MANY_BUCKETS)
    assert (many.digest, many.info()) == (data.digest, data.info())


def test_the_digest_is_the_same_for_any_engine_layout_and_parquet(corpus, monkeypatch):
    digest = run(shard_tokens=9000).digest
    assert run(shard_tokens=9000, engine="local", tuning=MANY_BUCKETS).digest == digest
    write_jsonl("one.jsonl", [{"text": text, "n": 1} for text in reversed(corpus)])
    monkeypatch.setattr(sink, "_ROW_GROUP_BYTES", 500)
    assert run(source(path="one.jsonl", keep=["n"]), shard_tokens=9000).digest == digest
    write_jsonl("one.jsonl", [corpus[0] + "!", *corpus[1:]])
    assert run(source(path="one.jsonl"), shard_tokens=9000).digest != digest


@pytest.mark.slow
def test_ray_gives_the_same_digest(corpus):
    assert run(engine="ray", tuning=MANY_BUCKETS).digest == run().digest


def test_a_document_larger_than_a_shard_stays_whole():
    written = ["a", "b" * 5000, "c" * 999, "d" * 1000, "e" * 3000, "f"]
    data = run(source(path=write_jsonl("in.jsonl", written)), shard_tokens=1000, shuffle=False)
    assert texts_of(data) == written
    assert all(shard["documents"] for shard in data.manifest["streams"]["train"]["shards"])


def test_a_job_that_keeps_nothing_is_still_a_dataset(corpus):
    data = run(source(steps=[{"use": "length", "min_chars": 10**6}]))
    assert (texts_of(data), counts(data)[1]) == ([], 0)
    assert "train is empty" in cli("show", "out").stdout
    assert "No document was kept" in cli("report", "out", "-o", "-").stdout


def test_a_dataset_in_a_remote_store_is_written_read_and_taken_by_a_job(corpus, tmp_path):
    url = f"memory://{tmp_path.name}/out"
    data, local = run(out=url, shard_tokens=9000), run(shard_tokens=9000)
    assert (data.digest, data["train"].documents[-1]) == (
        local.digest,
        local["train"].documents[-1],
    )
    assert run(source(path=url), out="again", shard_tokens=9000).digest == local.digest
    fsspec.filesystem("memory").rm(url, recursive=True)


def test_one_document_is_read_without_the_rest_of_its_shard(corpus, monkeypatch):
    monkeypatch.setattr(sink, "_ROW_GROUP_BYTES", 2000)
    documents, expected = run(shard_tokens=20_000)["train"].documents, rows("out/train")
    read, original = [], pq.ParquetFile.read_row_group
    monkeypatch.delattr(pq.ParquetFile, "read")
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda *a, **k: read.append(original(*a, **k)) or read[-1]
    )
    assert documents[200].text == expected[200]["text"]
    assert 0 < sum(map(len, read)) < 20
    copy = pickle.loads(pickle.dumps(documents))
    assert [copy[n].text for n in range(300)] == [row["text"] for row in expected]
    assert documents[-3:] == list(documents)[-3:]


def mixed_job(**keys):
    return run(
        source("chats", write_jsonl("chats.jsonl", CHATS), messages="chat"),
        source("pairs", write_jsonl("pairs.jsonl", PAIRS), prompt="q", completion="a"),
        source("pages", write_jsonl("pages.jsonl", ["A page."])),
        **{"shuffle": False, **keys},
    )


def test_chats_and_completions_keep_their_structure_and_every_key():
    data = mixed_job()
    chats, pairs, [page] = (data["train"].documents[n:m] for n, m in ((0, 3), (3, 11), (11, 12)))
    assert json.dumps([d.messages for d in chats], sort_keys=True) == json.dumps(
        [record["chat"] for record in CHATS], sort_keys=True
    )
    assert [d.tools for d in chats] == [TOOLS, None, None]
    assert [{"q": d.prompt, "a": d.completion} for d in pairs] == PAIRS
    assert [d.text for d in pairs] == [pair["q"] + pair["a"] for pair in PAIRS]
    assert (page.text, page.messages, page.prompt) == ("A page.", None, None)
    assert data.digest == plain_digest(data)
    assert mixed_job(tuning=MANY_BUCKETS | {"unit_bytes": 50}).digest == data.digest
    shown = cli("show", "out", "-n", "4").stdout
    assert "   [assistant: reasoning]\n| hm\n" in shown
    assert "   [prompt]\n| Question 1: \n   [completion]\n| yes \n" in shown


def test_columns_that_only_dropped_documents_had_do_not_change_the_digest():
    keys = {"messages": "chat", "take": "first", "quota": {"train": "2 documents"}}
    both = run(source(path=write_jsonl("both.jsonl", CHATS[::-1]), **keys))
    kept = run(source(path=write_jsonl("kept.jsonl", CHATS[:0:-1]), **keys), out="kept")
    assert both.digest == kept.digest


@pytest.mark.parametrize("streams", ["merged", "per_source"])
def test_datasets_loads_the_splits_and_nothing_else(streams, corpus):
    job = {
        "sources": [
            source(),
            source("c", write_jsonl("c.jsonl", CHATS), messages="chat", split="all"),
        ],
        "splits": {"held-out": 0.2, "none": 1e-9},
        "streams": streams,
        "dedup": "exact",
        "shard_tokens": 9000,
        "export": "documents",
    }
    data = tokenloom.run(job, output="out", engine="inline", keep_parts=True)
    assert Path("out/duplicates").exists() and Path("out.work/parts").exists()
    loaded = datasets.load_dataset("out", cache_dir="cache")
    assert sorted(loaded) == ["all_", "held_out", "train"]
    for name, split in (("train", "train"), ("held_out", "held-out")):
        assert list(loaded[name]["text"]) == [row["text"] for row in rows(f"out/{split}")]
    assert sum(map(len, loaded.values())) == len(set(corpus)) + len(CHATS)
    for row in loaded["all_"]:
        messages = [{k: v for k, v in m.items() if v is not None} for m in row["messages"]]
        assert messages == CHATS[row["record"]]["chat"]
    assert problems(data.folder, data.manifest) == []


@pytest.mark.parametrize(
    ("records", "first", "second"),
    [
        (texts(50), {}, {}),
        (CHATS, {"messages": "chat"}, {"messages": "messages"}),
        (
            PAIRS,
            {"prompt": "q", "completion": "a"},
            {"prompt": "prompt", "completion": "completion"},
        ),
    ],
    ids=["text", "chats", "completions"],
)
def test_tokenizing_in_a_second_job_gives_what_one_job_does(records, first, second):
    path, keys = write_jsonl("in.jsonl", records), {"tokenizer": "gpt2"}
    template = {"template": TEMPLATE} if "messages" in first else {}
    run(source(path=path, **first), out="documents", shard_tokens=2000)
    direct = run(source(path=path, **first, **template), out="direct", **keys)
    later = run(source(path="documents", **second, **template), out="later", **keys)
    ours, theirs = (
        [
            {name: array.tolist() for name, array in d.arrays.items()}
            for d in data["train"].documents
        ]
        for data in (later, direct)
    )
    assert ours == theirs
    assert len(ours) >= 2 and ("loss_mask" in ours[0]) == bool(first)
    assert later.digest == direct.digest


def test_another_job_reads_one_split_and_none_of_the_other_files(corpus, capsys):
    keys = {"splits": {"valid": 0.2, "none": 1e-9}, "dedup": "exact", "export": "documents"}
    other = source("b", write_jsonl("b.jsonl", texts(40, seed=1)))
    first = run(source(), other, out="outs/first", streams="per_source", **keys)
    write_jsonl("outs/more.jsonl", ["One more."])

    def read(path="outs/first", **keys):
        return texts_of(run(source(path=path, **keys), shuffle=False))

    train = texts_of(first, "train/b") + texts_of(first, "train/main")
    capsys.readouterr()
    assert read() == train
    assert "skipping" not in capsys.readouterr().err
    assert read(hub_split="valid") == texts_of(first, "valid/b") + texts_of(first, "valid/main")
    assert read(hub_split="valid/b") == read("outs/first/valid/b") == texts_of(first, "valid/b")
    assert read("outs") == read("outs/*") == [*train, "One more."]
    with pytest.raises(JobError, match=r'no split "vaild".*Did you mean "valid"'):
        read(hub_split="vaild")
    with pytest.raises(JobError, match='no documents in "none"'):
        read(hub_split="none")
    with pytest.raises(JobError, match="is also this job's output"):
        run(source(path="outs/first"), out="outs/first")
    Path("outs/first/train/b/00000.parquet").unlink()
    with pytest.raises(TokenloomError, match=r"train/b/00000\.parquet is missing"):
        read()


@pytest.mark.parametrize("path", ["outs/first", "outs", "outs/first/train", "outs/*/train/*"])
def test_an_unfinished_dataset_is_never_read(path, corpus, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # The shards are in their place by now, and only the manifest is missing.
        patch.setattr(OwnedFolder, "seal", Mock(side_effect=KeyboardInterrupt))
        run(out="outs/first")
    with pytest.raises(JobError, match="outs/first is the output of a run that has not finished"):
        run(source(path=path))


@pytest.mark.parametrize(
    "ask",
    [
        lambda data: data["train"].tokens,
        lambda data: data["train"].rows,
        lambda data: data["train"].documents[0].tokens,
        lambda data: data["train"].documents[0].arrays,
        lambda data: data.encode("a"),
        lambda data: data.decode([1]),
        lambda data: tokenloom.open("out", vocab_size=9),
        lambda data: tokenloom.Loader(data, batch_size=1, seq_len=8),
    ],
)
def test_asking_for_tokens_says_how_to_get_them(ask, corpus):
    data = run()
    with pytest.raises(JobError, match=r"no tokens.*tokenloom build out --tokenizer NAME"):
        ask(data)


def counting(text, tokenizer):
    return len(tokenizer.encode(text)) > 3


@pytest.mark.parametrize(
    "keys",
    [
        {"export": "megatron"},
        {"pack": {"seq_len": 8}},
        {"budget": "9 tokens"},
        {"steps": [{"filter": counting}]},
    ],
)
def test_a_job_that_needs_tokens_is_refused_before_any_work(keys, corpus):
    with pytest.raises(JobError, match="tokenizer"):
        run(**keys)
    assert not Path("out").exists()


def test_documents_are_exported_once_each_with_their_structure():
    data = mixed_job(budget="1 kB")
    assert max(document.epoch for document in data["train"].documents) > 0
    tokenloom.export(data, "documents", "lines", options={"type": "jsonl"})
    lines = list(map(json.loads, Path("lines/train/00000.jsonl").read_text("utf-8").splitlines()))
    assert [{"chat": r["messages"], "tools": r["tools"]} for r in lines[:3]] == [
        {"tools": None} | record for record in CHATS
    ]
    assert [{"q": r["prompt"], "a": r["completion"]} for r in lines[3:-1]] == PAIRS
    tokenloom.export(data, "documents", "tables", options={"provenance": True})
    assert [row | {"epoch": 0} for row in rows("tables")] == [
        row for row in rows("out/train") if not row["epoch"]
    ]
    with pytest.raises(JobError, match="bin is a format of tokens"):
        tokenloom.export(data, "bin", "bin")
    assert not Path("bin").exists()


def test_the_text_export_needs_no_tokenizer(corpus):
    data = run(export="text", shard_tokens=9000)
    expected = "".join(f"{text}\0" for text in texts_of(data)).encode()
    assert Path("out/export/text/train/main.bin").read_bytes() == expected
    with pytest.raises(TokenloomError, match=r"nul\.jsonl, record 1, contains NUL"):
        run(source(path=write_jsonl("nul.jsonl", ["a", "b\0c"])), export="text")


def test_verify_finds_a_changed_text_even_if_the_checksums_were_made_to_fit(corpus):
    data, name = run(), "train/00000.parquet"
    table = pq.read_table(file := Path("out", name))
    pq.write_table(table.set_column(0, "text", [["?", *table["text"].to_pylist()[1:]]]), file)
    assert name in cli("verify", "out", status=1).stdout
    sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
    data.manifest["files"][name] = {"size": file.stat().st_size, "sha256": sha256}
    assert "not the ones that the digest covers" in problems(data.folder, data.manifest)[0]


def test_the_commands_describe_it_without_a_word_about_tokens(corpus):
    write_jsonl("in/markup.jsonl", ["<script>\x1b[2J" + " long" * 200])
    settings = ["--set", "dedup=exact", "--set", "shuffle=false", "--set", "budget=90kB"]
    said = {
        "build": cli("build", "in", "-o", "out", "--valid", "0.1", *settings).stdout,
        "info": cli("info", "out").stdout,
        "show": cli("show", "out", "-n", "999").stdout,
        "dropped": cli("show", "out", "--dropped", "duplicate").stdout,
        "verify": cli("verify", "out").stdout,
        "report": cli("report", "out", "-o", "-").stdout,
        "card": Path("out/README.md").read_text("utf-8"),
    }
    assert [name for name in said if "token" in said[name].lower().replace("tokenloom", "")] == []
    train = [row["text"] for row in rows("out/train")]
    line = ["train", f"{len(train):,}", f"{len(''.join(train).encode()):,}", "1"]
    assert line in map(str.split, said["info"].splitlines())
    assert f"| {train[0].splitlines()[0]}" in said["show"]
    assert train[0] in html.unescape(said["report"])
    assert "| <script>\\x1b[2J" in said["show"] and "[--full shows more]" in said["show"]
    assert "a copy of main, in/0.jsonl" in said["dropped"]
    assert f"max {max(len(text.encode()) for text in train):,}" in said["report"]
    assert "show --start N" in cli("trace", "out", "--row", "0", status=2).stderr


@pytest.mark.parametrize("keys", [{}, {"tokenizer": "bytes"}])
def test_the_funnel_and_the_card_know_the_steps_of_every_source(keys):
    path = write_jsonl("in.jsonl", ["a", "twice", "twice", "x" * 9, "y" * 9, "zzz", "good"])
    steps = ["dedup", {"use": "regex", "drop": ["z"]}, {"use": "length", "max_chars": 8}]
    run(source(path=path, steps=[{"use": "condition", "keep": 'text != "a"'}]), steps=steps, **keys)
    page = cli("report", "out", "-o", "-").stdout
    places = [
        page.index(f'"name">{name}') for name in ("condition", "duplicate", "regex", "length")
    ]
    assert places == sorted(places)
    card = Path("out/README.md").read_text("utf-8")
    assert "follow each source's own:\n\n1. `dedup`\n2. `regex` with" in card
