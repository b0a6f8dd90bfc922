import gzip
import itertools
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EOS, build, build_both_ways, counts, reference_ids, source, write_jsonl
from support.repositories import (
    BYTES,
    JOIN,
    SEPARATOR,
    expected,
    files,
    headed,
    joined,
    place_of,
    spread,
    texts_of,
)

import tokenloom
from tokenloom import JobError, TokenloomError

FILES = files()


def to_chat(text):
    chat = [{"role": "user", "content": "Write it."}, {"role": "assistant", "content": text}]
    return tokenloom.Document(columns={"messages": chat})


def dropped_places(out="out"):
    rows = pq.read_table(f"{out}/dropped/records-00000.parquet").to_pylist()
    return sorted((row["file"], row["record"], row["reason"]) for row in rows)


@pytest.mark.parametrize("tokenizer", [BYTES, None])
def test_each_group_becomes_one_document_and_every_record_is_kept(tokenizer):
    data = build_both_ways([source("main", FILES)], steps=[JOIN], tokenizer=tokenizer)
    assert texts_of(data) == expected(FILES)
    assert counts(data) == (len(FILES), len(FILES), {})
    for document in data["train"].documents:
        own = [FILES[member["record"]] for member in document.members]
        assert own == sorted((f for f in FILES if f["repo"] == own[0]["repo"]), key=headed)
        assert document.record == document.members[0]["record"]


def test_a_tree_of_files_is_joined_by_folder_and_only_the_header_places_tokens():
    tree = {
        "b/x.py": "x = '<file_sep>'\n",
        "a/z.py": "z = '<|endoftext|>'",
        "a/<file_sep>.py": "y\n",
    }
    for name, text in tree.items():
        Path("repos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repos", name).write_text(text)
    step = {"use": "join", "by": "folder", "order": "file", "header": "<file_sep>{file}\n"}
    tokenizer = {"name": "gpt2", "add": ["<file_sep>"]}
    data = build("repos", source={"format": "text"}, steps=[step], tokenizer=tokenizer)

    def ids(*names):
        parts = ([EOS + 1, *reference_ids(f"repos/{name}\n{tree[name]}")] for name in names)
        return [*itertools.chain(*parts), EOS]

    made = sorted(document.tokens.tolist() for document in data["train"].documents)
    assert made == sorted([ids("a/<file_sep>.py", "a/z.py"), ids("b/x.py")])


def test_a_repository_keeps_its_readme_and_not_its_binary_files_or_links():
    tree = {
        "README.md": "On these.",
        "a/README.md": "Read me. ",
        "a/LICENSE": "Free. ",
        "a/folder=b/x.py": "x",
    }
    for name, text in (tree | {"a/.git/HEAD": "ref", "a/blob": "\0" * 9000}).items():
        Path("repos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repos", name).write_text(text)
    Path("repos/a/lib.jar").write_bytes(b"PK\x03\x04\0\0")
    Path("private").mkdir()
    Path("private/key").write_text("A link in a repository must not bring this in.")
    Path("repos/a/file").symlink_to("../../private/key")
    Path("repos/a/folder").symlink_to("../../private")
    keys = {"on_error": "skip", "tuning": {"unit_bytes": 1000}, "source": {"format": "text"}}
    data = build("repos", steps=[{"use": "join", "by": "folder", "order": "file"}], **keys)
    assert texts_of(data) == ["Free. Read me. x"]
    assert counts(data) == (5, 3, {"bad_record": 2})
    by_glob = build("repos/*/*", steps=[{"use": "join", "by": "folder", "order": "file"}], **keys)
    assert by_glob.digest == data.digest


def test_no_file_inside_a_repository_stops_the_job():
    texts = {f"a/{number}.py": "code" for number in range(4)}
    texts |= {"a/data/train.txt": "1", "a/data/test.txt": "2", "a/t/metadata/v1.metadata.json": "3"}
    others = {
        "a/0.py.gz": gzip.compress(b"code"),
        "a/t/_delta_log/00000000000000000000.json": b"{}",
        "a/weights.bin": b"version https://git-lfs.github.com/spec/v1\n",
        "a/cut.gz": gzip.compress(b"code")[:-6],
        "a/damaged.bz2": b"BZh91AY&SY" + bytes(99),
        "a/odd.txt": "x".encode("utf-16") + b"\0",
    }
    for name, content in ({name: text.encode() for name, text in texts.items()} | others).items():
        Path("repos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repos", name).write_bytes(content)
    steps = [{"use": "join", "by": "folder", "order": "file"}]
    keys = {"source": {"format": "text"}, "steps": steps}
    data = build("repos", on_error={"max_share": 1}, **keys)
    assert texts_of(data) == ["code" * 5 + "213"]
    assert counts(data) == (12, 8, {"bad_record": 4})
    with pytest.raises(TokenloomError, match=r"cut\.gz.*it stops halfway"):
        build("repos", **keys)
    Path("repos/test.txt").write_text("A split at the top still counts.")
    with pytest.raises(JobError, match=r"held-out split \(test.txt\)"):
        build("repos", **keys)


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.text("xé\n", min_size=1)), min_size=1),
    st.integers(1, 30),
)
def test_a_large_group_is_cut_between_texts_and_a_text_without_a_group_stays_alone(pairs, most):
    pairs = [("a", "x"), *pairs]
    records = [{"repo": repo, "n": n, "text": text} for n, (repo, text) in enumerate(pairs)]
    due = [text for repo, text in pairs if repo is None]
    for group in "ab":
        document = ""
        for text in (text for repo, text in pairs if repo == group):
            if document and len((document + text).encode()) > most:
                due.append(document)
                document = ""
            document += text
        due += filter(None, [document])
    step = {"use": "join", "by": "repo", "order": "n", "max_bytes": most}
    data = build(write_jsonl("in.jsonl", records), steps=[step], tokenizer=None)
    assert texts_of(data) == sorted(due)


def test_without_an_order_the_seed_decides_and_the_layout_does_not():
    step = JOIN | {"order": None}
    first = joined(FILES, steps=[step])
    assert (
        build(write_jsonl("all.jsonl", FILES[::-1]), steps=[step], tokenizer=BYTES, out="b").digest
        == first.digest
    )
    texts = texts_of(first)
    assert texts not in (expected(FILES), texts_of(joined(FILES, steps=[step], seed=1)))
    assert sorted(map(sorted, texts)) == sorted(map(sorted, expected(FILES)))


def test_unshuffled_groups_follow_the_input():
    step = JOIN | {"max_bytes": 300}
    data = build_both_ways([source("main", FILES)], steps=[step], shuffle=False, tokenizer=None)
    firsts = [FILES[document.record] for document in data["train"].documents]
    repos = list(dict.fromkeys(record["repo"] for record in FILES))
    assert list(dict.fromkeys(record["repo"] for record in firsts)) == repos
    for repo in repos:
        paths = [record["path"] for record in firsts if record["repo"] == repo]
        assert paths == sorted(paths)


def test_a_group_is_in_one_split_however_it_is_cut():
    data = joined(
        FILES, steps=[JOIN | {"max_bytes": 100}], splits={"valid": 0.4}, source={"keep": ["repo"]}
    )
    train, valid = (
        {d.columns["repo"] for d in data[name].documents} for name in ("train", "valid")
    )
    assert train and valid and not train & valid


def test_the_warning_of_an_empty_split_says_that_groups_stay_together(capsys):
    joined(FILES, splits={"valid": 0.0001})
    assert "a group that is joined go to one split together" in capsys.readouterr().err


@pytest.mark.parametrize("dedup", ["none", {"kind": "exact", "scope": "held_out"}])
def test_train_loses_only_the_file_that_is_also_held_out(dedup):
    licences = [
        {"repo": f"repo{n}", "path": "LICENSE", "text": "Do as you like."} for n in range(12)
    ]
    data = joined(FILES + licences, splits={"valid": 0.4}, dedup=dedup)
    train, valid = texts_of(data), texts_of(data, "valid")
    assert set(train) < set(expected(FILES)) and set(valid) < set(expected(FILES + licences))
    assert len(train + valid) == 12 and sum(counts(data)[2].values()) == len(train)


def test_held_out_text_is_also_kept_apart_between_a_joined_source_and_others():
    sources = [
        source("code", FILES[1:], steps=[JOIN]),
        source("tests", FILES[:1], steps=[JOIN], split="valid"),
        source("web", [FILES[0]["text"], "A page."]),
        source("exam", [FILES[1]["text"]], split="test"),
    ]
    data = build_both_ways(sources, tokenizer=BYTES)
    assert texts_of(data) == sorted([*expected(FILES[2:]), "A page."])
    assert counts(data, "code")[2] == counts(data, "web")[2] == {"held_out.text": 1}


def test_duplicates_references_and_benchmarks_take_out_single_files():
    question = (
        "Write a function that returns the sum of all the even numbers in a given list of integers."
    )
    copy, quoting = (FILES[0] | {"path": "z.py"}, FILES[0] | {"path": "y.py", "text": question})
    sources = [source("main", [*FILES, copy, quoting]), source("seen", FILES[1:2], reference=True)]
    benchmark = {"path": write_jsonl("exam.jsonl", [question])}
    data = build_both_ways(
        sources, steps=[JOIN], dedup="exact", decontaminate=[benchmark], tokenizer=BYTES
    )
    assert texts_of(data) in (expected([each, *FILES[2:]]) for each in (FILES[0], copy))
    assert counts(data)[2] == {"contaminated": 1, "duplicate": 2}


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"steps": [JOIN, {"use": "length", "max_chars": 600}]}, "length.too_many_chars"),
        ({"steps": [JOIN, {"use": "length", "max_chars": 600}, "dedup"]}, "length.too_many_chars"),
        (
            {"steps": [JOIN], "pack": {"kind": "pad", "seq_len": 600, "overflow": "drop"}},
            "too_long",
        ),
    ],
)
def test_the_records_of_a_dropped_document_are_all_counted_and_listed(keys, reason):
    data = build_both_ways([{"name": "main", "path": spread(FILES)}], tokenizer=BYTES, **keys)
    kept = "".join(texts_of(data))
    lost = [record for record in FILES if headed(record) not in kept]
    assert 0 < len(lost) < len(FILES)
    assert counts(data) == (len(FILES), len(FILES) - len(lost), {reason: len(lost)})
    assert dropped_places() == sorted((*place_of(record, FILES), reason) for record in lost)
    samples = data.dropped()
    assert samples and {sample["text"] for sample in samples} <= set(expected(lost))


def test_a_record_is_kept_while_any_of_its_documents_is():
    def halves(text):
        return text.split("|")

    records = [{"repo": "a", "text": "long enough|no"}, {"repo": "b", "text": "x|y"}]
    steps = [
        {"map": halves},
        {"use": "join", "by": "repo", "max_bytes": 1},
        {"use": "length", "min_chars": 3},
    ]
    data = build(write_jsonl("in.jsonl", records), steps=steps)
    assert counts(data) == (2, 1, {"length.too_few_chars": 1})


def test_a_column_has_a_value_if_the_members_agree_and_each_member_keeps_its_own():
    data = joined(FILES, source={"keep": ["stars", "path", "file"]})
    for document in data["train"].documents:
        own = [FILES[3 * m["record"] + int(m["file"][3])] for m in document.members]
        assert document.columns["stars"] == own[0]["stars"]
        if len(own) > 1:
            assert document.columns["path"] is None
            assert [m["columns"]["path"] for m in document.members] == [f["path"] for f in own]
        assert document.columns["file"] == (
            document.file if len({m["file"] for m in document.members}) == 1 else None
        )


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_stream_cannot_be_named_by_a_column_in_which_the_members_differ(shuffle):
    records = [f | {"kind": f["path"][4:6] if f["repo"] == "repo0" else "all"} for f in FILES]
    keys = {"source": {"stream": "{kind}"}, "shuffle": shuffle}
    with pytest.raises(TokenloomError, match="Add the column to join's by"):
        joined(records, **keys)
    data = joined(records, on_error="skip", **keys)
    left = [record for record in FILES if record["repo"] != "repo0"]
    assert texts_of(data, "train/all") == expected(left)
    assert counts(data) == (len(FILES), len(left), {"bad_record": len(FILES) - len(left)})


def test_joined_documents_are_mixed_and_repeated_by_their_columns():
    steps = [JOIN, {"use": "repeat", "by": "stars", "times": {2: 0}}]
    data = joined(FILES, steps=steps, mix={"by": ["repo"]})
    assert texts_of(data) == expected([record for record in FILES if record["stars"] < 2])


def test_rearranged_files_are_joined_as_they_are_alone():
    tokenizer = {
        "name": "bytes",
        "add": ["<file_sep>", "<fim_prefix>", "<fim_middle>", "<fim_suffix>"],
    }
    alone = joined(FILES, steps=["fim"], tokenizer=tokenizer)
    due = sorted(document.tokens[:-1].tolist() for document in alone["train"].documents)
    data = joined(FILES, steps=["fim", JOIN | {"header": "<file_sep>"}], tokenizer=tokenizer)
    ids = [id for document in data["train"].documents for id in document.tokens[:-1].tolist()]
    parts = itertools.groupby(ids, SEPARATOR.__eq__)
    assert sorted(list(part) for is_separator, part in parts if not is_separator) == due
    with pytest.raises(JobError, match="the header must begin with a special token"):
        joined(FILES, steps=["fim", JOIN | {"header": "# {path}"}], tokenizer=tokenizer)


def test_a_new_tokenizer_marks_the_headers_anew():
    keys = {"parts": "store", "run": {"overwrite": True}}
    plain = joined(FILES, tokenizer="bytes", **keys)
    assert SEPARATOR not in plain["train"].tokens[:].tolist()
    assert joined(FILES, **keys)["train"].tokens[:].tolist().count(SEPARATOR) == len(FILES)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"steps": [JOIN | {"header": ""}, {"use": "normalize", "form": "NFD"}]},
            "changed a joined document.*before join",
        ),
        ({"steps": [JOIN, "fim"], "tokenizer": None}, "list it before join"),
        ({"steps": [JOIN, JOIN]}, "joined twice"),
        (
            {"steps": [{"use": "repeat", "by": "stars", "times": {3: 0}}, JOIN]},
            "List repeat after join",
        ),
        ({"steps": [{"map": to_chat}, JOIN], "tokenizer": None}, "set this document's messages"),
        ({"steps": [JOIN | {"by": "repository"}]}, 'no document has a value in "repository"'),
        ({"steps": [JOIN | {"header": "{name}"}]}, 'header of join has "name"'),
        ({"steps": [JOIN | {"max_bytes": "3 tokens"}]}, "a size in bytes"),
        (
            {"pack": {"kind": "pad", "seq_len": 9, "overflow": "truncate"}},
            "would cut whole records",
        ),
        ({"source": {"prompt": "path", "completion": "text"}}, "join joins plain texts"),
    ],
)
def test_what_cannot_be_joined_rightly_is_refused(keys, message):
    with pytest.raises(TokenloomError, match=message):
        joined(FILES, **keys)
    with pytest.raises(TokenloomError, match="not a dataset"):
        tokenloom.open("out")
