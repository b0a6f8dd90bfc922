"""Checks the columns that steps order documents by, and plans the steps that note scores for the report."""

from collections.abc import Iterable, Sequence

from tokenloom.config.source import SourceConfig
from tokenloom.corpus.label_counts import CountLabels
from tokenloom.corpus.score_spreads import NoteScores
from tokenloom.errors import JobError
from tokenloom.plan.operators import Operator, steps_in
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.step import Step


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
