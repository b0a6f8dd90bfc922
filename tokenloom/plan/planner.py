"""Compiles a job into a plan: checks it whole, lists its inputs and fuses its steps."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

from tokenloom.chats.masks.templated import NoticeTemplated
from tokenloom.chats.prompts import HashPrompts
from tokenloom.config.describe import describe, with_credentials
from tokenloom.config.job import Job
from tokenloom.config.sections import PackConfig
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.ties import HashStreams
from tokenloom.errors import JobError, at_key
from tokenloom.exports.base import needs_text
from tokenloom.exports.plan import plan_exports
from tokenloom.hashing import fingerprint
from tokenloom.plan.fuse import fuse
from tokenloom.plan.held import hold_step, unread
from tokenloom.plan.inputs import check_source_keys, source_inputs, with_format_names
from tokenloom.plan.joins import before_join
from tokenloom.plan.kinds import following_records, record_kind
from tokenloom.plan.markup import markup_checks
from tokenloom.plan.operators import Barrier, Chains, Operator, after_sink, before_sink, plan_chains
from tokenloom.plan.places import SCRATCH, places
from tokenloom.plan.plan import Plan, SourcePlan
from tokenloom.plan.publish import Published
from tokenloom.plan.rearranging import check_rearranging
from tokenloom.plan.scores import check_scores, noting_scores
from tokenloom.plan.ties import ColumnTies, hashing_records
from tokenloom.plan.watched import watched_source
from tokenloom.plan.weights import with_weights_read
from tokenloom.progress import Reporter
from tokenloom.readers.naming import OF_FILES
from tokenloom.readers.plan import Inputs
from tokenloom.sinks.base import Sink
from tokenloom.sinks.documents import DocumentSink
from tokenloom.sinks.tokens import PairSink, TokenSink, check_pairs
from tokenloom.steps import implicit
from tokenloom.steps.contamination.benchmarks import Benchmark
from tokenloom.steps.contamination.step import Decontaminate
from tokenloom.steps.counting import CountingStep
from tokenloom.steps.exclude.lists import read_lists
from tokenloom.steps.exclude.step import Exclude
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.kinds import KindStep, RecordKind
from tokenloom.steps.step import Recipe, Step
from tokenloom.steps.streams import NameStreams
from tokenloom.steps.tokenize import tokenizer_fingerprint
from tokenloom.storage.location import Location
from tokenloom.storage.roots import Roots
from tokenloom.store import part
from tokenloom.store.blocks import EVERY_ADDED
from tokenloom.store.kept import Keep
from tokenloom.tokenizers.find import resolve
from tokenloom.tokenizers.spec import TokenizerSpec

_LARGE = 2**28
"""The bytes of input from which compiled readers are used. On less, numba loads for longer than it saves."""


def make_plan(
    job: Job,
    limit: int | None,
    report: Reporter,
    for_data: Location | None = None,
    templates: Mapping[str, str] | None = None,
) -> Plan:
    """`limit` makes it a trial on each source's first records.

    Nothing is written, except that a source's `data` is stored in the folder `for_data`.
    `templates` has the values that came from the environment, as `load_with_templates` gives them.
    """
    if limit is not None and limit < 1:
        raise JobError("limit: must be at least 1.")
    job = with_format_names(job)
    output, work, store = places(job)
    job = with_weights_read(job, output)
    chains = plan_chains(job)
    description = describe(chains.described, limit)
    _check_sources(job, chains)
    exports = plan_exports(job.export, bool(job.tokenizer), job.has_pairs)
    exclude = _exclude_step(job)
    first_operators = before_sink(job, chains, report)
    last_operators = after_sink(job, chains, is_trial=bool(limit))

    kinds = _record_kinds(job, chains, [*first_operators, *last_operators], exclude)
    inputs = [
        source_inputs(source, chain, kind, job, limit, output, for_data, report)
        for source, chain, kind in zip(job.sources, chains.of_sources, kinds, strict=True)
    ]
    with at_key("decontaminate"):
        benchmarks = [Benchmark.plan(config, output) for config in job.decontaminate]
    tokenizer = resolve(job.tokenizer) if job.tokenizer else None
    check_rearranging(job.sources, chains.of_sources, tokenizer)
    sink = _sink(job, tokenizer)
    operators = [*first_operators, *sink.operators, *last_operators]

    job = _as_it_runs(job)
    services = _services(job, tokenizer)
    planner = _SourcePlanner(job, chains, exclude, benchmarks, sink, operators, services, report)
    is_large = sum(unit.work for each in inputs for unit in each.units) >= _LARGE
    published = Published(
        with_credentials(chains.described, limit),
        templates or {},
        [name for each in inputs for name in each.names],
        [name for each in benchmarks for name in each.inputs.names],
    )
    sources = [
        _with_naming(planner.plan(n, kinds[n], inputs[n], is_large), published.roots)
        for n in range(len(inputs))
    ]
    return Plan(
        job=job,
        description=description,
        published=published,
        output=output,
        work=work,
        store=store,
        scratch=work / SCRATCH / uuid.uuid4().hex,
        tokenizer=tokenizer,
        sources=sources,
        rounds=chains.rounds,
        final_operators=operators,
        sink=sink,
        benchmarks=benchmarks,
        exports=exports,
    )


def _check_sources(job: Job, chains: Chains) -> None:
    for source, chain in zip(job.sources, chains.of_sources, strict=True):
        check_scores(chain)
        check_source_keys(source)
    check_pairs(job.sources, job.pack)


def _exclude_step(job: Job) -> Exclude | None:
    """Reads the lists that a job excludes, once for all of its sources."""
    if not job.exclude:
        return None
    with at_key("exclude"):
        lists = read_lists(job.exclude, job.storage_options)
    of_urls = [each for each in job.exclude if not isinstance(each, str) and each.urls]
    required = sorted({each.column for each in of_urls if not each.missing})
    return Exclude(lists, required=tuple(required))


def _record_kinds(
    job: Job, chains: Chains, operators: list[CorpusOperator], exclude: Exclude | None
) -> list[RecordKind]:
    signals = [step for operator in operators for step in operator.signals]
    kinds = []
    for number, (source, chain) in enumerate(zip(job.sources, chains.of_sources, strict=True)):
        if hold := hold_step(number, source, chain, operators):
            source = source.model_copy(update={"keep": [*source.keep, *hold.names]})
        later = [*signals, exclude] if exclude and not source.reference else signals
        key = "prompt" if source.prompt else "chosen" if source.chosen else "messages"
        with at_key(f"sources.{source.name}.{key}"):
            kind = record_kind(source, chain, later)
        kinds.append(replace(kind, columns=tuple(sorted(implicit.with_inputs(kind.columns)))))
    return kinds


def _with_naming(source: SourcePlan, roots: Roots) -> SourcePlan:
    """The source, able to tell its steps the names of its files if any step takes them."""
    if set(source.fields.columns).isdisjoint(OF_FILES):
        return source
    return source.with_naming(source.inputs.naming(source.config.name, roots))


def _sink(job: Job, tokenizer: TokenizerSpec | None) -> Sink:
    seed = job.seed if job.shuffle else None
    if not (job.tokenizer and tokenizer):
        return DocumentSink(job.shard_tokens, seed)
    if job.has_pairs:
        return PairSink(job.shard_tokens, seed, job.tokenizer, tokenizer, PackConfig(), job.pack)
    return TokenSink(job.shard_tokens, seed, job.tokenizer, tokenizer, job.pack, job.pack)


def _as_it_runs(job: Job) -> Job:
    # The job is sent to workers, and its data must not go along.
    sources = [source.model_copy(update={"data": None}) for source in job.sources]
    # The `pack` of pairs is only their sink's limit, so all else sees a plain stream.
    pack = PackConfig() if job.tokenizer and job.has_pairs else job.pack
    return job.model_copy(update={"sources": sources, "pack": pack})


def _services(job: Job, tokenizer: TokenizerSpec | None) -> Recipe:
    """The fingerprints of what a step may ask the job for."""
    services = {"seed": str(job.seed)}
    if job.tokenizer and tokenizer:
        made_by = tokenizer_fingerprint(tokenizer, job.tokenizer.backend)
        services["tokenizer"] = fingerprint(made_by, tokenizer.pad)
    return services


@dataclass(frozen=True)
class _SourcePlanner:
    """Puts around each source's chain the steps that the rest of the job needs, and fuses them."""

    job: Job
    chains: Chains
    exclude: Exclude | None
    benchmarks: list[Benchmark]
    sink: Sink
    final_operators: list[CorpusOperator]
    services: Recipe
    report: Reporter

    def plan(self, number: int, kind: RecordKind, inputs: Inputs, is_large: bool) -> SourcePlan:
        job = self.job
        source = job.sources[number]
        chain = self.chains.of_sources[number]
        checks = [] if source.reference else self._checks(source, kind)
        last = self._last_steps(number, kind)
        kept = []
        if not source.reference:
            exports_text = any(needs_text(export.format) for export in job.export)
            names = tuple(dict.fromkeys(source.keep))
            last.append(Keep(names, added=exports_text, text=exports_text or not job.tokenizer))
            kept = [*names, EVERY_ADDED] if exports_text else list(names)
        if hold := hold_step(number, source, chain, self.final_operators):
            last.append(hold)
            kept += hold.names
        for warning in (warning for step in last for warning in step.warnings):
            self.report.warn(f"{source.name}: {warning}")
        kind = kind.fitted_to([*checks, *last])
        reading = self._reading(kind, inputs)

        listed = following_records(chain, kind, has_tokens=bool(job.tokenizer))
        listed = [self._counting(step, source, kind) for step in listed]
        listed = noting_scores(listed, source, self.chains.shared, is_alone=len(job.sources) == 1)
        listed = [*hashing_records(source, chain, job, unread(hold, chain)), *listed]
        if self.exclude and not source.reference:
            listed = _excluding(self.exclude, listed, chain)
        on_records = [*markup_checks(source, inputs, chain), *checks]
        steps = [*before_join(listed, on_records), *last]
        stages = fuse(steps, kind, kept, reading, self.services, ColumnTies.plan(source, chain))
        inputs = replace(inputs, request=replace(inputs.request, is_large=is_large))
        return SourcePlan(source, kind, inputs, stages)

    def _counting(self, step: Operator, source: SourceConfig, kind: RecordKind) -> Operator:
        """If the step counts the tokens of records that a template renders, it gets those steps."""
        if not (isinstance(step, CountingStep) and kind.is_structured and self.job.tokenizer):
            return step
        *_, parse = following_records([], kind, has_tokens=True)
        *rendering, _ = self.sink.steps(source, kind)
        steps = [cast(Step, parse), *rendering]
        return replace(
            step, rendering=[replace(s, kind=kind) if isinstance(s, KindStep) else s for s in steps]
        )

    def _checks(self, source: SourceConfig, kind: RecordKind) -> list[Step]:
        """The steps that look at each document after the listed ones, but before a join."""
        checks: list[Step] = []
        if self.benchmarks:
            searched = fingerprint([benchmark.fingerprint for benchmark in self.benchmarks])
            checks.append(Decontaminate(searched, source.trains))
        if kind.is_structured:
            checks.append(HashPrompts())
        if self.job.tokenizer and self.job.tokenizer.special == "text":
            checks.append(NoticeTemplated())
        return checks

    def _last_steps(self, number: int, kind: RecordKind) -> list[Step]:
        """The steps that every job ends with."""
        source = self.job.sources[number]
        deciding = [operator for operator in self.final_operators if operator.acts_on(number)]
        last = [step for operator in deciding for step in operator.signals]
        last += self.sink.steps(source, kind)
        if any(isinstance(step, NameStreams) for step in self.chains.of_sources[number]):
            last.append(HashStreams())
        return last + [step for operator in deciding for step in operator.last_signals]

    def _reading(self, kind: RecordKind, inputs: Inputs) -> Recipe:
        request = inputs.request
        fields = {"text": kind.text, "columns": kind.columns}
        reading = fields, request.block_bytes, request.format.model_dump()
        recipe = {
            "tokenloom's version": part.VERSION,
            "the columns or format to read": fingerprint(reading, request.partitions.is_integer),
            **watched_source(inputs, self.job),
        }
        if not set(kind.columns).isdisjoint(implicit.IMPLICIT):
            recipe["the columns that every document has"] = implicit.VERSION
        return recipe


def _excluding(exclude: Exclude, listed: list[Operator], chain: list[Operator]) -> list[Operator]:
    """A source's listed steps, with those that drop the excluded documents.

    Records are checked as they are read, so that no step sees or stores their text. If a step may
    change them, the documents are checked again at the end.
    """
    if all(isinstance(step, FunctionStep) and step.is_filter for step in chain):
        return [exclude, *listed]
    # A content hash does not know its near-copies, so its document must stay to beat them in dedup.
    has_barrier = any(isinstance(operator, Barrier) for operator in chain)
    first = replace(exclude, spares_bare=has_barrier, is_last=False)
    return [first, *before_join(listed, [replace(exclude, is_first=False)])]
