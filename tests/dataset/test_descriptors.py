import os
import resource

import numpy as np
import pytest
from support import build, stored, texts, write_jsonl

from tokenloom import Loader
from tokenloom.storage.location import Location


@pytest.fixture
def few_descriptors():
    """Returns a function that leaves this process only about 20 more."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield lambda: resource.setrlimit(
        resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 20, limits[1])
    )
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_more_shards_than_descriptors_can_be_read_and_held(few_descriptors):
    made = texts(30)
    data = build(
        write_jsonl("in.jsonl", made), pack={"seq_len": 16}, shard_tokens=48, shuffle=False
    )
    train, expected = data["train"], "".join(f"{text}\0" for text in made).encode()
    assert data.info()["streams"]["train"]["shards"] > 60
    few_descriptors()
    views = [row["input_ids"] for row in train.rows]
    assert bytes(np.concatenate(views).tolist()).startswith(expected)
    assert bytes(train.tokens[: len(expected)].tolist()) == expected
    assert stored(data) == made
    (batch,) = Loader("out", batch_size=len(views))
    assert batch["input_ids"].tolist() == [views[row].tolist() for row in batch.rows]


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
def test_a_file_is_unmapped_with_its_last_view(tmp_path):
    def is_mapped():
        with open("/proc/self/maps") as maps:
            return str(file) in maps.read()

    (file := tmp_path / "values").write_bytes(b"weave")
    view = Location.of(file).view(1, 4)
    assert (bytes(view), view.readonly, is_mapped()) == (b"eav", True, True)
    del view
    assert not is_mapped()
