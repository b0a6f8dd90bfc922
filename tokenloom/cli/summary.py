"""The few lines that describe a dataset, after a run and from `info`."""

from collections.abc import Iterator

from tokenloom.dataset.manifest import SourceCounts
from tokenloom.dataset.reader import Dataset
from tokenloom.terminal import amount, inert, plural


def summary(data: Dataset) -> str:
    info = data.info()
    arrays = ", ".join(f"{name} ({dtype})" for name, dtype in info["arrays"].items())
    shape = f"rows of {info['seq_len']:,}" if info["seq_len"] else "one long stream"
    lines = [f"{data.path}: {info['tokenizer']['name']} tokens, {arrays}, {shape}"]
    if info["limit"]:
        lines.append(f"A trial: at most {plural(info['limit'], 'record')} of each source.")

    counts = [
        "documents",
        "tokens",
        *(["rows", "padding", "cut"] if info["seq_len"] else []),
        "shards",
    ]
    streams = [[name, *(f"{s[key]:,}" for key in counts)] for name, s in info["streams"].items()]
    sources, notes = [], []
    for name, source in info["sources"].items():
        dropped = source["dropped"]
        sources.append(
            [name, *(f"{n:,}" for n in (source["read"], source["kept"], sum(dropped.values())))]
        )
        for reason in sorted(dropped, key=dropped.get, reverse=True):
            sources.append([f"  {reason}", "", "", f"{dropped[reason]:,}"])
        if bad := dropped.get("bad_record"):
            notes.append(
                f"{name}: {plural(bad, 'bad record')}, listed in {data.path}/skipped.jsonl."
            )
        notes += [
            f"{name}: {dataset} at commit {sha}." for dataset, sha in source["revisions"].items()
        ]
        notes += _choices(name, source)
        notes += [
            f"{name}: {note} in {plural(n, 'document')}." for note, n in source["notes"].items()
        ]
        if source["repaired"]:
            records = plural(source["repaired"], "record")
            notes.append(f"{name}: lone surrogates became U+FFFD in {records}.")
    for name, own in info["benchmarks"].items():
        verb = "dropped" if own["mode"] == "drop" else "not dropped"
        where = f", in {plural(own['records'], 'record')} ({verb}; see contamination.jsonl)"
        unsearched = f"; {own['unsearched']:,} too short or too common to look for"
        notes.append(
            f"{name}: {own['found']:,} of {plural(own['items'], 'item')} found"
            f"{where * bool(own['found'])}{unsearched * bool(own['unsearched'])}."
        )
    lines += ["", *_table(["source", "read", "kept", "dropped"], sources), *notes]
    shortened = [
        f"{name}: truncated {plural(s['truncated'], 'document')}, losing "
        f"{plural(s['truncated_tokens'], 'token')}."
        for name, s in info["streams"].items()
        if s["truncated"]
    ]
    lines += ["", *_table(["stream", *counts], streams), *shortened, "", f"digest {data.digest}"]
    return inert("\n".join(lines))


def _choices(name: str, source: SourceCounts) -> Iterator[str]:
    for split, quota in source.get("quotas", {}).items():
        asked, short = (amount(quota[key], quota["unit"]) for key in ("asked", "short"))
        shortfall = f", and fell {short} short" if quota["short"] else ""
        yield f"{name}: gave {split} {quota['got']:,} for a quota of {asked}{shortfall}."
    if mix := source.get("mix"):
        verb = "repeated" if mix["epochs"] > 1 else "sampled" if mix["epochs"] < 1 else "whole"
        yield (
            f"{name}: gave train {plural(mix['tokens'], 'token')} for a share of "
            f"{mix['share']:.1%}; {verb}, {mix['epochs']:.2f} epochs."
        )


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
        for name, *cells in (header, *rows)
    ]
