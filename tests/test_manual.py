"""The README and docs/ against the product: their links, commands, jobs and examples."""

import os
import re
import shutil
from pathlib import Path

import pytest
import typer
import yaml
from support import ROOT, cli, texts, write_jsonl
from support.manual import PAGES, blocks, commands, example

import tokenloom
from tokenloom.cli.main import app
from tokenloom.config.load import load_job

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_manuals_index_leads_to_every_page():
    index = (ROOT / "docs/README.md").read_text("utf-8")
    linked = {(ROOT / "docs" / path).resolve() for path in re.findall(r"\]\(([^)]*)\)", index)}
    assert set(PAGES) - linked == {ROOT / "README.md", ROOT / "docs/README.md"}


def test_the_list_of_ready_jobs_has_every_job():
    listed = (ROOT / "jobs/README.md").read_text("utf-8").split("\n## ")[0]
    assert [
        job.stem for job in (ROOT / "jobs").glob("*.yaml") if f"`{job.stem}`" not in listed
    ] == []


@each_page
def test_every_example_is_understood(page):
    known = typer.main.get_command(app).commands
    for name, *arguments in commands(page):
        known[name].make_context(name, arguments)
    for code in blocks(page, "python"):
        compile(code, page.name, "exec")
    for job in blocks(page, "yaml"):
        keys = {} if job.lstrip().startswith("-") else yaml.safe_load(job)  # Not an item of a list.
        if keys.keys() & tokenloom.Job.model_fields:
            base = {"tokenizer": "gpt2", "sources": [{"name": "a", "path": "a"}]}
            assert load_job(base | keys).sources


def test_the_public_names_are_those_that_the_manual_lists():
    table = (
        (ROOT / "docs/reference/python.md").read_text().split("| Name | Is |")[1].split("\n\n")[0]
    )
    listed = re.findall(r"`(\w+)`", "".join(row.split("|")[1] for row in table.splitlines()[1:]))
    assert sorted(listed) == dir(tokenloom)


@pytest.fixture
def own_text():
    write_jsonl(
        "corpus/a.jsonl", [f"Row {n}: over one thread and under the next. " * 9 for n in range(300)]
    )


def test_the_section_on_documents_runs_as_written(own_text):
    write_jsonl("corpus/b.jsonl", texts())
    page = ROOT / "docs/reading.md"
    for arguments in (each for each in commands(page) if "clean" in each):
        cli(*arguments)
    code = example('tokenloom.open("clean")')
    code = code.replace('load_dataset("clean"', 'load_dataset("clean", cache_dir="c"')
    exec(code, names := {})
    assert names["document"].text == names["splits"]["train"][3]["text"]


def test_the_readme_runs_as_written(own_text):
    write_jsonl("out/sample/0.jsonl", ["As `make demo` leaves it."])
    for arguments in commands(PAGES[0]):
        cli(*arguments, fresh=True)
    exec(blocks(PAGES[0], "python")[0], names := {})
    assert len(names["train"].rows[7]["input_ids"]) == 2048
    assert Path("tokens-report.html").exists()


def test_the_job_and_the_program_in_the_manual_run_as_written(own_text):
    shutil.copytree(ROOT / "udfs", "udfs", ignore=shutil.ignore_patterns("__pycache__"))
    Path("job.yaml").write_text(blocks(ROOT / "docs/reference/job.md", "yaml")[0])
    assert tokenloom.run("job.yaml").info()["sources"]["web"]["kept"] == 300
    assert Path("out/web/export/bin/train.bin").exists()
    exec(blocks(ROOT / "docs/reference/python.md", "python")[0], names := {})
    assert names["document"].file == "corpus/a.jsonl"


def test_the_tutorial_runs_as_written():
    page = ROOT / "docs/tutorial.md"
    (write_input, score, read), said = blocks(page, "python"), []
    for number, arguments in enumerate(commands(page)):
        said.append(cli(*arguments))
        if not number:
            os.chdir("my-data")
            exec(write_input, {})
            Path("score.py").write_text(score)
            Path("code.yaml").write_text(blocks(page, "yaml")[0])
    for printed in (said[1], said[3]):
        assert f"```\n{printed.stdout.strip()}\n```" in page.read_text("utf-8")
    assert re.search(r"commented: (\d+) of \1 documents from the cache", said[7].stderr)
    assert "modules.jsonl" in said[-1].stdout
    exec(read, names := {})
    assert len(names["train"].rows) > 100
