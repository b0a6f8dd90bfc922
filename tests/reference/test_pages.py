from dataclasses import dataclass

import pytest
from support import ROOT

from tokenloom.reference.pages import generated_files
from tokenloom.reference.schema import described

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


def test_a_parameter_without_a_description_is_refused():
    @dataclass
    class Step:
        least: int = 0

    with pytest.raises(KeyError, match=r"Step\.least needs a docstring"):
        described(Step)
