"""Scores documents with a Hugging Face classifier. See docs/steps.md."""

from dataclasses import dataclass

import tokenloom


@dataclass
class Score(tokenloom.Map):
    """Sets `column` to the probability of `label`, or without one to a regression model's output."""

    model: str
    """A folder, `name` or `name@revision`."""
    label: str | None = None
    column: str = "score"
    max_tokens: int = 512

    libraries = ("torch", "transformers")

    def __post_init__(self) -> None:
        from transformers import AutoConfig

        self.models = [self.model]
        self._name, _, revision = self.model.partition("@")
        self._revision = revision or "main"
        config = AutoConfig.from_pretrained(self._name, revision=self._revision)
        labels = {label: int(number) for number, label in config.id2label.items()}
        if self.label not in labels and (self.label is not None or len(labels) > 1):
            raise tokenloom.JobError(f"label should be one of {', '.join(labels)}")
        self._output = labels.get(self.label, 0)
        self._is_multi_label = config.problem_type == "multi_label_classification"

    def setup(self) -> None:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

        logging.disable_progress_bar()
        torch.set_num_threads(1)  # Sums round differently when they are split among threads.
        # Ray shows an actor only the GPUs that it asked for.
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._tokenizer = AutoTokenizer.from_pretrained(self._name, revision=self._revision)
        model = AutoModelForSequenceClassification.from_pretrained(
            self._name, revision=self._revision
        )
        self._model = model.to(self._device).eval().requires_grad_(False)

    def __call__(self, text: str) -> tokenloom.Document:
        # One at a time: in a batch, padding and the batch's shape would change the last digits.
        inputs = self._tokenizer(
            text, truncation=True, max_length=self.max_tokens, return_tensors="pt"
        )
        outputs = self._model(**inputs.to(self._device)).logits[0].float()
        if self.label is not None:
            is_alone = self._is_multi_label or len(outputs) == 1
            outputs = outputs.sigmoid() if is_alone else outputs.softmax(0)
        return tokenloom.Document(columns={self.column: outputs[self._output].item()})
