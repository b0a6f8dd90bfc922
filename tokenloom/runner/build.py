"""Makes a plan's dataset, up to its manifest: run the stages, select, order, and write."""

import importlib.metadata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

from tokenloom.arrays import Array, table_of, to_strings
from tokenloom.chats.masks.templated import refuse_templated
from tokenloom.corpus.decisions import Losses, select
from tokenloom.corpus.join.losses import lost_in_stages, samples_of_lost
from tokenloom.corpus.tables import Corpus
from tokenloom.dataset import manifest as format
from tokenloom.dataset.manifest import Manifest, StreamEntry
from tokenloom.dataset.work import WorkRecord, code_hash, identity_of
from tokenloom.errors import TokenloomError
from tokenloom.exchange.repartition import Repartitioner, batches
from tokenloom.executors.base import Executor, InlineExecutor
from tokenloom.executors.choose import Engines
from tokenloom.output.dropped import (
    Masker,
    Sample,
    dropped_by_steps,
    write_dropped,
    write_samples,
    write_skipped,
)
from tokenloom.output.extras import codes_of, write_code, write_tokenizer
from tokenloom.output.identity import JobIdentity, ListedInput
from tokenloom.output.origins import note_origins, note_tokenizer
from tokenloom.output.ownership import Built, OutputFolder
from tokenloom.plan.plan import Plan
from tokenloom.progress import Reporter, Stopwatch
from tokenloom.runner import preflight
from tokenloom.runner.reuse import Reuse
from tokenloom.runner.stages import Parts, StageRunner
from tokenloom.sinks.base import ShardWriter, WrittenShard
from tokenloom.sinks.pack import Shard
from tokenloom.sinks.shards import write_shards
from tokenloom.steps.side_tables import Findings, StoredRows
from tokenloom.steps.step import Context
from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.location import Location
from tokenloom.storage.secrets import redact
from tokenloom.storage.segments import Segment, store
from tokenloom.storage.work_folder import WORK_FORMAT, way_to
from tokenloom.store.cache_files import cache_folder
from tokenloom.store.folder import in_use
from tokenloom.store.kept import kept_types
from tokenloom.store.part import KEPT_SIZES

_LIBRARIES = ("tokenloom", "tokenizers", "tiktoken", "gigatoken", "numpy", "pyarrow")
_TASK_BYTES = 2**26


def job_identity(plan: Plan) -> JobIdentity:
    return JobIdentity(
        plan.description,
        plan.published,
        plan.fingerprint,
        plan.opened(),
        plan.job.expect.digest,
        [ListedInput(source.config.path, source.inputs) for source in plan.sources],
        [ListedInput(benchmark.keys.path, benchmark.inputs) for benchmark in plan.benchmarks],
    )


def build(plan: Plan, engines: Engines, output: OutputFolder, report: Reporter) -> Built:
    """Stage the files of the dataset and of its work folder, for the commit."""
    started = datetime.now(UTC)
    clock = Stopwatch()
    context = preflight.context_of(plan, report)
    public = SummedFolder(output.staged)
    private = SummedFolder(output.work.staged)
    cached = [step for source in plan.sources for stage in source.stages for step in stage.cached]
    with in_use(plan.store, {*plan.part_stems(), *map(cache_folder, cached)}, report):
        for watch in plan.watches:
            if watch.store == plan.store:  # An estimate stores elsewhere, and leaves no trace.
                watch.begin()
        reuse = Reuse(plan.store, plan.sources)
        seconds = preflight.survey(plan, context, reuse.before, engines.choice.break_even, report)
        executor = engines.start(seconds)
        preflight.check_nodes(plan, output.staged, executor)
        tuning = plan.job.tuning
        repartition = Repartitioner(
            executor, plan.scratch, tuning.fan_out, tuning.group_bytes, report
        )

        with clock("encode"):
            index_benchmarks(plan, context, plan.scratch)
        runner = StageRunner(plan, context, repartition, reuse, clock)
        parts = runner()
        for line in reuse.lines(is_rerun=output.manifest is not None):
            report.say(f"reuse: {line}")
        refuse_templated(plan.job, parts.counts)
        _note_for_takedowns(plan, parts, executor)
        findings = gather_findings(plan, parts, executor, report, public, private)
        for write_up in dict.fromkeys(step.write_up for step in plan.steps):
            write_up(findings, context)

        manifest = _write(runner, parts, findings, output)
        if plan.tokenizer:
            write_tokenizer(plan.tokenizer, plan.sources, public)
        write_code(codes_of(plan.sources), private)
        write_skipped(parts.parts, list(parts.counts), plan.published.roots, findings.mask, private)
    manifest["files"] |= public.sums
    manifest["folders"] = plan.folders
    manifest["work"] = {"code": code_hash(private.sums)}
    manifest["digest"] = format.digest_of(manifest)
    if problems := format.miscounts(manifest):
        raise TokenloomError(f"{problems[0]} This is a bug in tokenloom; nothing was committed.")
    clock["total"] = round((datetime.now(UTC) - started).total_seconds(), 3)

    public_manifest = plan.published.manifest(manifest)
    run = executor.describe()
    work = WorkRecord(
        format=WORK_FORMAT,
        dataset=identity_of(public_manifest),
        job=plan.description,
        roots=dict(plan.published.roots.prefixes),
        withheld=dict(plan.published.roots.withheld),
        store=way_to(plan.work, plan.store) if plan.job.parts else None,
        revisions={name: source["revisions"] for name, source in manifest["sources"].items()},
        inputs=[list(map(redact, each.names)) for each in plan.inputs],
        hosts=run.pop("hosts"),
        files=private.sums,
    )
    run |= {
        "machines": len(work["hosts"]),
        "started": started.isoformat(timespec="seconds"),
        "seconds": clock,
        "backend": "fast" if context.fast else "reference",
        **reuse.describe(),
        **runner.passes.calls.describe(findings.counters.values()),
        "fingerprint": plan.fingerprint,
        "opened": plan.opened(),
        "places": output.job.places(plan.output),
        "hub": {key: found for each in plan.inputs for key, found in each.listing.hub.items()},
    }
    return Built(public_manifest, run, work)


def index_benchmarks(plan: Plan, context: Context, folder: Location) -> None:
    """Give `context` the index of the job's benchmarks, if it has any."""
    if plan.benchmarks:
        from tokenloom.steps.contamination.index import build_index

        roots = plan.published.benchmark_roots
        context.finder = build_index(plan.benchmarks, roots, folder / "benchmarks")


def _note_for_takedowns(plan: Plan, parts: Parts, executor: Executor) -> None:
    """Keep what `remove` and `prune --exclude` will need to know."""
    if plan.tokenizer and plan.job.parts:  # Only a store that the job names keeps parts.
        recipes = [each.stages[-1].recipe for each in plan.sources if not each.config.reference]
        note_tokenizer(plan.store, plan.tokenizer, recipes)
    every_record = any(operator.needs_origins for operator in plan.corpus_operators)
    is_noted = [every_record or each.config.steps or plan.job.steps for each in plan.sources]
    note_origins(
        [part for part in parts.of_records if is_noted[part.source]],
        plan.sources,
        plan.files,
        plan.places,
        plan.fingerprint,
        every_record=every_record,
        rows_per_task=plan.job.tuning.bucket_documents,
        executor=executor,
    )


def selected(plan: Plan, parts: Parts, repartition: Repartitioner) -> tuple[Corpus, Losses]:
    """The documents to write, after the `final_operators`. Brings the parts' counts up to date."""
    columns = dict(plan.sink.columns)
    if any(part.summary.types or part.summary.is_joined for part in parts.parts):
        columns |= dict.fromkeys(KEPT_SIZES, 0)
    for operator in plan.final_operators:
        columns |= operator.columns
    corpus = replace(Corpus.load(plan.job, parts.parts, repartition, columns), counts=parts.counts)
    lost = lost_in_stages([part for part, _ in parts.reporting])
    return select(corpus, plan.final_operators, plan.scratch / "duplicates", lost)


def _write(runner: StageRunner, parts: Parts, findings: Findings, output: OutputFolder) -> Manifest:
    """Select, order and write the documents. `findings` has the steps' entries of the manifest."""
    plan = runner.plan
    repartition = runner.repartition
    sink = plan.sink
    writer = shard_writer(plan, parts, output.staged)
    with runner.clock("order"):
        tables_in = replace(repartition, scratch=plan.scratch / "tables")
        corpus, losses = selected(plan, parts, tables_in)
        ordered = sink.order(corpus, plan.scratch / "sorted")
        tables_in.scratch.remove_tree()
        corpus = replace(corpus, repartition=repartition)
        packed = sink.pack(ordered, repartition)
    with runner.clock("write"):
        streams = corpus.catalog.streams
        arrays = writer.layout.arrays
        for export in plan.exports:
            export.check(arrays, streams)
        shards = packed.shards(streams)
        output.owned.refuse_clash(
            [name for shard in shards for name in format.shard_files(shard.name, arrays)]
        )
        if plan.job.keep_dropped:
            samples = _samples(plan, parts, corpus, losses, writer)
            write_samples(samples, writer.files, Masker(plan.steps), findings.private)
        files = write_dropped(
            parts.parts, parts.duplicates, losses, writer.files, output.staged, repartition.executor
        )
        written = write_shards(writer, packed, corpus, plan.job.tuning.gather_bytes)
    lengths = ordered.lengths[-1].tolist() if arrays else [0] * len(streams)
    tokens = dict(zip(streams, lengths, strict=True))
    described = sink.describe(writer)
    of_shards = {name: total for each in written.values() for name, total in each.files.items()}
    manifest = {
        "format": format.FORMAT,
        "format_version": described.pop("format_version"),
        "digest": "",
        "job": plan.description,
        "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
        **described,
        **({"joined": True} if writer.is_joined else {}),
        **findings.manifest,
        **corpus.entries,
        "streams": _streams(tokens, written, plan.job.pack.seq_len),
        "files": of_shards | files,
    }
    return cast(Manifest, manifest)


def shard_writer(plan: Plan, parts: Parts, folder: Location) -> ShardWriter:
    names = {
        column: to_strings([each[n].encode(errors="backslashreplace") for each in plan.files])
        for n, column in enumerate(("source", "file"))
    }
    files = store(plan.scratch / "files", table_of(names))
    asked = (name for source in plan.job.sources if not source.reference for name in source.keep)
    kept = kept_types(asked, [part.summary for part in parts.parts])
    writer = plan.sink.writer(folder, parts.parts, kept, files)
    return replace(writer, is_joined=bool(parts.before_join))


def _samples(
    plan: Plan, parts: Parts, corpus: Corpus, losses: Losses, writer: ShardWriter
) -> list[Sample]:
    rows = [row for best in losses.samples.values() for row in best.values()]
    places = [(corpus.catalog.chunks[row["chunk"]], row["row"]) for row in rows]
    texts = plan.sink.texts_of(places, writer)
    from_table = [row | {"text": text} for row, text in zip(rows, texts, strict=True)]
    joined = samples_of_lost([part for part, _ in parts.reporting])
    return [*dropped_by_steps(parts.parts, parts.duplicates), *joined, *from_table]


def _streams(
    tokens: dict[str, int], written: dict[Shard, WrittenShard], seq_len: int | None
) -> dict[str, StreamEntry]:
    """The counts come from what the shards received, so that comparing them with `tokens` can fail."""
    by_stream = defaultdict(list)
    for planned, shard in written.items():
        by_stream[planned.stream].append(shard)
    streams = {}
    for name, planned_tokens in tokens.items():
        counts = sum((shard.counts for shard in by_stream[name]), Counter[str]())
        entries = [shard.entry for shard in by_stream[name]]
        size = sum(entry["size"] for entry in entries)
        streams[name] = StreamEntry(
            documents=counts["documents"],
            tokens=counts["tokens"],
            rows=size // seq_len if seq_len else 0,
            padding=size - planned_tokens,
            pieces=sum(entry["documents"] for entry in entries),
            cut=counts["cut"],
            truncated=counts["truncated"],
            truncated_tokens=counts["truncated_tokens"],
            shards=entries,
        )
    return streams


def gather_findings(
    plan: Plan,
    parts: Parts,
    executor: Executor,
    report: Reporter,
    public: SummedFolder,
    private: SummedFolder,
    weights: Mapping[int, Array] | None = None,
) -> Findings:
    """Gathers what the steps have reported in the parts, for them to write up.

    In an estimate, `weights` says for each source how many records each sampled one stands for.
    """
    counters = {name: Counter[str]() for name in parts.counts}
    tables = defaultdict(list)
    for part, start in parts.reporting:
        source = plan.sources[part.source].config.name
        counters[source].update(part.summary.counters)
        own_weights = weights[part.source][start : start + part.summary.read] if weights else None
        for name, extents in part.summary.side_tables.items():
            for extent in extents:
                segment = Segment(part.location, *extent)
                rows = StoredRows(segment, source, part.first_file, part.first_record, own_weights)
                tables[name].append(rows)
    return Findings(
        steps=plan.steps,
        counters=counters,
        tables=dict(tables),
        map_batches=partial(_map_batches, executor),
        files=[] if weights else plan.files,  # A sample's files are not the input's.
        manifest={"sources": parts.counts, "benchmarks": {}},
        public=public,
        private=private,
        keeps_samples=plan.job.keep_dropped,
        mask=Masker(plan.steps),
        say=report.say,
    )


def _map_batches(
    executor: Executor, function: Callable[[list[StoredRows]], Any], stored: list[StoredRows]
) -> Iterator[Any]:
    groups = batches(stored, lambda rows: rows.segment.size, _TASK_BYTES)
    tasks = [partial(function, group) for group in groups]
    runner = executor if len(tasks) > 1 else InlineExecutor()
    return (result for _, result in runner.run(tasks))
