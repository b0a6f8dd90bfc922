"""Sentences about a manifest, shared by the run's summary, the dataset's card and the report.

`quote` escapes a name for wherever the sentence is shown: a terminal, Markdown or HTML.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tokenloom.dataset.manifest import CONTAMINATION, Manifest, SourceCounts, StreamEntry
from tokenloom.terminal import amount, plural, size

Quote = Callable[[str], str]


def shape(manifest: Mapping[str, Any]) -> str:
    """A phrase for how the tokens are laid out."""
    if manifest.get("pairs"):
        return "preference pairs"
    return f"rows of {manifest['seq_len']:,}" if manifest["seq_len"] else "one long stream"


def entry_noun(*streams: StreamEntry) -> str:
    """The word for a row of these streams' document tables: "piece" if any document was split."""
    return (
        "piece"
        if any(stream["pieces"] != stream["documents"] for stream in streams)
        else "document"
    )


def text_bytes(*streams: StreamEntry) -> int:
    """The size of the texts in these streams of a dataset of documents."""
    return sum(shard["bytes"] for stream in streams for shard in stream["shards"])


def trial(manifest: Manifest) -> Iterator[str]:
    """Yield a warning if the dataset was made with `--limit`."""
    if limit := manifest["job"].get("limit"):
        yield f"A trial: at most {plural(limit, 'record')} of each source."


def of_source(name: str, sources: Mapping[str, SourceCounts], quote: Quote) -> Iterator[str]:
    """Yield a source's Hub commits, quotas, share of the mix, step notes and repairs."""
    source, name = sources[name], quote(name)
    for dataset, sha in source["revisions"].items():
        yield f"{name}: {quote(dataset)} at commit {quote(sha)}."
    for split, quota in source.get("quotas", {}).items():
        asked, short = (amount(count, quota["unit"]) for count in (quota["asked"], quota["short"]))
        shortfall = f", and fell {short} short" if quota["short"] else ""
        yield f"{name}: gave {quote(split)} {quota['got']:,} for a quota of {asked}{shortfall}."
    if mix := source.get("mix"):
        verb = "repeated" if mix["epochs"] > 1 else "sampled" if mix["epochs"] < 1 else "whole"
        given = (
            f"{size(mix['bytes'])} of text" if "bytes" in mix else plural(mix["tokens"], "token")
        )
        # Every source that gives to train has a `mix`, if any has.
        mixes = [each["mix"] for each in sources.values() if "mix" in each]
        total = sum(each.get("bytes", each["tokens"]) for each in mixes)
        share, due = f"{mix.get('bytes', mix['tokens']) / max(total, 1):.1%}", f"{mix['share']:.1%}"
        share += f" ({due} was asked for)" * (share != due)
        yield f"{name}: gave train {given} for a share of {share}; {verb}, {mix['epochs']:.2f} epochs."
    for note, count in source["notes"].items():
        yield f"{name}: {quote(note)} in {plural(count, 'document')}."
    if late := source.get("timed_out"):
        yield f"{name}: {plural(late, 'record')} timed out, so another run may give another digest."
    if source["repaired"]:
        yield f"{name}: lone surrogates became U+FFFD in {plural(source['repaired'], 'record')}."


def of_benchmarks(manifest: Manifest, quote: Quote) -> Iterator[str]:
    """Yield how much of each benchmark was found in the corpus."""
    for name, benchmark in manifest["benchmarks"].items():
        verb = "dropped" if benchmark["mode"] == "drop" else "not dropped"
        where = f", in {plural(benchmark['records'], 'record')} ({verb}; see {CONTAMINATION})"
        unsearched = f"; {benchmark['unsearched']:,} too short or too common to look for"
        yield (
            f"{quote(name)}: {benchmark['found']:,} of {plural(benchmark['items'], 'item')} found"
            f"{where * bool(benchmark['found'])}{unsearched * bool(benchmark['unsearched'])}."
        )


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
    if not manifest["tokenizer"]:
        return ["documents", "bytes", "shards"], {
            name: [stream["documents"], text_bytes(stream), len(stream["shards"])]
            for name, stream in manifest["streams"].items()
        }
    columns = ["documents", "tokens", *(["rows", "padding", "cut"] if manifest["seq_len"] else [])]
    counts = {
        name: [*(stream[key] for key in columns), len(stream["shards"])]  # type: ignore[literal-required]
        for name, stream in manifest["streams"].items()
    }
    return [*columns, "shards"], counts
