"""The step that asks a server about each document. Workers only ever look its replies up.

A worker turns documents into prompts, and asks the cache for their replies. The driver makes the calls
for what all the units lack (`runner/calls.py`), so a job's limits hold whatever the engine.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import to_strings
from tokenloom.document import Batch
from tokenloom.errors import JobError, TokenloomError
from tokenloom.hashing import fingerprint
from tokenloom.models.endpoint import FAILED, Endpoint, Reply, Usage
from tokenloom.readers.base import as_list
from tokenloom.steps import results
from tokenloom.steps.blame import blaming
from tokenloom.steps.documents import Documents, hash_texts
from tokenloom.steps.function import Caller, FunctionStep
from tokenloom.steps.side_tables import SideTable
from tokenloom.steps.step import Context, Recipe, Transform

USAGE = tuple(field.name for field in fields(Usage))
"""The ledger's counters of the replies that were used, each after the step's name. So is `FAILED`."""
GUESSED = SideTable("guessed replies")
"""In an estimate, the prompts that a run would pay for: each one's `key`, and its guessed tokens."""
_VERSION = 1
"""Raise this with any change to a request, or to how a reply is stored."""


@dataclass(frozen=True)
class AskingStep(FunctionStep):
    def __post_init__(self) -> None:
        if self.kind.is_declared and not self.sets and not self.is_users_map:
            raise JobError(
                f"{self.name}: a reply cannot be the text of a chat, a completion or a pair. Give the "
                "step a column, or column: messages for the reply to be a chat's answer."
            )

    @property
    def endpoint(self) -> Endpoint:
        assert self.definition.endpoint
        return self.definition.endpoint

    @property
    def missing(self) -> str:
        """A misspelt column stops the job only once a file is read, and must cost no call till then."""
        return self.definition.missing or "drop"

    @property
    def cache_recipe(self) -> Recipe:
        asking = self.definition.asking.items()
        return {
            f"the {what} of {self.name}": fingerprint(_VERSION, value) for what, value in asking
        }

    @property
    def key_columns(self) -> list[str]:
        """Their values are in the prompt, which stands for the text."""
        return []

    @property
    def runs_in_driver(self) -> bool:
        return True

    @property
    def is_users_map(self) -> bool:
        return self.definition.makes_chats

    def start(self, context: Context) -> Transform:
        return _Asker(self, context)


class _Asker(Caller):
    def __init__(self, step: AskingStep, context: Context) -> None:
        super().__init__(step, context)
        self._instance: Any = step.function()

    def _results(self, documents: Documents) -> Batch:
        step = self._step
        texts = documents.text.to_pylist()
        lists = {name: as_list(documents.columns[name]) for name in step.inputs}
        rows = [{name: lists[name][row] for name in lists} for row in range(len(texts))]
        prompts: list[bytes] = []
        with blaming(step.name, lambda: documents.place(len(prompts))):
            for text, columns in zip(texts, rows, strict=True):
                messages = self._instance.messages(text, columns)
                written = json.dumps(messages, ensure_ascii=False, default=str)
                prompts.append(written.encode(errors="replace"))
        column = to_strings(prompts)
        asked = replace(documents, text=column, content=hash_texts(column))
        call = documents.ledger.call
        found = call(step, asked, self._lacking) if call else self._lacking(asked)
        replies, guessed = replies_in(found)
        self._count(asked, replies, guessed)
        made = map(self._instance, texts, rows, replies)
        return results.checked(results.batch_of_each(list(map(list, made))), len(texts))

    def _lacking(self, documents: Documents) -> Batch:
        raise TokenloomError(
            f"{documents.place(0)}: the cache lacks the reply for {self._step.name}. Either a file of "
            "the cache is gone, and another run will ask again, or the prompt differs each time."
        )

    def _count(self, asked: Documents, replies: list[Reply], guessed: list[int]) -> None:
        ledger = asked.ledger
        usage = Usage()
        for reply in replies:
            if reply.is_final:
                usage.add(reply)
        failed = len(replies) - usage.calls
        ledger.timed_out += failed  # So that the part is not reused.
        for name, total in (asdict(usage) | {FAILED: failed}).items():
            ledger.counters[f"{self._step.name} {name}"] += total
        if guessed:
            ledger.add_rows(
                GUESSED,
                asked.records[guessed],
                key=asked.content[guessed, 0],
                input_tokens=np.array([replies[row].input_tokens for row in guessed]),
                output_tokens=np.array([replies[row].output_tokens for row in guessed]),
            )


def batch_of_replies(replies: Sequence[Reply], sizes: Sequence[int], is_guess: bool) -> Batch:
    """Replies as the cache stores them. `sizes` are the characters of their prompts."""
    texts, *others = zip(*replies, strict=True)
    columns: dict[str, Any] = dict(zip(Reply._fields[1:], map(list, others), strict=True))
    columns |= {"prompt_size": list(sizes), "is_guess": [is_guess] * len(replies)}
    text = to_strings([each.encode() for each in texts])
    return Batch(text, columns, rows=np.arange(len(replies)))


def replies_in(batch: Batch) -> tuple[list[Reply], list[int]]:
    """The replies in the order of their prompts, and the positions of those that are guesses."""
    order = np.argsort(batch.rows).tolist()
    text: pa.Array = batch.text
    columns = [text.to_pylist(), *(as_list(batch.columns[name]) for name in Reply._fields[1:])]
    replies = list(map(Reply, *columns))
    are_guesses = as_list(batch.columns["is_guess"])
    return [replies[row] for row in order], [n for n, row in enumerate(order) if are_guesses[row]]
