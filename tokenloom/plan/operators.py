"""Turns a job into operators: a chain of the listed `steps` for each source, and the corpus operators
that follow the last stage, most of which the job's keys ask for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tokenloom.chats.patterns import named_in
from tokenloom.config.describe import IGNORED, recorded_step
from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig, StepConfig
from tokenloom.corpus.base import CorpusStep
from tokenloom.corpus.builtin import CORPUS_STEPS, finds_copies, operator_class
from tokenloom.corpus.catalog import splits_of
from tokenloom.corpus.custom import UsersOperator
from tokenloom.corpus.dedup.documents import FinalDedup
from tokenloom.corpus.dedup.held_out import (
    DropHeldOutPrompts,
    DropHeldOutTexts,
    DropReferences,
    GroupPrompts,
    HeldOutCheck,
)
from tokenloom.corpus.operator import CorpusOperator, Placement
from tokenloom.corpus.select.cells import NumberCells
from tokenloom.corpus.select.mix import Mixer
from tokenloom.corpus.select.sampling import NumberCopies
from tokenloom.corpus.select.splits import Quota, Quotas, Splits, TakeFirst
from tokenloom.errors import JobError, at_key
from tokenloom.plan.joins import join_in, joins, prepared_for_joins
from tokenloom.plan.watched import watched_step
from tokenloom.progress import Reporter
from tokenloom.sinks.pack import Overflow
from tokenloom.steps.asking import AskingStep
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.load import load_step, split_options
from tokenloom.steps.step import Step
from tokenloom.steps.streams import NameStreams
from tokenloom.usercode.code import construct


@dataclass(frozen=True)
class Barrier:
    """The end of a stage, at a corpus operator whose `apply` later steps must wait for."""

    operator: CorpusOperator
    before: Sequence[Step]
    """The steps that end the stage before it."""
    after: Step
    """The step that begins the next stage."""


Operator = Step | Barrier
_Listed = Step | CorpusOperator


class Round(NamedTuple):
    """Some sources run their next stage, and then a corpus operator sees all of their documents."""

    sources: list[int]
    operator: CorpusOperator | None
    """None in the last round, which the plan's `final_operators` follow."""


@dataclass(frozen=True)
class Chains:
    """What a job's `steps` have become."""

    of_sources: list[list[Operator]]
    shared: list[Step]
    """The steps in those that come from the top-level `steps`."""
    rounds: list[Round]
    deferred: list[CorpusOperator]
    """The corpus operators that have only their signals in a chain, and decide after the last stage."""
    described: Job
    """The job, with its steps as the manifest records them."""


def plan_chains(job: Job) -> Chains:
    shared, shared_described = _listed(job, None)
    chains = []
    own_lengths = []
    sources = []
    for source in job.sources:
        own, described = _listed(job, source)
        chain = [*own, *_shared_with(source, shared, job)]
        chain = _filling_chats(source, chain)
        if source.stream and source.names_streams and not source.reference:
            chain.append(NameStreams(source.stream))
        chains.append(chain)
        own_lengths.append(len(own))
        sources.append(source.model_copy(update={"steps": described}))
    if any(join_in(chain) is not None for chain in chains):
        written = _written(job, list(map(_lowered, chains)))
        may_leak = _may_hold_out(job, written) and _may_share_texts(job, written)
        ends = own_lengths if join_in(shared) is None else list(map(len, chains))
        chains = prepared_for_joins(job, chains, ends, _placement(job, None), may_leak)
    rounds, deferred = _schedule(job, chains, shared)
    described_job = job.model_copy(update={"steps": shared_described, "sources": sources})
    shared_steps = [step for operator in _lowered(shared) for step in steps_in(operator)]
    return Chains(list(map(_lowered, chains)), shared_steps, rounds, deferred, described_job)


def generated_fields(source: SourceConfig, chain: Sequence[object]) -> set[str]:
    """The columns that a source's records are made of, and that a server's replies fill."""
    fields = {source.prompt, source.completion, source.chosen, source.rejected}
    if isinstance(source.messages, list):
        fields.update(named_in(value for message in source.messages for value in message.values()))
    asking = (step for step in chain if isinstance(step, AskingStep))
    return {name for step in asking for name in step.sets if name in fields}


def _filling_chats(source: SourceConfig, chain: list[_Listed]) -> list[_Listed]:
    """A source's steps, with one that makes its chats once the replies that they need are there."""
    if not (fields := generated_fields(source, chain)):
        return chain
    if not isinstance(source.messages, list):
        raise JobError(
            f'sources.{source.name}: generate sets "{min(fields)}" after the record is read. Name it '
            f'in messages instead, as in {{role: assistant, content: "{{{min(fields)}}}"}}.'
        )
    from tokenloom.chats.answers import FillChat

    last = max(n for n, step in enumerate(chain) if generated_fields(source, [step]))
    config = StepConfig.model_validate({"use": FillChat, "pattern": source.messages})
    filling = FunctionStep.plan(*load_step(config), config.kind)
    return [*chain[: last + 1], filling, *chain[last + 1 :]]


def _placement(job: Job, owner: SourceConfig | None) -> Placement:
    return Placement(
        job.sources, owner, job.mix_measure, any(job.splits.values()), job.seed, job.shuffle
    )


def steps_in(operator: Operator) -> list[Step]:
    return [*operator.before, operator.after] if isinstance(operator, Barrier) else [operator]


def taken_by(chain: Iterable[Operator]) -> set[str]:
    """The columns that these operators look at."""
    return {name for operator in chain for step in steps_in(operator) for name in step.reads}


def has_users_map(chain: Iterable[Operator]) -> bool:
    """Whether the user's own code may change a document."""
    steps = (step for operator in chain for step in steps_in(operator))
    return any(isinstance(step, FunctionStep) and step.is_users_map for step in steps)


def _listed(job: Job, owner: SourceConfig | None) -> tuple[list[_Listed], list[StepConfig]]:
    """What a source's `steps` list, or with no source the job's; and the list as it is recorded."""
    prefix = f"sources.{owner.name}." if owner else ""
    listed: list[_Listed] = []
    described = []
    for number, config in enumerate(owner.steps if owner else job.steps):
        planned: _Listed | None
        with at_key(f"{prefix}steps.{number}"):
            if built_in := operator_class(config):
                planned, recorded = _plan_built_in(built_in, config, _placement(job, owner))
            else:
                planned, recorded = _plan_code(config, job)
        if planned:
            listed.append(planned)
        described.append(recorded)
    return listed, described


def _plan_built_in(
    operator: type[CorpusOperator], config: StepConfig, where: Placement
) -> tuple[CorpusOperator | None, StepConfig]:
    given, options = split_options(operator.keys, config.model_extra or {})
    # Its work on a document is bounded, so a timeout is never reached.
    given |= options.model_dump(exclude={"timeout"}, exclude_none=True)
    planned = operator.plan(construct(operator.keys, given, operator.name), where)
    return planned, StepConfig(use=config.use, batch=config.batch, **given)


def _plan_code(config: StepConfig, job: Job) -> tuple[FunctionStep | CorpusOperator, StepConfig]:
    """Of tokenloom's options the manifest records `missing`, and `timeout`, without which the job
    might never end."""
    definition, instance = load_step(config, CORPUS_STEPS)
    definition = watched_step(definition, job)
    options: dict[str, object] = {"timeout": definition.timeout, "missing": definition.missing}
    options[IGNORED] = list(definition.ignored_parameters)
    parameters = dict(definition.parameters)
    if definition.endpoint:
        parameters.pop("api_key", None)
    recorded = recorded_step(config, parameters, options)
    if definition.planned_as:
        return definition.planned_as.plan(definition, instance, config.kind), recorded
    if not isinstance(instance, CorpusStep):
        return FunctionStep.plan(definition, instance, config.kind), recorded
    if config.kind != "use":
        raise JobError(f"{definition.name} is a corpus step. Give it under the key `use`.")
    return UsersOperator.of(definition, instance), recorded


def _shared_with(source: SourceConfig, shared: Sequence[_Listed], job: Job) -> list[_Listed]:
    """Those of the job's top-level steps that a source goes through.

    A reference or a held-out source must stay whole. It goes only through the maps, and through the
    corpus steps that look for copies of it. A held-out source is also joined.
    """
    if source.trains:
        return list(shared)
    if source.reference:
        shared = shared[: join_in(shared)]
    chosen = [_for_held_out(s) for s in shared if _is_map(s) or _finds_copies(s) or joins(s)]
    if source.reference and job.dedup.kind == "none":
        if not any(map(finds_copies, job.steps)):
            raise JobError(
                f'sources.{source.name}.reference: this needs "dedup: exact" or "dedup: near".'
            )
        while chosen and _is_map(chosen[-1]):  # Nothing would look at what it makes.
            chosen.pop()
    return chosen


def _for_held_out(step: _Listed) -> _Listed:
    """A step that labels documents gives null where a column is absent, as a rank is here."""
    if not isinstance(step, FunctionStep) or not step.definition.only_labels:
        return step
    return replace(step, definition=replace(step.definition, optional=frozenset(step.reads)))


def _schedule(
    job: Job, chains: list[list[_Listed]], shared: list[_Listed]
) -> tuple[list[Round], list[CorpusOperator]]:
    """The rounds, and the deferred operators. Sources' own operators come before the shared ones."""
    rounds = []
    deferred: dict[type[CorpusOperator], list[CorpusOperator]] = {}
    for step, sources in _in_order(chains, shared):
        if step.apply:
            _check_read_whole([job.sources[number] for number in sources], step)
            rounds.append(Round(sources, step))
        else:
            deferred.setdefault(type(step), []).append(replace(step, signals=(), sources=sources))
    rounds.append(Round(list(range(len(chains))), None))
    return rounds, [each for kind, listed in deferred.items() for each in kind.together(listed)]


def _in_order(
    chains: list[list[_Listed]], shared: list[_Listed]
) -> Iterator[tuple[CorpusOperator, list[int]]]:
    """Each corpus operator with its sources, once all of those have got to it."""
    waiting = [[step for step in chain if isinstance(step, CorpusOperator)] for chain in chains]
    while heads := [chain[0] for chain in waiting if chain]:
        for step in sorted(heads, key=lambda head: _is_among(head, shared)):
            sources = [number for number, chain in enumerate(waiting) if _is_among(step, chain)]
            if all(waiting[number][0] is step for number in sources):
                break
        for number in sources:
            del waiting[number][0]
        yield step, sources


def _check_read_whole(sources: list[SourceConfig], operator: CorpusOperator) -> None:
    for source in sources:
        if source.take == "first":
            raise JobError(
                f'sources.{source.name}.take: "first" stops reading at its quota, but the corpus '
                f"step {operator.name} before it must see every document. Leave out one of the "
                "two, or run them as two jobs, the first without a tokenizer."
            )


def _lowered(listed: Iterable[_Listed]) -> list[Operator]:
    """Puts a barrier in the place of each corpus operator, or if that is deferred, its signals."""
    chain: list[Operator] = []
    for step in listed:
        if not isinstance(step, CorpusOperator):
            chain.append(step)
        elif step.apply:
            chain.append(Barrier(step, [*step.signals, *step.last_signals], step.apply))
        else:
            chain += step.signals
    return chain


def _finds_copies(step: _Listed) -> bool:
    return isinstance(step, CorpusOperator) and step.finds_copies


def _is_map(step: object) -> bool:
    return isinstance(step, FunctionStep) and not step.is_filter


def _is_among(step: _Listed, steps: Iterable[_Listed]) -> bool:
    """By identity, since a job may list equal steps in several places."""
    return any(step is other for other in steps)


DROPPING = (FinalDedup, DropReferences, Overflow, HeldOutCheck, Quotas, Mixer)
"""The kinds that drop documents, in the order that they decide."""
_SourceChain = tuple[SourceConfig, Sequence[Operator]]


def before_sink(job: Job, chains: Chains, report: Reporter) -> list[CorpusOperator]:
    """The operators that come before the sink's own."""
    operators: list[CorpusOperator] = []
    quotas = {n: source.quota for n, source in enumerate(job.sources) if source.take == "first"}
    if quotas:
        operators.append(TakeFirst(quotas))
    if job.mix and job.mix.by:
        pairs = enumerate(zip(job.sources, chains.of_sources, strict=True))
        mixed = [number for number, (source, chain) in pairs if _may_train(source, chain)]
        operators.append(NumberCells(job.mix.by, sources=mixed))
    if job.splits and len(quotas) == len(job.sources):
        report.warn('"splits" is not used, since with "take: first" the quotas assign the splits.')
    with at_key("dedup"):
        dedup = FinalDedup.plan(job.dedup, _placement(job, None))
    # A source that is joined has had its copies removed before that.
    if dedup and any(join_in(chain) is None for _, chain in _written(job, chains.of_sources)):
        operators.append(dedup)
    references = [source.reference for source in job.sources]
    if any(references):
        operators.append(DropReferences(references))
    return operators


def after_sink(job: Job, chains: Chains, is_trial: bool) -> list[CorpusOperator]:
    """The operators that draw the splits, keep them apart, and choose how much goes into each."""
    written = _written(job, chains.of_sources)
    operators: list[CorpusOperator] = []
    checks: list[CorpusOperator] = []
    if _may_hold_out(job, written):
        has_prompts = any(not each.is_plain_text or has_users_map(chain) for each, chain in written)
        if has_prompts:
            operators.append(GroupPrompts())
            checks.append(DropHeldOutPrompts())
        # To dedup, documents of one text with other arrays are no copies.
        if has_prompts or _may_share_texts(job, written):
            checks.append(DropHeldOutTexts())
    operators.append(Splits([n for n, source in enumerate(job.sources) if source.draws_splits]))

    quotas = [
        Quota(number, split, asked, source.take == "sample")
        for number, source in enumerate(job.sources)
        for split, asked in source.quota.items()
    ]
    mixer = Mixer.of(job, is_trial)
    mixers = [mixer] if mixer else []
    # What a sampled quota takes out of another split is not held out, so such a quota comes first.
    sampled = {quota.split for quota in quotas if quota.is_sampled} - {"train"}
    if sampled and checks:
        operators += [NumberCopies(), Quotas([q for q in quotas if q.split in sampled]), *checks]
        quotas = [quota for quota in quotas if quota.split not in sampled]
    else:
        operators += checks
        if job.shuffle or quotas or mixers:
            operators.append(NumberCopies())
    if quotas:
        operators.append(Quotas(quotas))
    return [*operators, *chains.deferred, *mixers]


def _written(job: Job, chains: Sequence[Sequence[Operator]]) -> list[_SourceChain]:
    pairs = zip(job.sources, chains, strict=True)
    return [(source, chain) for source, chain in pairs if not source.reference]


def _may_train(source: SourceConfig, chain: Sequence[Operator]) -> bool:
    """A user's code can send a document to train, whatever its source's keys say."""
    has_code = source.use is not None or has_users_map(chain)
    return source.trains or (has_code and not source.reference)


def _may_hold_out(job: Job, written: Sequence[_SourceChain]) -> bool:
    """Whether the job may have several splits. A user's code can name any."""
    splits = set[str]()
    for source, chain in written:
        if source.use is not None or has_users_map(chain):
            return True
        splits.update([source.split] if source.split else splits_of(job, source))
    return len(splits) > 1


def _may_share_texts(job: Job, written: Sequence[_SourceChain]) -> bool:
    """Whether plain documents of one text may be in two splits."""
    if job.dedup.kind != "none" and job.dedup.scope != "source":
        return False
    # Otherwise not if each document's split is drawn by the hash of the text that it still has.
    return any(
        source.split or source.take == "first" or source.use or any(map(_changes_text, chain))
        for source, chain in written
    )


def _changes_text(step: Operator) -> bool:
    return step.operator.changes_text if isinstance(step, Barrier) else _is_map(step)
