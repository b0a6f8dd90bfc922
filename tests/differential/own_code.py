"""A user's code for the drawn jobs. Most of it makes a document's fate depend on its columns."""

import json
from pathlib import Path

import tokenloom
from tokenloom import Document


def to_stream(text, language):
    return Document(stream=language)


def to_split(text, rare):
    return Document(split="test" if rare == 1 else None)


def first_lines(text, n):
    return text.splitlines()[: 1 + int(n)]


def first_line(text):
    return text.splitlines()[0]


def scored(text, id, rng):
    return Document(columns={"n": int(rng.integers(3)) + id % 2, "words": len(text.split())})


def labelled(text, language):
    return f"{language}: {text}"


def masked(text, n, tokenizer):
    ids = list(text.encode())
    mask = [int(place >= n) for place in range(len(ids))]
    return Document(arrays={"input_ids": ids, "loss_mask": mask})


def to_chat(text, language):
    chat = [{"role": "user", "content": language}, {"role": "assistant", "content": text}]
    return Document(columns={"messages": chat})


def coin(text, rng):
    return rng.random() < 0.8


def even(text, id):
    return id % 2 == 0


class FirstOfEachLength(tokenloom.CorpusStep):
    def emit(self, text):
        yield len(text) // 10, None

    def reduce(self, key, values):
        return range(len(values))

    def apply(self, text, results):
        return text if results[0] < 3 else Document(drop="late")


class Numbered(tokenloom.CorpusStep):
    def emit(self, text, language):
        yield language, len(text)

    def reduce(self, key, values):
        return range(len(values))

    def apply(self, text, results):
        return Document(columns={"n": results[0] % 4})


class Labelled(tokenloom.Source):
    """Reads JSON Lines, and gives each record its stream."""

    def __init__(self, path):
        self.path = path if isinstance(path, str) else path[0]

    def units(self):
        return sorted(map(str, Path(self.path).iterdir()))

    def read(self, unit):
        for record in map(json.loads, Path(unit).read_text().splitlines()):
            yield Document(record.pop("text"), columns=record, stream=record["language"])
