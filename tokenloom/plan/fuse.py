"""Fuses a source's steps into stages, and fingerprints each. Only a corpus step ends a stage."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from tokenloom.errors import JobError
from tokenloom.hashing import fingerprint
from tokenloom.plan.operators import Barrier, Operator, taken_by
from tokenloom.plan.plan import Stage
from tokenloom.plan.ties import ColumnTies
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
    ties: ColumnTies,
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
