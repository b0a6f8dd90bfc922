"""The manual's pages, and the examples on them."""

import re
import shlex
import textwrap

from support import ROOT

PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES += sorted((ROOT / "docs").rglob("*.md"))
PAGES.append(ROOT / "jobs/README.md")


def blocks(page, language):
    """The code blocks of a page, also those that are indented in a list."""
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text("utf-8"), re.M | re.S)
    return list(map(textwrap.dedent, found))


def commands(page):
    """The arguments of each tokenloom command on a page."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tokenloom ")]


EXAMPLES = [code for page in [PAGES[0], *PAGES[3:]] for code in blocks(page, "python")]
"""The Python examples for users, which are those of the README and of docs/."""


def example(words):
    """The one Python example that has these words."""
    (code,) = (code for code in EXAMPLES if words in code)
    return code
