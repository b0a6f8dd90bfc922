import http.server
import threading
from pathlib import Path

import pytest
from support import build, cli, write_jsonl

from tokenloom.storage.secrets import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("see ftp://me:hunter2@host/a and more", "see ftp://host/a and more"),
        ("s3://KEY:with/a+slash@bucket/a", "s3://bucket/a"),
        ("https://token@host/a?X-Signature=abc&x=1 failed", "https://host/a failed"),
        ("hf://datasets/owner/name@main/a?.jsonl", "hf://datasets/owner/name@main/a?.jsonl"),
        ("http://host:8080/a@b", "http://host:8080/a@b"),
        ("abfs://data@me.dfs.core.windows.net/a", "abfs://data@me.dfs.core.windows.net/a"),
        ("abfs://me:hunter2@data/a", "abfs://data/a"),
    ],
)
def test_a_url_loses_its_credentials_and_nothing_else(text, shown):
    assert redact(text) == shown


def test_a_steps_secret_parameter_is_not_recorded():
    step = {
        "filter": lambda text, api_key, eos_token: None,
        "api_key": "hunter2",
        "eos_token": "</s>",
    }
    build(write_jsonl("in.jsonl", ["a"]), source={"steps": [step]})
    record = Path("out.work/work.json").read_text()
    assert "hunter2" not in record + Path("out/manifest.json").read_text()
    assert "</s>" in record


class Ranges(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        file = Path(self.path.partition("?")[0][1:])
        if not file.exists():
            self.send_error(403)
            return b""
        first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        body = file.read_bytes()[int(first) : int(last) + 1 if last else None]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", "1")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def test_credentials_in_a_url_reach_no_file_and_no_message(corpus):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host, flags = f"127.0.0.1:{server.server_port}", ["--tokenizer", "bytes", "--verbose"]
        good = cli("build", f"http://me:hunter2@{host}/in/0.jsonl?sig=hunter2", "-o", "out", *flags)
        bad = cli(
            "build",
            f"http://me:hunter2@{host}/no.jsonl?sig=hunter2",
            "-o",
            "no",
            *flags[:2],
            status=2,
        )
        server.shutdown()
    assert build("in/0.jsonl", "local").digest in good.stdout
    shown = good.stdout + good.stderr + bad.stderr + cli("show", "out").stdout
    assert f"http://{host}/no.jsonl" in shown
    assert f"http://{host}/in/0.jsonl" in Path("out.work/work.json").read_text()
    assert "hunter2" not in shown
    assert not [f for f in Path().glob("out*/**/*") if f.is_file() and b"hunter2" in f.read_bytes()]
