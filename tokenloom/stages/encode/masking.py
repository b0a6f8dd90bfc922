"""Gives the documents of a source of chats or completions their tokens and their masks."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, offsets_of, to_arrow, to_lists
from tokenloom.dataset.manifest import LOSS_MASK
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Bad, as_list
from tokenloom.readers.messages import WrongChatError
from tokenloom.readers.units import Block
from tokenloom.steps.chain import Drops, drop
from tokenloom.steps.documents import Documents
from tokenloom.steps.masks.base import AS_READ, Masker, Rendered
from tokenloom.tokenizers.base import NoTokensError


class BadRecordError(Exception):
    """The block has more bad records than its reader found, and must be encoded again."""


def with_masks(
    documents: Documents, masker: Masker, block: Block, checked: Ints, drops: Drops
) -> Documents:
    """The rows `checked` are compared with the reference tokenizer."""
    if documents.arrays:
        raise TokenloomError(
            f"{block.place(documents.records[0])}: a step set the arrays of a chat or a completion. "
            'Give the source "text" instead, and have the step make the mask too.'
        )
    rendered = _rendered(documents, masker, block)
    texts = [each.text for each in rendered]
    try:
        located = masker.tokenizer.locate_documents(texts, checked)
    except NoTokensError as error:
        record = int(documents.records[texts.index(error.text) if error.text in texts else 0])
        block.records.bad[record] = Bad.of(str(error), error.text)
        raise BadRecordError from error
    ids, masks = zip(*map(masker.arrays, rendered, located), strict=True)
    notes = {note for each in rendered for note in each.notes}
    documents = replace(
        documents,
        arrays={"input_ids": _lists(ids), LOSS_MASK: _lists(masks)},
        notes=documents.notes | {n: np.array([n in r.notes for r in rendered]) for n in notes},
    )
    idle = np.array([not (r.spans and m.any()) for r, m in zip(rendered, masks, strict=True)])
    return drop(documents, idle, "nothing_to_train_on", drops)


def _rendered(documents: Documents, masker: Masker, block: Block) -> list[Rendered]:
    columns = documents.columns | {AS_READ: block.records.text.take(to_arrow(documents.records))}
    lists = {name: as_list(column) for name, column in columns.items()}
    rendered = []
    for row, text in enumerate(documents.text.to_pylist()):
        record = int(documents.records[row])
        try:
            rendered.append(masker.render(text, {name: own[row] for name, own in lists.items()}))
        except WrongChatError as error:
            block.records.bad[record] = Bad.of(str(error), text, "Fix the record or the template")
        except TokenloomError as error:
            raise TokenloomError(f"{block.place(record)}: {error}") from None
    if len(rendered) < len(documents):
        raise BadRecordError
    return rendered


def _lists(each: tuple[Array, ...]) -> pa.LargeListArray:
    return to_lists(np.concatenate(each), offsets_of(list(map(len, each))))
