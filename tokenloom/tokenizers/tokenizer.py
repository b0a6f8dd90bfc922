"""A loaded tokenizer, as steps, the encode stage and the reader use it."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from tokenloom.arrays import Array, Ints, are_valid, from_strings, offsets_of, to_arrow, to_strings
from tokenloom.tokenizers.base import (
    BREAK,
    Bytes,
    Located,
    MismatchError,
    NoTokensError,
    NotSpecialError,
    Reference,
    Tokens,
    UnsupportedError,
    characters_of,
    replace_rows,
)
from tokenloom.tokenizers.marked import texts_and_tokens
from tokenloom.tokenizers.on_huggingface import HuggingFace, without_first_space
from tokenloom.tokenizers.on_tiktoken import Tiktoken
from tokenloom.tokenizers.spec import TokenizerSpec

if TYPE_CHECKING:
    from tokenloom.tokenizers.fast import Checked

_SHORT_TEXT = 2**12
"""The characters that the reference tokenizes in the time that a call of the word cache costs."""


def reference_for(spec: TokenizerSpec) -> Reference:
    """The tokenizer as its own library runs it."""
    if spec.kind == "bytes":
        return Bytes()
    return HuggingFace(spec) if spec.kind == "huggingface" else Tiktoken(spec)


class Tokenizer:
    """The job's tokenizer, which a step receives if it has an argument named `tokenizer`.

    Attributes:
        bos: The id that begins each document, or None.
        eos: The id that ends each document, or None.
        pad: The padding id, or None.
        vocab_size: The number of token ids.
        dtype: The NumPy type in which tokens are stored.

    Example:
        >>> def first_eight_tokens(text, tokenizer):
        ...     return tokenizer.decode(tokenizer.encode(text)[:8])
        >>> source = {"name": "web", "path": "corpus", "steps": [{"map": first_eight_tokens}]}
        >>> job = {"tokenizer": "bytes", "sources": [source]}
        >>> data = tokenloom.run(job, output="out/short", quiet=True)
        >>> max(document.length for document in data["train"].documents)  # With EOS.
        9
    """

    def __init__(self, spec: TokenizerSpec, fast: bool = False) -> None:
        self.bos = spec.bos
        self.eos = spec.eos
        self.pad = spec.pad
        self.vocab_size = spec.vocab_size
        self.dtype = spec.dtype
        self._spec = spec
        self._is_fast = fast

    def encode(self, text: str) -> Array:
        """Tokenize a text.

        Args:
            text: The text to tokenize.

        Returns:
            A NumPy array of token ids, without BOS or EOS.

        Example:
            >>> tokenizer.encode("Hi")  # With `tokenizer: bytes`.
            array([ 72, 105], dtype=uint8)
        """
        return self._backend.encode(to_strings([text.encode()]))[0].astype(self.dtype)

    def encode_with_offsets(self, text: str) -> Located:
        """Tokenize a text, and find the characters that each token covers.

        Args:
            text: The text to tokenize.

        Returns:
            Three NumPy arrays: the ids that `encode` gives, and the character offsets at which
            each token starts and ends. Tokens that split a character's bytes each cover it.

        Example:
            >>> ids, starts, ends = tokenizer.encode_with_offsets("né")  # With `tokenizer: bytes`.
            >>> starts.tolist(), ends.tolist()
            ([0, 1, 1], [1, 2, 2])
        """
        return next(self._locate([text]))

    def _locate(self, texts: list[str]) -> Iterator[Located]:
        """Tokenize with offsets. Byte-level tokens imply theirs, so they can use the fast path."""
        sizes = self._reference.sizes
        if sizes is None:
            per_text: Iterable[Any] = [None] * len(texts)
        else:
            all_ids, cuts = self._backend.encode(to_strings([text.encode() for text in texts]))
            per_text = np.split(all_ids, cuts[1:-1])
        for text, ids in zip(texts, per_text, strict=False):
            data = np.frombuffer(text.encode(), np.uint8)
            # A normaliser may have changed the text, and then the sizes do not add up.
            if sizes is not None and not self._has_break(text) and sizes[ids].sum() == len(data):
                starts, ends = characters_of(data, sizes[ids])
            else:
                ids, starts, ends = self._reference.locate(text)
            yield ids.astype(self.dtype), starts, ends

    def _has_break(self, text: str) -> bool:
        """Whether a text holds a defused special token, which only the reference can tokenize."""
        return self._spec.special == "parse" and BREAK in text

    def decode(self, ids: ArrayLike) -> str:
        """Turn token ids back into text.

        Args:
            ids: A list or an array of token ids.

        Returns:
            The text, with any special tokens spelled out.

        Example:
            >>> tokenizer.decode(tokenizer.encode("Hello"))
            'Hello'
        """
        return self._reference.decode(np.asarray(ids, np.int64).ravel().tolist())

    @cached_property
    def _reference(self) -> Reference:
        return reference_for(self._spec)

    @cached_property
    def _backend(self) -> "Reference | Checked":
        if not self._is_fast:
            return self._reference
        from tokenloom.tokenizers.fast import Checked

        return Checked(self._spec, self._reference)


class DocumentTokenizer(Tokenizer):
    """Adds what only the pipeline needs: encoding batches, and checking the fast path."""

    def probe(self) -> None:
        """Raises if the fast path cannot run this tokenizer, or gets a test text wrong."""
        if not isinstance(self._backend, Reference):
            self._backend.probe()

    @property
    def caches_words(self) -> bool:
        """Whether it takes the fast path of Unigram and WordPiece, which is the slower one."""
        reference = self._reference
        return self._is_fast and isinstance(reference, HuggingFace) and not reference.is_bpe

    def encode(self, text: str) -> Array:
        if self.caches_words and len(text) < _SHORT_TEXT:
            return self.on_reference.encode(text)
        return super().encode(text)

    def locate_documents(self, texts: list[str], checked: Ints) -> list[Located]:
        """`encode_with_offsets` for each text. The rows `checked` are verified by the reference."""
        located = list(self._locate(texts))
        for row in checked.tolist():
            if not self._is_fast or self._has_break(texts[row]):
                continue
            expected, _ = self._reference.encode(pa.array([texts[row]], pa.large_string()))
            if not np.array_equal(located[row][0], expected):
                raise MismatchError.on(f"the text that begins {texts[row][:60]!a}")
        return located

    def encode_documents(
        self, texts: pa.LargeStringArray, placed: pa.Array | None = None
    ) -> Tokens:
        """Tokenize each text, or its marked text in `placed`, and add BOS and EOS unless it has them."""
        return self.with_ends(self._bodies(texts, placed))

    def with_ends(self, bodies: Tokens) -> Tokens:
        """The tokens with BOS and EOS around each document's, in the type that they are stored in."""
        import pyarrow.compute as pc

        ids, offsets = bodies
        ids = ids.astype(self.dtype, copy=False)
        size = self.dtype.itemsize
        # Viewing each document as a byte string lets Arrow add BOS and EOS in one compiled pass.
        buffers = [None, pa.py_buffer(offsets * size), pa.py_buffer(ids)]
        strings = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        bos, eos, nothing = (
            to_strings([b"" if id is None else self.dtype.type(id).tobytes()]).view(strings.type)[0]
            for id in (self.bos, self.eos, None)
        )
        data, offsets = from_strings(pc.binary_join_element_wise(bos, strings, eos, nothing))
        return data.view(self.dtype), offsets // size

    def _bodies(self, texts: pa.LargeStringArray, placed: pa.Array | None) -> Tokens:
        """Each document's tokens between its BOS and its EOS."""
        if placed is None or placed.null_count == len(placed):
            return self._without_ends(self._backend.encode(texts), *self.parsed_ends)
        rows = np.flatnonzero(are_valid(placed))
        plain = np.flatnonzero(~are_valid(placed))
        marked = self.encode_marked(
            placed.drop_null().to_pylist(), np.ones(len(rows), bool), texts, rows
        )
        ends = [id if id in self.special_ids.values() else None for id in (self.bos, self.eos)]
        tokens = np.empty(0, np.uint32), np.zeros(len(texts) + 1, np.int64)
        tokens = replace_rows(tokens, rows, self._without_ends(marked, *ends))
        if not len(plain):
            return tokens
        return replace_rows(tokens, plain, self._bodies(texts.take(to_arrow(plain)), None))

    def encode_marked(
        self, marked_texts: list[bytes], is_opening: Array, texts: pa.LargeStringArray, rows: Ints
    ) -> Tokens:
        """The tokens of marked texts. The text between two placed tokens is tokenized alone.

        Args:
            is_opening: Whether each begins its document, which SentencePiece marks with a space.
            texts: The documents, for an error to name.
            rows: The document that each belongs to.
        """
        pieces: list[bytes] = []
        placed_ids: list[int] = []
        counts = []
        for row, marked in zip(rows.tolist(), marked_texts, strict=True):
            own, strings = texts_and_tokens(marked)
            pieces += own
            placed_ids += [self.special_id(string.decode(), row) for string in strings]
            counts.append(len(own))
        firsts = offsets_of(counts)
        try:
            ids, cuts = self._following._backend.encode(to_strings(pieces))
            if self._following is not self and is_opening.any():
                opening = firsts[:-1][is_opening]
                openings = self._backend.encode(to_strings([pieces[n] for n in opening]))
                ids, cuts = replace_rows((ids, cuts), opening, openings)
        except NoTokensError as error:
            owner = firsts.searchsorted(pieces.index(error.text.encode()), "right") - 1
            raise NoTokensError(str(error), texts[rows[owner]].as_py()) from None
        with_placed = np.insert(ids, np.delete(cuts, firsts), placed_ids)
        return with_placed, cuts[firsts] + firsts - np.arange(len(firsts))

    @cached_property
    def _following(self) -> "DocumentTokenizer":
        """The tokenizer of text that follows a placed token."""
        spec = without_first_space(self._spec)
        if spec is self._spec:
            return self
        try:
            tokenizer = DocumentTokenizer(spec, self._is_fast)
            tokenizer.probe()
        except (UnsupportedError, MismatchError):
            return DocumentTokenizer(spec)
        return tokenizer

    @cached_property
    def special_ids(self) -> dict[str, int]:
        """The id of each token that a step may place."""
        ids = {each: self._reference.token_id(each) for each in self._reference.special_tokens()}
        return {string: id for string, id in ids.items() if id is not None}

    def special_id(self, string: str, row: int = 0) -> int:
        if string not in self.special_ids:
            message = f'"{string}" is not a special token of {self._spec.name}'
            raise NotSpecialError(f"{message}. List it under tokenizer.add.", row)
        return self.special_ids[string]

    @cached_property
    def parsed_ends(self) -> tuple[int | None, int | None]:
        """BOS and EOS, each only if a text can spell it as a special token."""
        special = self._reference.special_tokens() if self._spec.special == "parse" else []
        ids = set(map(self._reference.token_id, special))
        return self.bos if self.bos in ids else None, self.eos if self.eos in ids else None

    def _without_ends(self, tokens: Tokens, bos: int | None, eos: int | None) -> Tokens:
        """The tokens without a BOS that begins a text or an EOS that ends it."""
        ids, offsets = tokens
        for end, is_first in ((bos, True), (eos, False)):
            if end is not None:
                rows = np.flatnonzero(np.diff(offsets))
                places = offsets[rows] if is_first else offsets[rows + 1] - 1
                places = places[ids[places] == end]
                if len(places):
                    ids = np.delete(ids, places)
                    offsets = offsets - places.searchsorted(offsets)
        return ids, offsets

    @cached_property
    def on_reference(self) -> "DocumentTokenizer":
        """The same tokenizer without the fast path."""
        if not self._is_fast:
            return self
        tokenizer = DocumentTokenizer(self._spec)
        tokenizer._reference = self._reference
        return tokenizer

    def first_mismatch(
        self, texts: pa.LargeStringArray, tokens: Tokens, rows: Ints, placed: pa.Array | None = None
    ) -> int | None:
        """The first of `rows` where `encode_documents` disagreed with the reference, or None."""
        if not self._is_fast or not len(rows):
            return None
        ids, offsets = tokens
        checked = to_arrow(rows)
        marked = None if placed is None else placed.take(checked)
        expected, cuts = self.on_reference._bodies(texts.take(checked), marked)
        for n, row in enumerate(rows.tolist()):
            start = offsets[row] + (self.bos is not None)
            stop = offsets[row + 1] - (self.eos is not None)
            if not np.array_equal(ids[start:stop], expected[cuts[n] : cuts[n + 1]]):
                return row
        return None
