"""What a manifest says beyond its tables, in the words that the summary, card and report share.

Each function takes `quote`, which makes a name safe for the place where it will stand.
"""

from collections.abc import Callable, Iterator

from tokenloom.dataset.manifest import CONTAMINATION, Manifest, SourceCounts, StreamEntry
from tokenloom.terminal import amount, plural

Quote = Callable[[str], str]


def shape(manifest: Manifest) -> str:
    return f"rows of {manifest['seq_len']:,}" if manifest["seq_len"] else "one long stream"


def entry_noun(*streams: StreamEntry) -> str:
    """What their tables' entries are called. Once a document is split, they outnumber documents."""
    return "piece" if any(own["pieces"] != own["documents"] for own in streams) else "document"


def trial(manifest: Manifest) -> Iterator[str]:
    if limit := manifest["job"].get("limit"):
        yield f"A trial: at most {plural(limit, 'record')} of each source."


def of_source(name: str, source: SourceCounts, quote: Quote) -> Iterator[str]:
    name = quote(name)
    for dataset, sha in source["revisions"].items():
        yield f"{name}: {quote(dataset)} at commit {quote(sha)}."
    for split, quota in source.get("quotas", {}).items():
        asked, short = (amount(count, quota["unit"]) for count in (quota["asked"], quota["short"]))
        shortfall = f", and fell {short} short" if quota["short"] else ""
        yield f"{name}: gave {quote(split)} {quota['got']:,} for a quota of {asked}{shortfall}."
    if mix := source.get("mix"):
        verb = "repeated" if mix["epochs"] > 1 else "sampled" if mix["epochs"] < 1 else "whole"
        yield (
            f"{name}: gave train {plural(mix['tokens'], 'token')} for a share of "
            f"{mix['share']:.1%}; {verb}, {mix['epochs']:.2f} epochs."
        )
    for note, count in source["notes"].items():
        yield f"{name}: {quote(note)} in {plural(count, 'document')}."
    if source["repaired"]:
        yield f"{name}: lone surrogates became U+FFFD in {plural(source['repaired'], 'record')}."


def of_benchmarks(manifest: Manifest, quote: Quote) -> Iterator[str]:
    for name, own in manifest["benchmarks"].items():
        verb = "dropped" if own["mode"] == "drop" else "not dropped"
        where = f", in {plural(own['records'], 'record')} ({verb}; see {CONTAMINATION})"
        unsearched = f"; {own['unsearched']:,} too short or too common to look for"
        yield (
            f"{quote(name)}: {own['found']:,} of {plural(own['items'], 'item')} found"
            f"{where * bool(own['found'])}{unsearched * bool(own['unsearched'])}."
        )


def of_streams(manifest: Manifest, quote: Quote) -> Iterator[str]:
    for name, stream in manifest["streams"].items():
        if stream["truncated"]:
            yield (
                f"{quote(name)}: truncated {plural(stream['truncated'], 'document')}, losing "
                f"{plural(stream['truncated_tokens'], 'token')}."
            )


def stream_counts(manifest: Manifest) -> tuple[list[str], dict[str, list[int]]]:
    """The counts that matter for this kind of dataset: their names, and each stream's."""
    keys = ["documents", "tokens", *(["rows", "padding", "cut"] if manifest["seq_len"] else [])]
    counts = {
        name: [*(stream[key] for key in keys), len(stream["shards"])]  # type: ignore[literal-required]
        for name, stream in manifest["streams"].items()
    }
    return [*keys, "shards"], counts
