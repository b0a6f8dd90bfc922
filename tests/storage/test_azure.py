"""Azure's URLs, on a store in memory that reads them as adlfs does."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry
from support import build, stored

ROOT = "abfs://data@account.dfs.core.windows.net"


class Azure(MemoryFileSystem):
    """Takes the account from the URL's host, and leaves it out of the paths that it lists."""

    protocol = "abfs"

    def __init__(self, account_name, **options):
        super().__init__(**options)
        assert account_name == "account"

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"account_name": urlsplit(url).hostname.partition(".")[0]}

    @classmethod
    def _strip_protocol(cls, path):
        url = urlsplit(path)
        return f"/{url.username}{url.path}" if url.scheme else super()._strip_protocol(path)


@pytest.mark.parametrize("below", ["", "/in", "/in/*.jsonl", "/i*", "/in/a.jsonl"])
def test_a_listed_file_keeps_its_container_and_account(below, monkeypatch):
    monkeypatch.setitem(_registry, "abfs", Azure)
    monkeypatch.setattr(Azure, "store", {})
    Azure("account").pipe_file("/data/in/a.jsonl", b'{"text": "a"}')
    data = build(ROOT + below)
    assert stored(data) == ["a"]
    assert json.loads(Path("out.work/work.json").read_text())["inputs"] == [[f"{ROOT}/in/a.jsonl"]]
