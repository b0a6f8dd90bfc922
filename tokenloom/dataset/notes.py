"""Sentences about a manifest, shared by the run's summary, the dataset's card and the report.

`quote` escapes a name for wherever the sentence is shown: a terminal, Markdown or HTML.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tokenloom.dataset import mixing
from tokenloom.dataset.manifest import CONTAMINATION, Manifest, SourceCounts, StreamEntry
from tokenloom.dataset.stored import reader_for
from tokenloom.terminal import amount, plural, size

Quote = Callable[[str], str]


def shape(manifest: Mapping[str, Any]) -> str:
    """A phrase for how the tokens are laid out."""
    if manifest.get("pairs"):
        return "preference pairs"
    return f"rows of {manifest['seq_len']:,}" if manifest["seq_len"] else "one long stream"


def entry_noun(*streams: StreamEntry) -> str:
    """The word for a row of these streams' document tables: "piece" if any document was split."""
    has_pieces = any(stream["pieces"] != stream["documents"] for stream in streams)
    return "piece" if has_pieces else "document"


def text_bytes(*streams: StreamEntry) -> int:
    """The size of the texts in these streams of a dataset of documents."""
    return sum(shard["bytes"] for stream in streams for shard in stream["shards"])


def trial(manifest: Manifest) -> Iterator[str]:
    """Yield a warning if the dataset was made with `--limit`."""
    if limit := manifest["job"].get("limit"):
        yield f"A trial: at most {plural(limit, 'record')} of each source."


def of_removals(manifest: Manifest) -> Iterator[str]:
    """Yield what each run of `remove` took out."""
    for each in manifest.get("removals", ()):
        removed = plural(each["documents"], "document")
        if reader_for(manifest).has_tokens:
            removed += f" of {plural(each['tokens'], 'token')}"
        yield f"{removed} removed from the dataset {each['parent']}."
    if "removals" in manifest and "mix" in manifest:
        yield "The figures of the mix are from before any removal."


def built_digest(manifest: Manifest) -> str:
    """The digest that the dataset's job gives, before any removal."""
    return manifest["removals"][0]["parent"] if "removals" in manifest else manifest["digest"]


def of_source(name: str, sources: Mapping[str, SourceCounts], quote: Quote) -> Iterator[str]:
    """Yield a source's Hub commits, quotas, share of the mix, step notes and repairs."""
    source = sources[name]
    name = quote(name)
    for dataset, sha in source["revisions"].items():
        yield f"{name}: {quote(dataset)} at commit {quote(sha)}."
    for split, quota in source.get("quotas", {}).items():
        asked, short = (amount(count, quota["unit"]) for count in (quota["asked"], quota["short"]))
        shortfall = f", and fell {short} short" if quota["short"] else ""
        yield f"{name}: gave {quote(split)} {quota['got']:,} for a quota of {asked}{shortfall}."
    yield from (f"{name}: {line}" for line in mixing.of_source(source, sources.values(), quote))
    for note, count in source["notes"].items():
        yield f"{name}: {quote(note)} in {plural(count, 'document')}."
    for step, cuts in source.get("cuts", {}).items():
        documents = plural(cuts["documents"], "document")
        yield f"{name}: {quote(step)} cut {size(cuts['bytes'])} out of {documents}."
    if late := source.get("timed_out"):
        yield (
            f"{name}: {plural(late, 'record')} timed out or got no reply, so another run may give "
            "another digest."
        )
    if source["repaired"]:
        yield f"{name}: lone surrogates became U+FFFD in {plural(source['repaired'], 'record')}."


def of_benchmarks(manifest: Manifest, quote: Quote) -> Iterator[str]:
    """Yield how much of each benchmark was found in the corpus."""
    for name, benchmark in manifest["benchmarks"].items():
        line = (
            f"{quote(name)}: {benchmark['found']:,} of {plural(benchmark['items'], 'item')} found"
        )
        if benchmark["found"]:
            verb = "dropped" if benchmark["mode"] == "drop" else "not dropped"
            line += f", in {plural(benchmark['records'], 'record')} ({verb}; see {CONTAMINATION})"
        if benchmark["unsearched"]:
            line += f"; {benchmark['unsearched']:,} too short or too common to look for"
        yield f"{line}."


def of_streams(manifest: Manifest, quote: Quote) -> Iterator[str]:
    """Yield what each stream lost to truncation."""
    for name, stream in manifest["streams"].items():
        if stream["truncated"]:
            yield (
                f"{quote(name)}: truncated {plural(stream['truncated'], 'document')}, losing "
                f"{plural(stream['truncated_tokens'], 'token')}."
            )


def stream_counts(manifest: Manifest) -> tuple[list[str], dict[str, list[int]]]:
    """The column names of a table of the streams' counts, and each stream's row."""
    reader = reader_for(manifest)
    headings = []
    rows = {}
    for name, stream in manifest["streams"].items():
        counts = reader.counts(stream) | {"shards": len(stream["shards"])}
        headings = list(counts)
        rows[name] = list(counts.values())
    return headings, rows
