from pathlib import Path

import pytest
from support import ROOT

import tokenloom
from tokenloom import JobError
from tokenloom.config.load import load_job

LENGTHS = [288, 289, 320, 645, 1280, 3000]


def document(number, length):
    """Every character says which document it is in, and where."""
    return "".join(chr(0x10000 + 4096 * number + at) for at in range(length))


def write(name, documents, split="train"):
    Path(split).mkdir(exist_ok=True)
    Path(split, name).write_bytes("".join(f"{text}\0" for text in documents).encode())


def run(*settings):
    if not Path("udfs").exists():
        Path("udfs").symlink_to(ROOT / "udfs")
    job = load_job(ROOT / "jobs/infill.yaml", ["vars.data=train", *settings])
    tokenloom.run(job, output="out", engine="inline", overwrite=True)
    files = (Path(f"out/export/text/{split}/infilling.bin") for split in ("test", "train"))
    return [file.read_bytes().decode().split("\0")[:-1] if file.exists() else [] for file in files]


@pytest.fixture
def pool():
    made = [document(n, LENGTHS[n % 6]) for n in range(24)]
    write("c.bin", made[:12] + ["later " * 99] * 52)
    write("go.bin", made[12:] + ["later " * 99] * 48)
    write("infilling.bin", ["own " * 99] * 40)
    return made


def test_samples_are_ten_distinct_chunks_of_each_document_of_the_pool_once(pool, capfd):
    test, samples = run()
    assert (len(samples), test) == (6, [])
    assert "short" in capfd.readouterr().err
    seen = []
    for sample in samples:
        numbers = list(dict.fromkeys((ord(c) - 0x10000) // 4096 for c in sample if c != "\x7f"))
        assert len(numbers) <= 4
        for number in numbers:
            text = pool[number]
            size = max(32, min(len(text) // 10, 128))
            end = max(n for n, c in enumerate(sample) if text[0] <= c <= text[-1]) + 1
            chunks, sample = sample[:end].split("\x7f"), sample[end:]
            assert len(chunks) == len(set(chunks)) == 10
            assert set(chunks) <= {text[at : at + size] for at in range(0, len(text), size)}
        seen += numbers
    assert sorted(seen) == [n for n in range(24) if len(pool[n]) > 288]


def test_the_seed_decides_the_samples_and_the_quota_how_many(pool):
    samples = run()[1]
    fewer = run("sources.infilling.quota.train=3 documents")[1]
    assert len(fewer) == 3
    assert set(fewer) < set(samples)
    assert not set(run("seed=1")[1]) & set(samples)


def test_test_samples_are_made_of_the_test_files_alone(pool):
    write("c.bin", [document(n, 400) for n in range(30, 38)], "test")
    test, train = (
        {(ord(c) - 0x10000) // 4096 for c in "".join(samples) if c != "\x7f"} for samples in run()
    )
    assert test == set(range(30, 38))
    assert train and not train & test


def test_no_sample_is_empty():
    write("c.bin", ([document(0, 400)] + ["short"] * 11) * 5)
    assert [sample.count("\x7f") for sample in run()[1]] == [9]


def test_a_missing_or_tiny_pool_is_explained():
    with pytest.raises(JobError, match=r"train has no \.bin files\. Run the job stack first"):
        run()
    write("c.bin", ["a"] * 19)
    with pytest.raises(JobError, match="fewer than the 4 documents"):
        run()
