"""A loaded tokenizer, as steps, the encode stage and the reader use it."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from tokenloom.arrays import Array, Ints, from_strings, to_arrow
from tokenloom.tokenizers.base import (
    BREAK,
    Located,
    MismatchError,
    Reference,
    Tokens,
    characters_of,
)
from tokenloom.tokenizers.reference import reference_for
from tokenloom.tokenizers.spec import TokenizerSpec

if TYPE_CHECKING:
    from tokenloom.tokenizers.checked import Checked


class Tokenizer:
    """What a step gets as its `tokenizer` argument.

    `bos`, `eos` and `pad` are ids, or None where the job has none.
    """

    def __init__(self, spec: TokenizerSpec, fast: bool = False) -> None:
        self.bos, self.eos, self.pad = spec.bos, spec.eos, spec.pad
        self.vocab_size, self.dtype = spec.vocab_size, spec.dtype
        self._spec, self._is_fast = spec, fast

    def encode(self, text: str) -> Array:
        """The text's own tokens, without BOS or EOS."""
        return self._backend.encode(pa.array([text], pa.large_string()))[0].astype(self.dtype)

    def encode_with_offsets(self, text: str) -> Located:
        """The same tokens, with the characters at which each starts and ends."""
        return next(self._locate([text]))

    def _locate(self, texts: list[str]) -> Iterator[Located]:
        """Byte-level tokens give their own offsets, so they need not leave the fast path."""
        if (sizes := self._reference.sizes) is None:
            found: Iterable[Any] = [None] * len(texts)
        else:
            ids, cuts = self._backend.encode(pa.array(texts, pa.large_string()))
            found = np.split(ids, cuts[1:-1])
        for text, own in zip(texts, found, strict=False):
            data = np.frombuffer(text.encode(), np.uint8)
            is_broken = self._spec.special == "parse" and BREAK in text
            # A normaliser may have changed the text, and then the sizes do not add up.
            if sizes is not None and not is_broken and sizes[own].sum() == len(data):
                starts, ends = characters_of(data, sizes[own])
            else:
                own, starts, ends = self._reference.locate(text)
            yield own.astype(self.dtype), starts, ends

    def decode(self, ids: ArrayLike) -> str:
        return self._reference.decode(np.asarray(ids, np.int64).ravel().tolist())

    @cached_property
    def _reference(self) -> Reference:
        return reference_for(self._spec)

    @cached_property
    def _backend(self) -> "Reference | Checked":
        if not self._is_fast:
            return self._reference
        from tokenloom.tokenizers.checked import Checked
        from tokenloom.tokenizers.fast import Fast

        return Checked(Fast(self._spec), self._reference)


class DocumentTokenizer(Tokenizer):
    """The tokenizer's other half, for the encode stage alone: many documents at a time."""

    def probe(self) -> None:
        """Raises if the fast path cannot run this tokenizer, or gets a test text wrong."""
        from tokenloom.tokenizers.checked import Checked

        if isinstance(self._backend, Checked):
            self._backend.probe()

    def locate_documents(self, texts: list[str], checked: Ints) -> list[Located]:
        """`encode_with_offsets` of each. The rows `checked` are compared with the reference."""
        found = list(self._locate(texts))
        for row in checked.tolist() if self._is_fast else ():
            if not np.array_equal(found[row][0], self._reference.locate(texts[row])[0]):
                raise MismatchError.on(f"the text that begins {texts[row][:60]!a}")
        return found

    def special_tokens(self) -> list[str]:
        return self._reference.special_tokens()

    def encode_documents(self, texts: pa.LargeStringArray) -> Tokens:
        """The tokens of each text between BOS and EOS."""
        ids, offsets = self._backend.encode(texts)
        ids, size = ids.astype(self.dtype, copy=False), self.dtype.itemsize
        # Seen as byte strings, the documents are joined to their ends by one compiled pass.
        buffers = [None, pa.py_buffer(offsets * size), pa.py_buffer(ids)]
        bodies = pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)
        bos, eos, nothing = (
            pa.scalar(b"" if id is None else self.dtype.type(id).tobytes(), pa.large_binary())
            for id in (self.bos, self.eos, None)
        )
        data, offsets = from_strings(pc.binary_join_element_wise(bos, bodies, eos, nothing))
        return data.view(self.dtype), offsets // size

    def first_mismatch(self, texts: pa.LargeStringArray, tokens: Tokens, rows: Ints) -> int | None:
        """The first of `rows` whose tokens from `encode_documents` are not the reference's."""
        if not self._is_fast or not len(rows):
            return None
        ids, offsets = tokens
        expected, cuts = self._reference.encode(texts.take(to_arrow(rows)))
        for n, row in enumerate(rows.tolist()):
            body = ids[
                offsets[row] + (self.bos is not None) : offsets[row + 1] - (self.eos is not None)
            ]
            if not np.array_equal(body, expected[cuts[n] : cuts[n + 1]]):
                return row
        return None
