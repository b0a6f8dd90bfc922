"""What rendering a chat and rendering a completion have in common: text in, tokens and mask out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, offsets_of, to_lists
from tokenloom.document import LOSS_MASK
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Bad, as_list
from tokenloom.readers.messages import WrongChatError
from tokenloom.steps.documents import Documents
from tokenloom.steps.tokenize import reject_untokenizable, rows_to_check
from tokenloom.tokenizers.base import Located, NoTokensError
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

SECONDS_PER_BYTE = 1 / 5e6
NOTHING_TO_TRAIN_ON = "nothing_to_train_on"
IS_AS_READ = "is as read"
"""Among the columns that `Masker.render` gets: whether the text is still that of its record."""


@dataclass(frozen=True)
class Rendered:
    """The text that the model sees."""

    text: str
    spans: list[tuple[int, int]]
    """The ranges of its characters that are trained on."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Masker:
    """Gives documents their tokens and their loss masks. Made once in each worker."""

    tokenizer: DocumentTokenizer
    render: Callable[[str, Mapping[str, Any]], Rendered]
    """Takes a document's text and its columns."""
    bos: int | None
    eos: int | None

    def __call__(self, documents: Documents) -> Documents:
        if documents.arrays:
            raise TokenloomError(
                f"{documents.place(0)}: a step set the arrays of a chat or a completion. "
                'Give the source "text" instead, and have the step make the mask too.'
            )
        while len(documents):
            rendered, bad = self._rendered(documents)
            if bad:
                documents = documents.reject(bad)
                continue
            texts = [each.text for each in rendered]
            try:
                located = self.tokenizer.locate_documents(texts, rows_to_check(documents))
                return self._masked(documents, rendered, located)
            except NoTokensError as error:
                documents = reject_untokenizable(documents, pa.array(texts), error)
        return documents

    def _rendered(self, documents: Documents) -> tuple[list[Rendered], dict[int, Bad]]:
        lists = {name: as_list(column) for name, column in documents.columns.items()}
        origins = documents.ledger.origins[documents.records]
        lists[IS_AS_READ] = (documents.content == origins).all(1).tolist()
        rendered, bad = [], {}
        for row, text in enumerate(documents.text.to_pylist()):
            try:
                rendered.append(self.render(text, {name: lists[name][row] for name in lists}))
            except WrongChatError as error:
                remedy = "Fix the record or the template"
                bad[int(documents.records[row])] = Bad.of(str(error), text, remedy)
            except TokenloomError as error:
                raise TokenloomError(f"{documents.place(row)}: {error}") from None
        return rendered, bad

    def _masked(
        self, documents: Documents, rendered: list[Rendered], located: list[Located]
    ) -> Documents:
        ids, masks = zip(*map(self._arrays, rendered, located), strict=True)
        notes = {note for each in rendered for note in each.notes}
        documents = replace(
            documents,
            arrays={"input_ids": _lists(ids), LOSS_MASK: _lists(masks)},
            notes=documents.notes | {n: np.array([n in r.notes for r in rendered]) for n in notes},
        )
        idle = np.array([not (r.spans and m.any()) for r, m in zip(rendered, masks, strict=True)])
        return documents.drop(idle, NOTHING_TO_TRAIN_ON)

    def _arrays(self, rendered: Rendered, located: Located) -> tuple[Array, Array]:
        """The tokens and their mask. A token with any character that is trained on is trained on."""
        ids, starts, ends = located
        mask = np.zeros(len(ids), np.uint8)
        for start, end in rendered.spans:
            mask[(ends > start) & (starts < end)] = 1
        head = [] if self.bos is None or (len(ids) and ids[0] == self.bos) else [self.bos]
        tail = [] if self.eos is None else [self.eos]
        if not head and not tail:
            return ids, mask
        return (
            np.concatenate([head, ids, tail], dtype=ids.dtype, casting="unsafe"),
            np.concatenate(
                [[0] * len(head), mask, [1] * len(tail)], dtype=np.uint8, casting="unsafe"
            ),
        )


def _lists(each: tuple[Array, ...]) -> pa.LargeListArray:
    return to_lists(np.concatenate(each), offsets_of(list(map(len, each))))
