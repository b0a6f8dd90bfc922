"""The page in headless Chromium, which a server on loopback shows it to in frames."""

import functools
import html
import http.server
import json
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from support import build, isolated, write_jsonl

from tokenloom.tools.report.page import page

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *["--no-sandbox"] * (os.geteuid() == 0),
]
ACTIVE = "<script>window.ran=1</script><img src=beacon-{0}><style>@import 'beacon-{0}';</style>"
HOSTILE = "\"'></title></svg></pre></div>" + ACTIVE.format("text") + "{{7*7}}&lt;<!--"
FILE = "<img src=beacon-name onerror=window.ran=1>"
FRAMES = """<!doctype html><link rel="icon" href="data:,">
<iframe name="wide" width="1200" src="report.html"></iframe>
<iframe name="narrow" width="360" src="report.html"></iframe>
<iframe name="injected" src="injected.html"></iframe>
<iframe name="unguarded" src="unguarded.html"></iframe>
<pre></pre>
<script>
onload = () => {
  const seen = {};
  for (const frame of Array.from(frames)) {
    const page = frame.document, all = (selector) => [...page.querySelectorAll(selector)];
    all("details").forEach((details) => { details.open = true; });
    seen[frame.name] = {
      ran: Boolean(frame.ran),
      active: all("script, img, body style, [style], [onerror], [src]").length,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      layout: frame.getComputedStyle(all(".bar")[0]).display,
      bars: all("#funnel .bar:has(rect)").map((bar) =>
        bar.querySelector("rect:last-of-type").getBoundingClientRect().width /
        bar.querySelector("svg").clientWidth),
      texts: all(".text").map((text) => text.textContent),
      names: all(".name, bdi, h1").map((name) => name.textContent),
    };
  }
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


def browse():
    """What the frames held, and the paths that were asked for."""
    asked = set()

    class Files(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.add(self.path)

    handler = functools.partial(Files, directory=os.getcwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, profile = (
            f"http://127.0.0.1:{server.server_port}/frames.html",
            Path("profile").absolute(),
        )
        command = ["chromium", *FLAGS, f"--user-data-dir={profile}", "--dump-dom", url]
        home = os.environ | {"HOME": os.getcwd()}
        done = subprocess.run(command, capture_output=True, check=True, timeout=150, env=home)
        server.shutdown()
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", done.stdout.decode())[1])), asked


@isolated
@pytest.mark.skipif(
    not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium"
)
def test_the_page_is_drawn_fits_any_screen_and_keeps_hostile_text_as_text():
    def step(text, note):
        return note if text.startswith("drop") else None

    records = [HOSTILE, "drop" + HOSTILE, "\x1b[2J\u202eover", "W" * 400]
    steps = [{"filter": step, "note": HOSTILE}]
    data = build(
        write_jsonl(f"{FILE}.jsonl", records),
        FILE,
        {"steps": steps},
        tokenizer="gpt2",
        pack={"seq_len": 512},
    )
    made = page(data)
    injected = made.replace("</main>", ACTIVE.format("injected"))
    unguarded = re.sub("<meta http-equiv.*", "", made).replace(
        "</main>", ACTIVE.format("unguarded")
    )
    files = {"report": made, "injected": injected, "unguarded": unguarded, "frames": FRAMES}
    for name, text in files.items():
        Path(f"{name}.html").write_text(text)

    seen, asked = browse()
    for own in (seen["wide"], seen["narrow"]):
        assert (own["ran"], own["active"], own["overflow"], own["layout"]) == (False, 0, 0, "grid")
        assert own["bars"] == pytest.approx([1, 0.25, 0.75], abs=0.01)
        shown = {text.removesuffix("<|endoftext|>") for text in own["texts"]}
        assert {HOSTILE, "drop" + HOSTILE, "\\x1b[2J\\u202eover"} <= shown
        assert {FILE, f"{FILE}.jsonl", f"step.{HOSTILE}"} <= set(own["names"])
    # Markup that did get in would be stopped by the policy alone, without which it acts.
    assert (seen["injected"]["ran"], seen["unguarded"]["ran"]) == (False, True)
    assert asked == {*(f"/{name}.html" for name in files), "/beacon-unguarded"}
