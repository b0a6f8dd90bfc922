"""The quality of `extract` beside its bare libraries, on articles and on pages of all kinds."""

import json
import runpy
from collections.abc import Callable
from pathlib import Path

import trafilatura
from measure import absolute, command_line, launch, print_table
from resiliparse.extract.html2text import extract_plain_text

import tokenloom

BARE: dict[str, Callable[[str], str]] = {
    "resiliparse, its defaults": lambda page: extract_plain_text(page, main_content=True),
    "resiliparse, no comments": lambda page: extract_plain_text(
        page, main_content=True, alt_texts=False, list_bullets=False, comments=False
    ),
    "trafilatura, its defaults": lambda page: trafilatura.extract(page) or "",
    "trafilatura, no comments": lambda page: (
        trafilatura.extract(page, include_comments=False) or ""
    ),
}


def through_tokenloom(folder: Path, steps: list[dict], out: Path) -> dict[str, str]:
    job = {"sources": [{"name": "pages", "path": folder, "format": "html"}], "steps": steps}
    data = tokenloom.run(job, output=out, overwrite=True, quiet=True)
    return {Path(each.file).name: each.text for each in data["train"].documents}


def extracted(folder: Path, out: Path) -> dict[str, dict[str, str]]:
    pages = through_tokenloom(folder, [], out)
    texts = {
        name: {file: bare(page) for file, page in pages.items()} for name, bare in BARE.items()
    }
    for library in ("resiliparse", "trafilatura"):
        steps = [{"use": "extract", "library": library}]
        texts[f"{library}, in tokenloom"] = through_tokenloom(folder, steps, out)
    return dict(sorted(texts.items()))


def on_articles(benchmark: Path, texts: dict[str, str]) -> float:
    truth = json.loads((benchmark / "ground-truth.json").read_bytes())
    found = {key: {"articleBody": texts.get(f"{key}.html.gz", "")} for key in truth}
    return runpy.run_path(str(benchmark / "evaluate.py"))["evaluate"](truth, found, 2)["f1"]


def on_snippets(html: Path, texts: dict[str, str]) -> float:
    """Each page comes with some passages that its text should have, and some that it should not."""
    right = wrong = 0
    for page in json.loads((html.parent / "evaldata.json").read_bytes()).values():
        if (html / page["file"]).exists():
            text = " ".join(texts.get(page["file"], "").split())
            have, stray = (
                [" ".join(s.split()) in text for s in page[k]] for k in ("with", "without")
            )
            right, wrong = right + sum(have), wrong + have.count(False) + sum(stray)
    return 2 * right / (2 * right + wrong)


def main(html: Path, articles: Path, scratch: Path) -> None:
    news, mixed = (extracted(folder, scratch / "out") for folder in (articles / "html", html))
    rows = [
        [name, f"{on_articles(articles, news[name]):.3f}", f"{on_snippets(html, mixed[name]):.3f}"]
        for name in news
    ]
    print_table(["", "F1 on articles", "F1 on pages of all kinds"], rows)


if __name__ == "__main__":
    parser = command_line(__doc__, "html")
    parser.add_argument("articles", type=absolute, help="scrapinghub/article-extraction-benchmark")
    launch(main, parser)
