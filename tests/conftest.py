import functools
import gc
import importlib.metadata
import os
from operator import attrgetter

import datasets
import pytest
from hypothesis import HealthCheck, settings
from support import ROOT, texts, write_jsonl

from tokenloom.runner import preflight
from tokenloom.storage.staging import Staging
from tokenloom.tokenizers import added, on_gigatoken, on_huggingface
from tokenloom.tokenizers.on_huggingface import HuggingFace
from tokenloom.usercode import pickling

LOADED_TOKENIZERS = 12

# Ray lowers its workers' priority, and a busy test beside them would leave them no time at all.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
# The idle threads of PyTorch and of NumPy would spin on the core that another test needs.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests/support/site")])
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Each search for garbage would otherwise walk through all of torch and transformers.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_sessionfinish():
    gc.collect()
    gc.freeze()  # pytest is about to search five more times.


def cached_by(key, function):
    """Like `lru_cache`, for a function whose arguments cannot be hashed."""
    results = {}

    def cached(*arguments):
        name = key(*arguments)
        result = results.pop(name) if name in results else function(*arguments)
        results[name] = result
        if len(results) > LOADED_TOKENIZERS:
            del results[next(iter(results))]
        return result

    return cached


@pytest.fixture(scope="session", autouse=True)
def remembering_between_runs():
    """A user's process makes one run, and this one thousands. What does not change is kept from
    one to the next: libraries' versions, which modules are the user's, and loaded tokenizers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pickling, "is_users", functools.cache(pickling.is_users))
        patch.setattr(importlib.metadata, "version", functools.cache(importlib.metadata.version))
        fast = cached_by(attrgetter("fingerprint", "vocab_size"), on_gigatoken._huggingface)
        patch.setattr(on_gigatoken, "_huggingface", fast)
        spellings = cached_by(attrgetter("_tokenizer", "vocab_size"), HuggingFace.spellings)
        patch.setattr(HuggingFace, "spellings", spellings)
        adding = cached_by(lambda spec, new: (spec.fingerprint, repr((spec, new))), added.adding)
        patch.setattr(added, "adding", adding)
        for name in ("_with_hidden_pieces", "_loaded", "_vocab_size", "_token_sizes"):
            uncached = getattr(on_huggingface, name).__wrapped__
            patch.setattr(on_huggingface, name, functools.lru_cache(LOADED_TOKENIZERS)(uncached))
        yield


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    """Thousands of commits would each wait for it. `test_staging.py` checks what is flushed, and
    commands that run in a process of their own do flush."""
    monkeypatch.setattr(Staging, "flush", lambda staging, names: None)
    monkeypatch.setattr(Staging, "_flush_folders", lambda staging, names: None)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")


@pytest.fixture
def fast_path_for_tiny_jobs(monkeypatch):
    monkeypatch.setattr(preflight, "_TINY", 0)


@pytest.fixture
def corpus(in_a_folder_of_its_own):
    """The texts, which are also in the folder `in`, as three files."""
    made = texts()
    for number in range(3):
        write_jsonl(f"in/{number}.jsonl", made[number * 100 : (number + 1) * 100])
    return made
