"""Steps and an exporter to copy, beyond those in `docs/steps.md`."""

import pyarrow.compute as pc

import tokenloom


def after_the_colon(text, tokenizer):
    """Trains on what follows the first colon. The text is tokenized whole, and masked by offsets."""
    ids, _starts, ends = tokenizer.encode_with_offsets(text)
    return tokenloom.Document(arrays={"input_ids": ids, "loss_mask": ends > text.find(":") + 1})


def as_chat(text, question, answer):
    """Makes a chat of two columns. Give the source `messages: messages`."""
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return tokenloom.Document(columns={"messages": turns})


def by_score(text, first, second, first_score, second_score):
    """Makes a preference pair of two scored answers."""
    best, worst = (first, second) if first_score > second_score else (second, first)
    return tokenloom.Document(columns={"chosen": best, "rejected": worst})


class AboveAverage(tokenloom.CorpusStep):
    """Keeps the documents that score at least their language's mean: a corpus step in batch form.

    `emit` returns each pair's row in the batch, the keys and the values. `reduce` may loop over a key's
    arrays of values as often as it likes, and yields a result for each value. Where one array ends and
    the next begins is arbitrary, so sum floats with `math.fsum` over all the values.
    """

    batch = True

    def emit(self, text, language, score):
        return range(len(text)), language, score

    def reduce(self, key, values):
        total = sum(pc.sum(scores).as_py() for scores in values)
        mean = total / sum(len(scores) for scores in values)
        for scores in values:
            yield pc.greater_equal(scores, mean)

    def apply(self, text, results):
        return tokenloom.Batch(drop=pc.invert(pc.list_element(results, 0)))


class WithTokenizer(tokenloom.Litgpt):
    """The export `litgpt`, with the tokenizer's files beside it."""

    folder_name = "litgpt"

    def write(self, data, folder):
        super().write(data, folder)
        for name, content in self.tokenizer_files(data).items():
            folder.write(name, content)
