"""Makes the manifest from what the stages say they did, and checks that the counts add up."""

import importlib.metadata
from collections import Counter, defaultdict

from tokenloom.dataset import manifest as format
from tokenloom.dataset.manifest import Manifest, StreamEntry
from tokenloom.errors import TokenloomError
from tokenloom.stages.encode.stage import Parts
from tokenloom.stages.order.stage import Layout
from tokenloom.stages.output import Output
from tokenloom.stages.plan import Plan
from tokenloom.stages.seal.contamination import write_contamination
from tokenloom.stages.seal.extras import write_extras
from tokenloom.stages.write.shard import WrittenShard
from tokenloom.stages.write.stage import Written
from tokenloom.storage.checksums import SummedFolder

_LIBRARIES = ("tokenloom", "tokenizers", "tiktoken", "gigatoken", "numpy", "pyarrow")


def make_manifest(
    plan: Plan, parts: Parts, layout: Layout, written: Written, output: Output
) -> Manifest:
    files = {name: total for shard in written.shards for name, total in shard.files.items()}
    folder, benchmarks = SummedFolder(plan.output), {}
    if parts.items is not None:
        output.announce([format.CONTAMINATION])
        benchmarks = write_contamination(plan, parts.summaries, parts.items, folder)
    manifest = Manifest(
        format=format.FORMAT,
        format_version=format.FORMAT_VERSION,
        digest="",
        job=plan.description,
        versions={name: importlib.metadata.version(name) for name in _LIBRARIES},
        tokenizer=plan.tokenizer.describe(),
        seq_len=plan.job.pack.seq_len,
        arrays=parts.arrays,
        columns=[name for name in parts.kept if name != format.FINAL_TEXT],
        sources=parts.sources,
        benchmarks=benchmarks,
        streams=_streams(layout, written.shards, plan.job.pack.seq_len),
        files=files | written.others | folder.sums | write_extras(plan, parts, output),
    )
    manifest["digest"] = format.digest_of(manifest)
    if problems := format.miscounts(manifest):
        raise TokenloomError(f"{problems[0]} This is a bug in tokenloom; nothing was sealed.")
    return manifest


def _streams(
    layout: Layout, shards: list[WrittenShard], seq_len: int | None
) -> dict[str, StreamEntry]:
    by_stream = defaultdict(list)
    for planned, shard in zip(layout.shards, shards, strict=True):
        by_stream[planned.stream].append(shard)
    streams = {}
    for name, (_, tokens) in layout.totals.items():
        own = by_stream[name]
        # From what the shards received, so that the check of the sums can fail.
        counts = sum((shard.counts for shard in own), Counter[str]())
        size = sum(shard.entry["size"] for shard in own)
        streams[name] = StreamEntry(
            documents=counts["documents"],
            tokens=counts["tokens"],
            rows=size // seq_len if seq_len else 0,
            padding=size - tokens,
            pieces=sum(shard.entry["documents"] for shard in own),
            cut=counts["cut"],
            truncated=counts["truncated"],
            truncated_tokens=counts["truncated_tokens"],
            shards=[shard.entry for shard in own],
        )
    return streams
