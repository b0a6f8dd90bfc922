"""What rendering any record takes: its texts in, tokens and a loss mask out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, offsets_of, to_lists
from tokenloom.chats.messages import WrongChatError
from tokenloom.chats.records import Completion, records_of
from tokenloom.document import LOSS_MASK
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Bad
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Context, Recipe, Step, Transform
from tokenloom.steps.tokenize import reject_untokenizable, rows_to_check
from tokenloom.tokenizers.base import Located, NoTokensError
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

SECONDS_PER_BYTE = 1 / 5e6
NOTHING_TO_TRAIN_ON = "nothing_to_train_on"
TOO_LONG = "too_long"

_NOWHERE = 2**62


@dataclass(frozen=True)
class Rendered:
    """The text that the model sees."""

    text: str
    spans: list[tuple[int, int]]
    """The ranges of its characters that are trained on."""
    notes: Collection[str] = ()


Render = Callable[[Any], list[Rendered]]
"""Gives the texts of a `Record`."""


def tokenize_records(
    documents: Documents, render: Render, tokenize: Callable[[Documents, list[Rendered]], Documents]
) -> Documents:
    """Render and tokenize the documents' records. One for which either fails is a bad record.

    `tokenize` gets the texts, and a copy of its document for each.
    """
    if documents.arrays:
        raise TokenloomError(
            f"{documents.place(0)}: a step set the arrays of a chat, a completion or a pair. Have it "
            'set the record\'s columns, or give the source "text" and have the step make the mask too.'
        )
    while len(documents):
        of_each, bad = _render_each(documents, render)
        if bad:
            documents = documents.reject(bad)
            continue
        # The documents of one chat share its hashes, so they stay in one split.
        copies = documents.take(np.repeat(np.arange(len(of_each)), list(map(len, of_each))))
        rendered = [each for of_record in of_each for each in of_record]
        try:
            return tokenize(copies, rendered)
        except NoTokensError as error:
            texts = pa.array([each.text for each in rendered])
            left = reject_untokenizable(copies, texts, error).records
            documents = documents.take(np.flatnonzero(np.isin(documents.records, left)))
    return documents


def _render_each(
    documents: Documents, render: Render
) -> tuple[list[list[Rendered]], dict[int, Bad]]:
    rendered = []
    bad = {}
    for row, record in enumerate(records_of(documents)):
        try:
            rendered.append(render(record))
        except WrongChatError as error:
            remedy = "Fix the record or the template"
            bad[int(documents.records[row])] = Bad.of(str(error), record.text, remedy)
        except TokenloomError as error:
            raise TokenloomError(f"{documents.place(row)}: {error}") from None
    return rendered, bad


def with_notes(documents: Documents, notes: Sequence[Collection[str]]) -> Documents:
    """The documents, each with these further notes."""
    names = sorted({note for own in notes for note in own})
    have = {name: np.array([name in own for own in notes]) for name in names}
    return replace(documents, notes=documents.notes | have)


@dataclass(frozen=True)
class LossMasker:
    """Gives documents their tokens and their loss masks. Made once in each worker."""

    tokenizer: DocumentTokenizer
    render: Render
    bos: int | None
    eos: int | None

    def __call__(self, documents: Documents) -> Documents:
        return tokenize_records(documents, self.render, self._masked)

    def _masked(self, documents: Documents, rendered: list[Rendered]) -> Documents:
        texts = [each.text for each in rendered]
        located = self.tokenizer.locate_documents(texts, rows_to_check(documents.content))
        ids, masks = zip(*map(self._arrays, rendered, located), strict=True)
        documents = replace(documents, arrays={"input_ids": _lists(ids), LOSS_MASK: _lists(masks)})
        documents = with_notes(documents, [each.notes for each in rendered])
        idle = [not (each.spans and mask.any()) for each, mask in zip(rendered, masks, strict=True)]
        return documents.drop(np.array(idle), NOTHING_TO_TRAIN_ON)

    def _arrays(self, rendered: Rendered, located: Located) -> tuple[Array, Array]:
        """The tokens and their mask. A token with any character that is trained on is trained on."""
        ids, starts, ends = located
        mask = _overlapping(starts, ends, rendered.spans)
        head = [] if self.bos is None or (len(ids) and ids[0] == self.bos) else [self.bos]
        has_eos = len(ids) and ids[-1] == self.tokenizer.parsed_ends[1]
        tail = [] if self.eos is None or has_eos else [self.eos]
        if not head and not tail:
            return ids, mask
        return between(head, ids, tail), between([0] * len(head), mask, [1] * len(tail))


class RenderCompletions(Step):
    """Tokenizes a prompt of plain text with its completion, and masks the prompt."""

    @property
    def recipe(self) -> Recipe:
        return {"the completion's mask": ""}

    def seconds_per_byte(self, context: Context) -> float:
        return SECONDS_PER_BYTE

    def start(self, context: Context) -> Transform:
        tokenizer = context.tokenizer
        return LossMasker(tokenizer, self._render, tokenizer.bos, tokenizer.eos)

    def _render(self, record: Completion) -> list[Rendered]:
        start, end = len(record.content()["prompt"]), len(record.text)
        return [Rendered(record.text, [(start, end)] if start < end else [])]


def between(head: list[int], values: Array, tail: list[int]) -> Array:
    return np.concatenate([head, values, tail], dtype=values.dtype, casting="unsafe")


def _overlapping(starts: Ints, ends: Ints, spans: list[tuple[int, int]]) -> Array:
    """For each token, 1 if it has a character in any of the spans."""
    firsts, lasts = np.array([*sorted(spans), (_NOWHERE, _NOWHERE)], np.int64).T
    following = np.maximum.accumulate(lasts).searchsorted(starts, "right")
    return (firsts[following] < ends).view(np.uint8)


def _lists(each: tuple[Array, ...]) -> pa.LargeListArray:
    return to_lists(np.concatenate(each), offsets_of(list(map(len, each))))
