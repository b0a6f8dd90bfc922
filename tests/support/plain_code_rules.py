"""The rules of udfs/stack.py in plain Python: the reference for the tests and the benchmark."""

import re

ENCODED = [
    re.compile(r"[a-zA-Z0-9+/=\n]{64,}"),
    re.compile(r"(?:\b(?:0x|\\x)?[0-9a-fA-F]{2}(?:,|\b\s*)){8,}"),
    re.compile(r"(?:\\u[0-9a-fA-F]{4}){8,}"),
]
FOREIGN = re.compile("[^\x00-\x7f\u4e00-\u9fff\u3400-\u4dbf\uf900-\ufaff]")


def verdict(text, language):
    if not 16 <= len(text.encode()) <= 256 * 1024:
        return "size"
    is_data = language in ("json", "yaml", "toml", "sql", "r", "hcl")
    if text.count("\n") > (256 if is_data else 4096):
        return "lines"
    lengths = list(map(len, text.splitlines()))
    if not 10 <= sum(lengths) / len(lengths) <= 100 or max(lengths) > 1000:
        return "line_length"
    if sum(map(str.isalnum, text)) / len(text) < 0.25:
        return "alphanumeric"
    if sum(map(str.isdigit, text)) / len(text) > 0.3:
        return "digits"
    for pattern in ENCODED:
        matches = list(map(len, pattern.findall(text)))
        if max(matches, default=0) > 256 or sum(matches) / len(text) > 0.5:
            return "encoded_data"
    if len(FOREIGN.findall(text)) / len(text) > 0.2:
        return "script"
    return None
