"""Fuses a source's steps into stages, and fingerprints each. Only a corpus step ends a stage.

The steps that note scores, and those that break a corpus step's ties, are planned here too. Whatever
`keep` names, the latter hash the same columns.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tokenloom.chats.kind import RecordStep
from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.label_counts import CountLabels
from tokenloom.corpus.score_spreads import NoteScores
from tokenloom.corpus.ties import HashColumns, HashRecords
from tokenloom.errors import JobError
from tokenloom.hashing import fingerprint
from tokenloom.plan.kinds import following_records, record_kind
from tokenloom.plan.operators import Barrier, Operator, steps_in, taken_by
from tokenloom.plan.plan import Stage
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.implicit import with_inputs
from tokenloom.steps.kinds import KindStep, RecordKind
from tokenloom.steps.step import Recipe, Step
from tokenloom.store.blocks import EVERY_ADDED

STEP_LIST = "the list of steps"


def fuse(
    operators: Sequence[Operator],
    kind: RecordKind,
    kept: Collection[str],
    reading: Recipe,
    shared: Recipe,
    ties: "ColumnTies",
) -> list[Stage]:
    """The stages of one source.

    Args:
        operators: All that its documents go through, in order.
        kind: Its kind of record, for the steps that ask.
        kept: The columns that the output keeps.
        reading: The recipe of reading its records.
        shared: The fingerprints of the job's `seed`, and of its `tokenizer` if it has one.
        ties: Gives the step that ends each stage before a corpus step.
    """
    used = frozenset(with_inputs([*kept, *taken_by(operators)]))
    used_columns = None if EVERY_ADDED in kept else used
    runs: list[list[Step]] = [[]]
    names = Counter[str]()
    for operator in operators:
        if isinstance(operator, Barrier):
            # A user's corpus step gets no kind, since its verdicts are on a record's whole text.
            runs[-1] += [_bound(step, kind, names, shared) for step in operator.before]
            runs.append([_bound(operator.after, kind, names, shared)])
            names[operator.operator.name] += 1
        elif isinstance(operator, FunctionStep):
            function = replace(operator, kind=kind, used_columns=used_columns)
            runs[-1].append(_bound(function, kind, names, shared))
            names[operator.name] += 1
        else:
            runs[-1].append(_bound(operator, kind, names, shared))

    stages = []
    recipe = dict(reading)
    barriers = [operator for operator in operators if isinstance(operator, Barrier)]
    for number, steps in enumerate(runs):
        carried = None
        if number < len(barriers):
            later = {name for run in runs[number + 1 :] for step in run for name in step.reads}
            steps.append(ties.step(number, later | taken_by(barriers[number].before)))
            carried = frozenset(with_inputs([*later, *kept]))
            recipe["the columns to keep"] = fingerprint(sorted(kept))
        for what, value in (item for step in steps for item in step.recipe.items()):
            while what in recipe:  # An earlier step has the same name.
                what += " again"
            recipe[what] = value
        stages.append(Stage(tuple(steps), carried, recipe | {STEP_LIST: fingerprint(list(recipe))}))
    return stages


def _bound(step: Step, kind: RecordKind, earlier: Counter[str], shared: Recipe) -> Step:
    if not isinstance(step, FunctionStep):
        return (
            replace(step, kind=kind) if isinstance(step, KindStep) else step.with_services(shared)
        )
    if "tokenizer" in step.arguments and "tokenizer" not in shared:
        raise JobError(
            f"tokenizer: the step {step.name} takes one, and the job has none. Name one."
        )
    return replace(step, occurrence=earlier[step.name], shared=shared)


def hashing_records(
    source: SourceConfig, chain: list[Operator], job: Job, read_last: Collection[str]
) -> list[Step]:
    """The step that tells apart records of one text, unless they all give the same documents.

    `read_last` are the input's columns that only operators after the last stage read.
    """
    if not job.shuffle or source.take == "first":  # Here the input's order is meant to decide.
        return []
    is_own = source.use is not None  # It may give each record a split and a stream.
    if source.is_plain_text and not is_own and all(map(_treats_copies_alike, chain)):
        return []
    read = _kind_without_keep(source, chain).columns
    has_barrier = any(isinstance(operator, Barrier) for operator in chain)
    if has_barrier:
        read = (*read, *read_last)
    kept = tuple(sorted(set(source.keep))) if has_barrier else ()
    return [HashRecords(read, kept)] if read or kept or is_own else []


def _treats_copies_alike(operator: Operator) -> bool:
    """Whether it makes the same of all the documents of one text that it does not drop."""
    return isinstance(operator, FunctionStep) and (operator.is_filter or not operator.reads)


@dataclass(frozen=True)
class ColumnTies:
    """How the columns that only the steps of a kind of record read count in a corpus step's ties.

    `keep` has a say in those: a source of text has them only if it keeps them, and the notes list the
    columns that are neither read nor kept.
    """

    blank: list[set[str]]
    """For each of the source's corpus steps, the columns that count as null."""
    ignored: set[str]
    """Those that have no part. The hash of the record covers them."""

    @classmethod
    def plan(cls, source: SourceConfig, chain: list[Operator]) -> "ColumnTies":
        kind = _kind_without_keep(source, chain)
        listed = taken_by(chain)
        operators = following_records(chain, kind, has_tokens=False)
        blank = []
        ignored = set[str]()
        for number, operator in enumerate(operators):
            if isinstance(operator, Barrier):
                later = [step for step in operators[number:] if isinstance(step, RecordStep)]
                ignored |= {name for step in later for name in step.kind.ignored_in_ties} - listed
                blank.append({name for step in later for name in step.blank_in_ties} - listed)
        return cls(blank, ignored)

    def step(self, number: int, read: Collection[str]) -> HashColumns:
        """The step before the source's corpus step of this number, which `read` are read by or after."""
        blank = self.blank[number] - self.ignored
        return HashColumns(tuple(sorted({*read, *blank} - self.ignored)), tuple(sorted(blank)))


def _kind_without_keep(source: SourceConfig, chain: list[Operator]) -> RecordKind:
    return record_kind(source.model_copy(update={"keep": []}), chain, [])


def check_scores(chain: Iterable[Operator]) -> None:
    """Refuse to order documents by a column that is known to hold strings."""
    known: dict[str, type] = {"text": str}
    for step in (step for operator in chain for step in steps_in(operator)):
        for name in step.scores:
            if known.get(name) is str:
                step_name = getattr(step, "name", "")
                numbers = [f'"{each}"' for each, kind in known.items() if kind is float]
                raise JobError(
                    f'{step_name}: "{name}" holds strings, and by needs a column of numbers'
                    + (f", such as {numbers[-1]}." if numbers else ".")
                )
        if isinstance(step, FunctionStep) and step.is_users_map:
            known = {}
        known |= step.sets


def noting_scores(
    chain: Sequence[Operator], source: SourceConfig, shared: Sequence[Step], is_alone: bool
) -> list[Operator]:
    """A source's operators, with steps that note each score for the report where it first has a say.

    A score is what `classify` sets, what a built-in step chooses by, or a kept column after a user's
    map. Those of the `shared` top-level steps are shown for all sources together.
    The labels that a built-in step sets are counted in the same way.
    """
    noted: set[str] = set()
    operators: list[Operator] = []

    def note(
        names: Iterable[str], beside: Operator, noting: type[NoteScores | CountLabels] = NoteScores
    ) -> None:
        is_shared = any(steps_in(beside)[-1] is step for step in shared)
        new = [name for name in dict.fromkeys(names) if name not in noted]
        if new and not source.reference and (source.trains or not is_shared):
            noted.update(new)
            suffix = "" if is_shared or is_alone else f" in {source.name}"
            operators.append(noting(tuple((name, name + suffix) for name in new)))

    for operator in chain:
        steps = steps_in(operator)
        name = operator.name if isinstance(operator, FunctionStep) and not operator.is_users else ""
        scores = [score for step in steps for score in step.scores]
        note(steps[0].reads if name == "condition" else scores, operator)
        operators.append(operator)
        if name == "classify":
            note((column for column, kind in steps[0].sets.items() if kind is float), operator)
        if name:
            labels = [column for column, kind in steps[0].sets.items() if kind is str]
            note(labels, operator, CountLabels)
    if maps := [step for step in chain if isinstance(step, FunctionStep) and step.is_users_map]:
        note(source.keep, maps[-1])
    return operators
