import csv
import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from support import EOS, ROOT, reference_ids, run_record

import tokenloom
from tokenloom import JobError, TokenloomError

EXPORT = Path("out/dialogue/export/litgpt")
METADATA = """dataset,language,spontaneous,conversations,turns,words
EN/Phone/TRAIN,en,True,1,10,50
EN/Phone/TEST,en,True,1,2,900
EN/Lear,en,False,1,20,100
EN/Puck,en,False,1,,
FR/Café,fr,True,1,1,1
EN/New,en,True,,,
"""
FILES = {
    "metadata.csv": METADATA,
    "groups.json": '{"EN/Phone": "EN/Calls", "EN/Lear": "EN/Old plays", "EN/Puck": "EN/Old plays"}',
    "EN/Phone/train.txt": "[speaker001:] Hi, you.\n[speaker002:] Oh, hi.\n",
    "EN/Phone/full.txt": "[speaker001:] unread\n",
    "EN/Phone/test.txt": "\ufeff[speaker001:] Held out.\r\n \r\n[jo:] So.\r\n",
    "EN/Lear/full.txt": "[lear:] Howl.\n[kent:] Why?\n",
    "EN/Puck/full.txt": "[puck:] " + "Ho, " * 38 + "\n[fairy:]\n",
    "FR/Café/train.txt": "[speaker001:] Oui.\n",
}


def write(files):
    for name, text in files.items():
        Path("dialogues", name).parent.mkdir(parents=True, exist_ok=True)
        Path("dialogues", name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture(autouse=True)
def tree(in_a_folder_of_its_own):
    Path("udfs").symlink_to(ROOT / "udfs")
    write(FILES)


def run(*settings, given=("vars.tokenizer=bytes", "vars.block_size=63"), **options):
    job = ROOT / "jobs/dialogue.yaml"
    return tokenloom.run(job, overrides=[*given, *settings], engine="inline", **options)


def metadata(key=None):
    found = [json.loads(file.read_text()) for file in EXPORT.glob("*_metadata.json")]
    return {group["dataset"]: group[key] if key else group for group in found}


def files_of(prefix, width, dtype="<i2"):
    files = []
    for number, file in enumerate(sorted(EXPORT.glob(f"{prefix}_*.bin"))):
        assert file.name == f"{prefix}_{number:010d}.bin"
        data = file.read_bytes()
        files.append(np.frombuffer(data, dtype, offset=24).reshape(-1, width))
        code = {"<i2": 3, "<i4": 4}[dtype]
        assert struct.unpack("<7sQBQ", data[:24]) == (b"LITPKDS", 1, code, files[-1].size)
    return np.array(files)


def texts_of(prefix):
    rows = files_of(prefix, 64).reshape(-1, 64)
    return sorted(bytes(row[row >= 0].tolist()).decode() for row in rows if row[0] >= 0)


def test_groups_are_exported_with_their_metadata_and_test_files_apart():
    data = run("vars.multiple_of=4")
    assert set(data) == {
        "train/EN--Calls",
        "test/EN--Calls",
        "train/EN--Old_plays",
        "train/FR--Café",
    }
    assert texts_of("EN--Calls--TEST") == ["[Jo:] So.\0", "[Speaker 1:] Held out.\0"]
    assert "[Intervenant 1:] Oui.\0" in texts_of("FR--Café")
    assert "[Speaker 1:] Hi, you.\n[Speaker 2:] Oh, hi.\0" in texts_of("EN--Calls")
    assert files_of("EN--Calls", 64).shape == (4, 3, 64)
    assert metadata()["EN/Calls"] == {
        "dataset": "EN/Calls",
        "members": ["EN/Phone"],
        "language": "en",
        "spontaneous": True,
        "conversations": 1,
        "turns": 10,
        "words": 50,
        "block_size": 63,
        "sampling_rate": 30,
        "conversations_before_augmentation": 1,
        "conversations_after_augmentation": 9,
        "rows_before_augmentation": 1,
        "rows_after_augmentation": 9,
        "num_samples": 9,
        "num_samples_rounded": 12,
        "num_samples_per_file": 3,
        "num_files": 4,
        "num_padded": 3,
    }
    plays = metadata()["EN/Old plays"]
    assert (plays["conversations"], plays["turns"], plays["words"]) == (2, 22, 138)
    assert (plays["conversations_after_augmentation"], plays["rows_before_augmentation"]) == (4, 4)
    assert plays["rows_after_augmentation"] == len(texts_of("EN--Old plays"))
    assert (EXPORT / "metadata.csv").read_text() == METADATA
    table = csv.DictReader((EXPORT / "groups.csv").read_text().splitlines())
    assert {row["dataset"]: int(row["num_samples"]) for row in table} == metadata("num_samples")


def test_new_weights_or_a_new_dataset_tokenize_nothing_twice():
    run("vars.shares={en: 0.8, fr: 0.2}")
    # The masses are 60, 120 / 4 and 40 / 4.
    expected = {"EN/Calls": 48, "EN/Calls/TEST": 0, "EN/Old plays": 32, "FR/Café": 20}
    assert metadata("sampling_rate") == pytest.approx(expected)
    before = run_record("out/dialogue")["started"], run_record("out/dialogue")["seconds"]
    run("vars.penalties.EN/Lear=3")
    expected |= {"EN/Calls": 37.5, "EN/Old plays": 12.5, "FR/Café": 50}
    assert metadata("sampling_rate") == pytest.approx(expected)
    write({"metadata.csv": METADATA.replace("10,50", "10,10")})
    run("vars.penalties.EN/Lear=3")
    assert metadata("sampling_rate")["EN/Calls"] == pytest.approx(25)
    assert (run_record("out/dialogue")["started"], run_record("out/dialogue")["seconds"]) == before

    write({"EN/New/full.txt": "[al:] " + "a " * 39})
    run("vars.penalties.EN/Lear=3")
    assert run_record("out/dialogue")["parts"] == {"made": 2, "reused": 10}
    assert metadata("sampling_rate")["EN/New"] == pytest.approx(25)


def test_no_variant_of_a_test_conversation_is_trained_on():
    write({"EN/Phone/test.txt": FILES["EN/Phone/train.txt"]})
    write({"EN/Phone/train.txt": FILES["EN/Phone/train.txt"] + "\n[speaker001:] Bye now.\n"})
    data = run()
    assert {each.record for each in data["train/EN--Calls"].documents} == {1}
    assert len(data["test/EN--Calls"].documents) == 1


def test_a_checkpoint_gives_the_block_size_the_tokenizer_and_files_to_copy():
    Path("model").mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json", "config.json"):
        shutil.copy(hf_hub_download("gpt2", name), Path("model", name))
    Path("model/lit_config.json").write_text('{"block_size": 20}')
    run("tokenizer.backend=reference", given=["vars.checkpoint=model"])
    ids = [*reference_ids("[Jo:] So."), EOS]
    rows = files_of("EN--Calls--TEST", 21, "<i4")
    assert rows.shape == (8, 1, 21)
    assert [ids + [-1] * (21 - len(ids))] in rows.tolist()
    assert all((EXPORT / f.name).read_bytes() == f.read_bytes() for f in Path("model").iterdir())


def test_links_are_followed_and_the_names_grouping_and_seed_are_variables():
    Path("dialogues/FR").rename("elsewhere")
    Path("dialogues/FR").symlink_to("../elsewhere")
    Path("dialogues/EN/again").symlink_to("..")
    for file in Path("dialogues/EN").glob("*/full.txt"):
        file.rename(file.with_name("all.txt"))
    settings = "vars.grouped=false", "vars.full=all.txt"
    digest = run(*settings).digest
    assert set(metadata()) == {"EN/Phone", "EN/Phone/TEST", "EN/Lear", "EN/Puck", "FR/Café"}
    assert run(*settings, "parts=null", output="again").digest == digest
    before = texts_of("EN--Phone")
    run(*settings, "seed=1", overwrite=True)
    assert texts_of("EN--Phone") != before


def test_plain_cuts_leave_out_a_tail_of_ten_tokens_or_fewer():
    write({"EN/Phone/test.txt": f"[A:] {'a' * 68}\n\n[B:] {'b' * 69}"})
    run("vars.at_turns=false")
    assert texts_of("EN--Calls--TEST") == [f"[A:] {'a' * 59}", f"[B:] {'b' * 59}", "b" * 10 + "\0"]
    test = metadata()["EN/Calls/TEST"]
    assert (test["conversations_after_augmentation"], test["rows_after_augmentation"]) == (2, 3)


def test_a_large_file_is_read_in_units_that_end_between_conversations():
    quiet = "[al:] " + "." * 1000 + "\n[bo:] ...\n\n"
    write({"EN/Phone/test.txt": quiet * 4200 + "[al:] The end."})
    data = run()
    assert data.info()["sources"]["dialogue"]["dropped"] == {"normalise.no_letters": 4200}
    [last] = data["test/EN--Calls"].documents
    assert last.file.startswith("EN/Phone/test.txt from byte ")


@pytest.mark.parametrize(
    ("files", "setting", "message"),
    [
        ({"EN/Lear/test.txt": ""}, "", "test.txt would leak into training from full.txt"),
        ({"EN/New/test.txt": ""}, "", "test.txt stands alone"),
        ({"EN/Odd/full.txt": ""}, "", "metadata.csv has no row EN/Odd"),
        ({"metadata.csv": METADATA.replace("Puck,en", "Puck,fr")}, "", "EN/Puck disagree"),
        ({"metadata.csv": METADATA.replace("False,1,,", "True,1,,")}, "", "EN/Puck disagree"),
        ({"metadata.csv": METADATA.replace("False", "maybe")}, "", "row EN/Lear: give a language"),
        ({"metadata.csv": METADATA.replace("900", "many")}, "", "should be a whole number"),
        ({"groups.json": "[]"}, "", "should map datasets to genres"),
        ({"groups.json": '{"EN/Lear": "a b", "EN/Puck": "a_b"}'}, "", "would share files"),
        ({}, "vars.data=absent", "no folder in absent has train.txt or full.txt"),
        ({}, "vars.shares={en: 1}", 'has the language "fr"'),
        ({}, "vars.penalties={Lear: 2}", 'there is no dataset "Lear"'),
        ({}, "vars.penalties={EN/Lear: 0}", "penalties: Expected `float` > 0"),
        ({}, "vars.block_size=2", "Raise the block size"),
    ],
)
def test_mistakes_in_the_corpus_or_the_job_are_named(files, setting, message):
    write(files)
    with pytest.raises(JobError) as error:
        run(*filter(None, [setting]))
    assert message in str(error.value)


def test_a_file_that_is_not_utf8_is_named_with_the_byte():
    write({"EN/Lear/full.txt": b"[a:] b\n[c:] \xe9"})
    with pytest.raises(
        TokenloomError, match=r"byte 12 of dialogues/EN/Lear/full\.txt is not UTF-8"
    ):
        run()
