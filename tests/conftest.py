import os

import pytest
from hypothesis import HealthCheck, settings
from support import texts, write_jsonl

# Ray lowers its workers' priority, and a busy test beside them would leave them no time at all.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture
def corpus(in_a_folder_of_its_own):
    """The texts, which are also in the folder `in`, as three files."""
    made = texts()
    for number in range(3):
        write_jsonl(f"in/{number}.jsonl", made[number * 100 : (number + 1) * 100])
    return made
