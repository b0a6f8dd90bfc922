import json
import runpy

import pytest
import s3fs
import torch
from hypothesis import given
from hypothesis import strategies as st
from s3_server import serving
from support import ROOT, build, stored, texts, write_jsonl
from torch.utils.data import DataLoader

import tokenloom
from tokenloom import Document, JobError, Loader


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loader")
    write_jsonl(folder / "in.jsonl", texts(40))
    return build(folder / "in.jsonl", folder / "out", pack={"seq_len": 64}, shard_tokens=640)


def plain_rows(documents, seq_len):
    """Of (token, is trained on) lists, by a loop over the tokens."""
    cells = [
        (token, token if trained else -100, number)
        for number, document in enumerate(documents)
        for token, trained in document
    ]
    cells += [(0, -100, None)] * (-len(cells) % seq_len)
    rows = []
    for start in range(0, len(cells), seq_len):
        ids, labels, owners = map(list, zip(*cells[start : start + seq_len], strict=True))
        positions = [n - owners.index(owner) for n, owner in enumerate(owners)]
        rows.append({"input_ids": ids, "labels": labels, "position_ids": positions})
    return rows


def by_number(batches):
    found = {}
    for batch in batches:
        assert {tensor.dtype for tensor in batch.values()} == {torch.int64}
        for line, row in enumerate(batch.rows):
            assert row not in found
            found[row] = {name: tensor[line].tolist() for name, tensor in batch.items()}
    return [found[row] for row in range(len(found))]


def unmasked(data):
    return [[(byte, True) for byte in text.encode() + b"\0"] for text in stored(data)]


@given(seq_len=st.one_of(st.none(), st.integers(3, 2000)), batch_size=st.integers(1, 50))
def test_rows_and_windows_have_labels_and_restarting_positions(data, seq_len, batch_size):
    loader = Loader(data, batch_size=batch_size, seq_len=seq_len)
    assert by_number(loader) == plain_rows(unmasked(data), seq_len or 64)


def test_masked_tokens_have_no_label_and_a_document_may_outlast_many_shards():
    def vowels(text):
        mask = [character in "aeiou" for character in text]
        return Document(arrays={"input_ids": list(text.encode()), "loss_mask": mask})

    made = ["weave", "the loom " * 20, "a", "thread"]
    source = {"steps": [{"map": vowels}]}
    data = build(write_jsonl("in.jsonl", made), source=source, shuffle=False, shard_tokens=16)
    documents = [[(ord(c), c in "aeiou") for c in text] for text in made]
    assert by_number(Loader("out", batch_size=3, seq_len=10)) == plain_rows(documents, 10)
    with pytest.raises(JobError, match="Give the length of a window"):
        Loader(data, batch_size=1)


layouts = st.tuples(st.integers(1, 5), st.integers(1, 9), st.integers(0, 6))


@given(runs=st.lists(layouts, min_size=1, max_size=4))
def test_any_changes_of_ranks_and_batch_size_continue_one_sequence(data, runs):
    whole = [row for batch in Loader(data, batch_size=7, seed=3, epochs=2) for row in batch.rows]
    seen, state = [], None
    for ranks, batch_size, steps in [*runs[1:], (*runs[0][:2], 1000)]:
        options = {"batch_size": batch_size, "seed": 3, "epochs": 2, "state": state}
        loaders = [Loader(data, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
        for _, batches in zip(range(steps), zip(*loaders, strict=True), strict=False):
            seen += [row for batch in batches for row in batch.rows]
            (saved,) = {json.dumps(batch.state) for batch in batches}
            state = json.loads(saved)
    assert seen == whole
    assert sorted(seen) == sorted(2 * list(range(len(data["train"].rows))))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_that_fetch_ahead_neither_skip_nor_repeat_a_row(data):
    whole = list(Loader(data, batch_size=4))
    first = iter(DataLoader(Loader(data, batch_size=4), batch_size=None, num_workers=3))
    before = [next(first) for _ in range(5)]
    resumed = Loader(data, batch_size=4, state=before[-1].state)
    options = {"num_workers": 1, "multiprocessing_context": "spawn"}
    batches = [*before, *DataLoader(resumed, batch_size=None, **options)]
    assert [batch.rows for batch in batches] == [batch.rows for batch in whole]
    assert by_number(batches) == by_number(whole)


def test_resuming_far_into_a_run_replays_nothing(data):
    state = Loader(data, batch_size=1)[0].state | {"position": 10**15}
    batch = Loader(data, batch_size=2, epochs=10**15, state=state)[0]
    assert batch.state["position"] == 10**15 + 2


def test_a_rank_that_the_last_step_has_no_row_for_gets_padding_or_the_step_is_dropped(data):
    rows = len(data["train"].rows)
    options = {"batch_size": 1, "rank": rows - 2, "world_size": rows - 1}
    _, last = Loader(data, **options)
    assert (last.rows, last["labels"].tolist()) == ([], [[-100] * 64])
    assert len(Loader(data, drop_last=True, **options)) == 1


def test_the_rank_comes_from_the_launcher(data, monkeypatch):
    both = Loader(data, batch_size=4)[0].rows
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert Loader(data, batch_size=2)[0].rows == both[2:]


def test_the_state_of_another_dataset_or_order_is_refused(data):
    state = Loader(data, batch_size=1)[0].state
    other = build(write_jsonl("in.jsonl", texts(40)), seed=1, pack={"seq_len": 64})
    with pytest.raises(JobError, match=f"it is for digest {data.digest}"):
        Loader(other, batch_size=1, state=state)
    for key in ("seed", "seq_len"):
        with pytest.raises(JobError, match=f"it is for {key}"):
            Loader(data, batch_size=1, state=state, **{key: 5})
    with pytest.raises(JobError, match="not a loader's state"):
        Loader(data, batch_size=1, state={"model": 1})


def test_batching_the_batches_is_refused(data):
    with pytest.raises(JobError, match="batch_size=None"):
        next(iter(DataLoader(Loader(data, batch_size=2))))


def test_forked_workers_read_from_a_url(data):
    with serving() as store:
        s3fs.S3FileSystem(**store.options).put(data.path, "s3://loader/out", recursive=True)
        remote = tokenloom.open("s3://loader/out", storage_options=store.options)
        loader = Loader(remote, batch_size=8, seq_len=300)
        batches = DataLoader(loader, batch_size=None, num_workers=2, timeout=60)
        assert by_number(batches) == plain_rows(unmasked(data), 300)


def test_the_example_trains_with_a_falling_loss_and_resumes(data):
    train = runpy.run_path(f"{ROOT}/examples/train_gpt2.py")["train"]
    first, second = (train(data.path, "checkpoint.pt", 15) for _ in range(2))
    assert second[-1] < second[0] < first[0] - 1
    assert torch.load("checkpoint.pt")["data"]["position"] == 30 * 8
