"""Scores each document with a fastText or Hugging Face model. The scores are cached."""

import math
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, PositiveInt
from pydantic.dataclasses import dataclass

from tokenloom.arrays import to_arrow
from tokenloom.config import values
from tokenloom.document import Batch
from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.models.base import Classifier, Precision, classify, expected_values
from tokenloom.models.fasttext import LABEL, FastText
from tokenloom.models.find import find_classifier
from tokenloom.models.neural import Neural
from tokenloom.steps.base import Map
from tokenloom.steps.builtin.parameters import STRICT, Text

# Labels are often 0 and 1, or yes and no, which YAML does not read as strings.
Label = Annotated[
    Text | bool, BeforeValidator(lambda label: str(label) if type(label) is int else label)
]


def declare_model(step: Any, model: str, max_tokens: int) -> Classifier:
    """Finds the model that a step's parameter names, and makes the step's results depend on it."""
    try:
        found = find_classifier(model, max_tokens)
    except JobError as error:
        raise ValueError(f"model: {error}") from None
    step.models = (found.reference,)
    step.pinned = {"model": found.pinned}
    return found


@dataclass(config=STRICT)
class Classify(Map):
    model: values.Path
    """A fastText file, a folder, `OWNER/NAME`, `OWNER/NAME@REVISION` or `hf://OWNER/NAME/FILE`."""
    label: Label | None = None
    """The label whose probability is the score."""
    column: Text | None = None
    """The column for the score, by default `score`. Without `label` or `expected`, a model of
    several labels sets this column (by default `label`) to the best, and `COLUMN_score` to its
    probability."""
    max_tokens: PositiveInt = 512
    """How much of a document a Hugging Face model reads."""
    expected: bool = False
    """Scores with the mean of numeric labels, weighted by their probabilities."""
    precision: Precision | None = None
    """What a Hugging Face model computes in. By default float32, or bfloat16 with `gpus`."""

    batch = True
    version = "1"
    """Raise this with any change that alters a score. Its cache outlives all other changes."""
    ignored_parameters = ("precision",)
    """`version` has the precision in effect, whether it is stated or follows from `gpus`."""

    def __post_init__(self) -> None:
        found = self._classifier = declare_model(self, self.model, self.max_tokens)
        self.libraries = found.libraries
        self.is_quick = isinstance(found, FastText)
        if isinstance(found, Neural):
            self.revised_beyond = found.first_characters
            if len(found.labels) == 1:
                self.version = "3"
        elif self.precision == "bfloat16":
            raise ValueError("precision: a fastText model runs in float32. Leave out precision.")
        self._grades = self._numeric_labels(found) if self.expected else None
        if self.label is not None:
            self._output: int | None = found.labels.index(self._known_label(found.labels))
        else:
            self._output = 0 if len(found.labels) == 1 or self.expected else None
        if self._output is None:
            self.label_column = self.column or "label"
            self.score_column = f"{self.label_column}_score"
            self.sets = {self.score_column: float, self.label_column: str}
        else:
            self.score_column = self.column or "score"
            self.sets = {self.score_column: float}

    def use_gpus(self) -> None:
        """Called once the job's `gpus` are known, and before `version` is read."""
        if self.gpus and isinstance(self._classifier, Neural) and self.precision is None:
            self.precision = "bfloat16"
        if self.precision == "bfloat16":
            self.version += " bfloat16"

    def setup(self) -> None:
        self._predict = self._classifier.load(self.gpus > 0, self.precision or "float32")

    def __call__(self, text: pa.LargeStringArray) -> Batch:
        if self._grades:
            scores = expected_values(self._predict, text, self._grades)
        else:
            best, scores = classify(self._predict, text, self._output)
        if not np.isfinite(scores).all():
            raise TokenloomError(
                f"{self.model} gave a score that is not a number. Check its weights"
            )
        columns = {self.score_column: to_arrow(scores)}
        if self._output is None:
            names = pa.array(self._classifier.labels, pa.large_string())
            columns[self.label_column] = names.take(to_arrow(best))
        return Batch(columns=columns)

    def _numeric_labels(self, found: Classifier) -> list[float]:
        if self.label is not None:
            raise ValueError(
                "expected: it is a mean over all labels. Leave out label, or expected."
            )
        if len(found.labels) == 1 or (isinstance(found, Neural) and found.is_regressor):
            raise ValueError("expected: the model's output is a score already. Leave out expected.")
        grades = []
        for label in found.labels:
            try:
                grades.append(float(label))
            except ValueError:
                grades.append(math.nan)
            if not math.isfinite(grades[-1]):
                raise ValueError(
                    f'expected: the model\'s label "{label}" is not a number. Use a model of '
                    "grades, or score one label with label."
                )
        return grades

    def _known_label(self, labels: list[str]) -> str:
        label = str(self.label).removeprefix(LABEL)
        if isinstance(self.label, bool):
            spellings = ("true", "yes", "on") if self.label else ("false", "no", "off")
            label = next((each for each in labels if each.lower() in spellings), label)
        if label not in labels:
            nearest = [each for each in labels if each.lower() == label.lower()]
            advice = f'Did you mean "{nearest[0]}"?' if nearest else suggest(label, labels[:200])
            raise ValueError(f'label: the model has no label "{label}". {advice}')
        return label
