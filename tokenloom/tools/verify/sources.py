"""`verify --sources`: makes documents again from the inputs, and compares them with the stored ones.

It checks each chosen document's text and arrays, and all padding. It never checks which documents were
kept, their split, their order or their kept columns. A sample cannot reproduce a corpus step that changes
text, so the sources that go through one are checked only with `--all`.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from tokenloom.api import Dataset
from tokenloom.arrays import Ints
from tokenloom.corpus.catalog import StoredPart
from tokenloom.corpus.operator import Signal
from tokenloom.dataset.entries import File, file_id
from tokenloom.dataset.joined import records_view
from tokenloom.dataset.notes import entry_noun
from tokenloom.document import Batch
from tokenloom.errors import TokenloomError
from tokenloom.exchange.repartition import Repartitioner
from tokenloom.plan.operators import Round
from tokenloom.plan.plan import Plan, SourcePlan
from tokenloom.plan.unjoined import JoinAt, joins_of
from tokenloom.progress import Reporter, Stopwatch
from tokenloom.readers.naming import stored_name
from tokenloom.runner.reuse import Reuse
from tokenloom.runner.stages import StageRunner
from tokenloom.runner.worker import StageWorker
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.step import Context, Step
from tokenloom.steps.streams import NameStreams
from tokenloom.store.cache import Compute
from tokenloom.terminal import plural
from tokenloom.tools import entries
from tokenloom.tools.entries import count_entries, locate
from tokenloom.tools.verify.compare import LISTED, Checker, padding_problems
from tokenloom.tools.verify.replan import code_problems
from tokenloom.tools.verify.replies import StoredReplies, store_of_replies
from tokenloom.tools.verify.tasks import RangeCheck, plan_tasks, present_names

_SECONDS_TO_READ = 1 / 200e6
"""About what it takes one core to read a byte of input."""


@dataclass
class SourceFindings:
    """What `check_sources` found."""

    checked: int = 0
    """How many entries were compared with their records."""
    unmatched: int = 0
    """How many of those did not agree."""
    unchecked: dict[str, list[str]] = field(default_factory=dict)
    """The sources that were left out, each with the corpus steps that a sample cannot reproduce."""
    gone: list[File] = field(default_factory=list)
    """The input files that the dataset names and that are no longer there."""
    problems: list[str] = field(default_factory=list)
    """Sentences for the user, about only the first few problems of each kind."""

    def note(self, problems: Iterable[str], total: int = 0) -> None:
        """List problems of one kind. `total` is their number, if `problems` are only the first."""
        found = iter(problems)
        self.problems += itertools.islice(found, LISTED)
        if more := max(sum(1 for _ in found), total - LISTED):
            self.problems.append(f"And {more:,} more of those.")


def check_sources(
    data: Dataset, plan: Plan, sample: int | None, seed: int, workers: int | None, report: Reporter
) -> SourceFindings:
    """Check `sample` entries, or with None all of them. Files, sizes, code and padding are never sampled."""
    findings = SourceFindings()
    plan = replace(plan, real_store=store_of_replies(data, plan))
    joins = joins_of(plan)
    context = Context(plan.tokenizer, False, plan.job.seed)
    chosen = _sample(data, sample, seed)
    sources = {s.config.name: s for s in plan.sources}
    share = 1 if chosen is None else len(chosen) / count_entries(data)
    for number, name in enumerate(sources):
        if sample and (steps := list(beyond_a_sample(plan, number))):
            findings.unchecked[name] = steps
    costs = {name: share * _seconds_per_byte(source, context) for name, source in sources.items()}
    work = [(name, unit.work) for name, source in sources.items() for unit in source.inputs.units]
    seconds = sum(size * (_SECONDS_TO_READ + costs[name]) for name, size in work)
    # Only Ray shares out GPUs, so a step that needs one runs in this process.
    if len(work) < 2 or any(stage.gpus for source in plan.sources for stage in source.stages):
        seconds = 0
    with entries.repartitioner(seconds, workers, report) as repartition:
        stored = entries.store_entries([records_view(data)], repartition, chosen)
        present = _present(data, stored.counts, plan)
        plan = replace(plan, sources=[_named_as_stored(s, data, present) for s in plan.sources])
        sources = {s.config.name: s for s in plan.sources}
        findings.gone = sorted(stored.counts.keys() - present.keys())
        findings.note(code_problems(plan, data))
        findings.note(f"{name}: gone. Source {of} was read from it." for of, name in findings.gone)
        findings.note(_size_problems(data, plan))
        findings.note(padding_problems(data, plan.job.pack))

        files = {
            f: present[f] for f in present if stored.counts[f] and f[0] not in findings.unchecked
        }
        try:
            parts = [] if sample else run_corpus_steps(plan, context, repartition)
        except TokenloomError as error:
            findings.note([f"The job's corpus steps cannot be run again: {error}"])
            return findings
        quick = {name for name, cost in costs.items() if cost < _SECONDS_TO_READ}
        tasks = plan_tasks(plan, parts, files, stored, quick, repartition)
        findings.checked = sum(stored.counts[file] for file in files)
        reading = {
            name: (s.fields, s.inputs.request, remaining_steps(s, not sample, joins.get(number)))
            for number, (name, s) in enumerate(sources.items())
        }
        checker = partial(
            Checker, data, reading, context, repartition.scratch / "sorted", StoredReplies.of(plan)
        )
        findings.unmatched, wrong = _run(checker, tasks, repartition)
    names = {file_id(file): name for file, name in files.items()}
    findings.note((_describe(data, entry, names) for entry in wrong), findings.unmatched)
    return findings


def _sample(data: Dataset, size: int | None, seed: int) -> Ints | None:
    """The indices of the entries to check, in rising order, or None for all.

    They depend on the digest, so that whoever changes a dataset cannot avoid a known sample.
    """
    if size is None or size >= (total := count_entries(data)):
        return None
    draw = np.random.default_rng([int(data.digest, 16), seed])
    return np.sort(draw.choice(total, size, replace=False, shuffle=False))


def _seconds_per_byte(source: SourcePlan, context: Context) -> float:
    return sum(step.seconds_per_byte(context) for stage in source.stages for step in stage.steps)


def _present(data: Dataset, files: Iterable[File], plan: Plan) -> dict[File, str]:
    """The name that each of the dataset's input files has now, in the order that they are read."""
    roots = data.work.roots if data.work else plan.published.roots
    found: dict[File, str] = {}
    for source in plan.sources:
        name = source.config.name
        now = {roots.hide(file): file for file in map(stored_name, source.inputs.names)}
        stored = [file for of, file in files if of == name]
        alone = len(stored) == 1 == data.manifest["sources"][name]["files"]
        was = {new: old for old, new in present_names(stored, now, alone).items()}
        found |= {(name, was[new]): now[new] for new in now if new in was}
    return found


def _named_as_stored(source: SourcePlan, data: Dataset, present: dict[File, str]) -> SourcePlan:
    """The source, whose steps get in `file` what they got then, even if its input has moved."""
    naming = source.inputs.request.naming
    if not naming or "file" not in source.fields.columns:
        return source
    roots = naming.roots
    if data.work:
        roots = replace(data.work.roots, prefixes={**roots.prefixes, **data.work.roots.prefixes})
    renamed = {
        now: stored
        for (name, stored), now in present.items()
        if name == naming.source and roots.hide(now) != stored
    }
    return source.with_naming(replace(naming, roots=roots, renamed=renamed))


def _size_problems(data: Dataset, plan: Plan) -> Iterator[str]:
    for source in plan.sources:
        counts = data.manifest["sources"][source.config.name]
        files = source.inputs.files
        sizes = (len(files), sum(file.size for file in files)), (counts["files"], counts["bytes"])
        if sizes[0] != sizes[1]:
            now, then = (f"{plural(n, 'file')} of {plural(size, 'byte')}" for n, size in sizes)
            yield f"Source {source.config.name} has changed: it is {now}, and was {then}."


def _run(
    checker: Callable[[], Checker], tasks: list[RangeCheck], repartition: Repartitioner
) -> tuple[int, list[dict[str, Any]]]:
    """How many entries are wrong, and the first few in the input's order."""
    sizes = [sum(each.unit.size for each in task.ranges) for task in tasks]
    total = 0
    wrong: list[dict[str, Any]] = []
    with repartition.report.progress("verify", sum(sizes)) as advance:
        for number, (count, first) in repartition.executor.pool(checker, tasks):
            total += count
            wrong = sorted(wrong + first, key=itemgetter("key", "index"))[:LISTED]
            advance(sizes[number])
    return total, wrong


def _describe(data: Dataset, entry: dict[str, Any], names: dict[int, str]) -> str:
    stream, number = locate(data, entry["index"])
    noun = entry_noun(data.manifest["streams"][stream])
    place = f"{names[entry['file']]}, record {entry['record']}"
    return f"{stream} {noun} {number:,} ({place}): {entry['cause']}."


def beyond_a_sample(plan: Plan, source: int) -> Iterator[str]:
    """The names of the corpus steps without which a source's documents cannot be made again.

    One that changes no text is among them only if a later step makes something of a column that it
    sets.
    """
    stages = plan.sources[source].stages
    operators = [each.operator for each in plan.rounds if each.operator and source in each.sources]
    for number, operator in enumerate(operators, 1):
        if operator.alone:  # Its members are checked one by one, and no later step changes them.
            return
        later = [step for stage in stages[number:] for step in stage.steps]
        readers = (step for step in later if not later[0].sets.keys().isdisjoint(step.reads))
        if operator.changes_text or not all(map(_only_chooses, readers)):
            yield operator.name


def run_corpus_steps(plan: Plan, context: Context, repartition: Repartitioner) -> list[StoredPart]:
    """Run the job up to each source's last corpus step, in the temporary folder, and return the parts.

    A source that has no corpus step is not read.
    """
    numbers = [number for number, source in enumerate(plan.sources) if len(source.stages) > 1]
    plan = replace(
        plan,
        store=repartition.scratch / "parts",
        scratch=repartition.scratch / "rounds",
        sources=[_up_to_last_corpus_step(source) for source in plan.sources],
        rounds=[*plan.rounds[:-1], Round(numbers, None)],
    )
    repartition = replace(repartition, report=_WithoutWarnings())
    reuse = Reuse(plan.store, plan.sources)
    runner = StageRunner(
        plan, context, repartition, reuse, Stopwatch(), _WithoutRechecks, writes_streams=False
    )
    return runner().of_records


def remaining_steps(
    source: SourcePlan, ran_corpus_steps: bool, join: JoinAt | None = None
) -> list[Step]:
    """The steps that finish a source's documents: all of them, or those after `run_corpus_steps`.

    If the source is joined, they finish each member.
    """
    if join:
        earlier = replace(source, stages=source.stages[: join.stage])
        return [join.alone] if ran_corpus_steps else [*remaining_steps(earlier, False), join.alone]
    if ran_corpus_steps and len(source.stages) > 1:
        return list(source.stages[-1].steps[1:])
    steps = []
    unknown: set[str] = set()
    for number, stage in enumerate(source.stages):
        unknown.update(stage.steps[0].sets if number else ())
        steps += [s for s in stage.steps if unknown.isdisjoint(s.reads) or not _only_chooses(s)]
    return [step for step in steps if not isinstance(step, Signal)]


def _only_chooses(step: Step) -> bool:
    """Whether it decides if, where or how often a document is written, and never what it holds."""
    if isinstance(step, FunctionStep):
        return step.is_filter
    return isinstance(step, Signal | NameStreams)


def _up_to_last_corpus_step(source: SourcePlan) -> SourcePlan:
    """A last stage begins by applying the verdicts. Cut after that, it stores blocks as others do."""
    *stages, last = source.with_steps(_uncached).stages
    if stages:
        last = replace(last, steps=last.steps[:1], carried=stages[-1].carried)
    return replace(source, stages=[*stages, last])


def _uncached(step: Step) -> Step:
    if isinstance(step, FunctionStep) and not step.runs_in_driver:
        return replace(step, definition=replace(step.definition, is_cached=False))
    return step


class _WithoutRechecks(StageWorker):
    """If a step varies, the comparison with the dataset shows it."""

    def compute(self, step: FunctionStep, compute: Compute, documents: Documents) -> Batch:
        return compute(documents)


class _WithoutWarnings(Reporter):
    def warn(self, message: str) -> None:
        """A job that is cut short would be warned of every column that its later steps set."""
