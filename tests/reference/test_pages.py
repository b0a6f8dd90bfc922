from dataclasses import dataclass

import pyarrow as pa
import pytest
from support import ROOT

from tokenloom.corpus.builtin import CORPUS_STEPS
from tokenloom.plan.operators import DROPPING
from tokenloom.reference.pages import generated_files
from tokenloom.reference.schema import described
from tokenloom.steps.builtin_code import BuiltInCode
from tokenloom.steps.languages import LanguageRules

FILES = generated_files(ROOT)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_the_committed_file_is_the_one_that_the_code_gives(path):
    is_current = path.read_text("utf-8") == FILES[path]
    assert is_current, f"{path.name} is stale. Run: python -m tokenloom.reference"


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("job.md", "- `side` (**right**, left): "),
        ("job.md", "- `sources` (required): "),
        ("job.md", "## sources.format\n"),
        ("steps.md", "- `min_words` (**50**), `max_words` (**100000**): "),
        ("steps.md", "- `per_shard` (**false**): "),
        ("commands.md", "- `--valid FRACTION`: "),
    ],
)
def test_a_page_gives_choices_and_defaults(page, words):
    assert words in FILES[ROOT / "docs/reference" / page]


def section(title):
    return FILES[ROOT / "docs/reference/steps.md"].split(f"# {title}\n")[1].split("\n#")[0]


def test_each_reason_of_a_corpus_step_can_be_looked_up():
    reasons = {reason for kind in (*DROPPING, *CORPUS_STEPS.values()) for reason in kind.reasons}
    assert [reason for reason in reasons if f"`{reason}" not in section("Drop reasons")] == []


@pytest.mark.parametrize("name", ["fineweb", "gopher_quality", "gopher_repetition"])
def test_each_reason_of_a_web_filter_can_be_looked_up(name):
    text = pa.array(["One line."], pa.large_string())
    for reason in BuiltInCode(name).load()().rules(text, LanguageRules().words(text)):
        assert f"`{reason}`" in section(name) or f"`max_{reason}`" in section(name)


def test_a_parameter_without_a_description_is_refused():
    @dataclass
    class Step:
        least: int = 0

    with pytest.raises(KeyError, match=r"Step\.least needs a docstring"):
        described(Step)
