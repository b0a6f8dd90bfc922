"""The step that gives a preference pair the tokens that TRL's `DPOTrainer` would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tokenloom.arrays import Array, offsets_of, to_lists
from tokenloom.chats.masks import base
from tokenloom.chats.masks.base import Rendered
from tokenloom.chats.masks.chats import SPECIAL_AS_TEXT, RenderChats, Renderers
from tokenloom.chats.messages import WrongChatError
from tokenloom.chats.records import Pair, records_of
from tokenloom.config.sections import PackConfig
from tokenloom.document import PAIR_PART
from tokenloom.errors import JobError
from tokenloom.hashing import fingerprint
from tokenloom.steps.documents import Documents
from tokenloom.steps.kinds import RenderSettings
from tokenloom.steps.step import Context, Recipe, Step, Transform
from tokenloom.steps.tokenize import rows_to_check
from tokenloom.tokenizers.tokenizer import DocumentTokenizer, reference_for


@dataclass(frozen=True)
class RenderPairs(Step):
    chats: RenderChats | str
    """How to render the pairs that are chats, or why none can be."""
    limit: PackConfig

    @classmethod
    def plan(cls, settings: RenderSettings) -> Self:
        try:
            return cls(RenderChats.plan(settings), settings.limit)
        except JobError as error:
            if settings.source.has_chats:
                raise
            return cls(str(error), settings.limit)  # Pairs of plain text need no template.

    @property
    def recipe(self) -> Recipe:
        chats = repr(self.chats) if isinstance(self.chats, RenderChats) else None
        return {"the chat template": fingerprint(chats), "pack": fingerprint(repr(self.limit))}

    @property
    def warnings(self) -> Sequence[str]:
        return self.chats.warnings if isinstance(self.chats, RenderChats) else ()

    def seconds_per_byte(self, context: Context) -> float:
        return 2 * base.SECONDS_PER_BYTE

    def start(self, context: Context) -> Transform:
        return _PairTokenizer(self, context)


class _PairTokenizer:
    """Made once in each worker. A pair has three *texts*: its prompt, alone and with each side."""

    def __init__(self, step: RenderPairs, context: Context) -> None:
        assert context.spec, "a pair is tokenized only in a job with a tokenizer"
        self._step = step
        self._context = context
        self._spec = context.spec

    def __call__(self, documents: Documents) -> Documents:
        if isinstance(self._step.chats, str):
            for row, pair in enumerate(records_of(documents)):
                if pair.is_chat:
                    raise JobError(f"{documents.place(row)} is a chat. {self._step.chats}")
        return base.tokenize_records(documents, self._render, self._with_arrays)

    def _render(self, pair: Pair) -> list[Rendered]:
        texts, notes = self._of_chat(pair) if pair.is_chat else self._of_strings(pair)
        return [Rendered(text, [], notes) for text in texts]

    def _of_strings(self, pair: Pair) -> tuple[list[str], set[str]]:
        eos, special = self._special_strings
        sides = (side.removesuffix(eos) for side in (pair.chosen, pair.rejected))
        texts = [pair.prompt, *(pair.prompt + side for side in sides)]
        is_spelled = any(string in text for text in texts[1:] for string in special)
        return texts, {SPECIAL_AS_TEXT} if is_spelled else set()

    @cached_property
    def _special_strings(self) -> tuple[str, list[str]]:
        """The string of EOS if it is a special token, and those that stay text."""
        reference = reference_for(self._spec)
        special = [string for string in reference.special_tokens() if len(string) > 1]
        eos = next((each for each in special if reference.token_id(each) == self._spec.eos), "")
        return eos, special if self._spec.special == "text" else []

    def _of_chat(self, pair: Pair) -> tuple[list[str], set[str]]:
        renderer = self._renderers(pair.variables)
        tools = self._chats.tools or pair.tools or None
        (prompt, *sides), tools, notes = renderer.prepared(pair.parts, tools)
        texts = [renderer.template_for(tools).text(prompt, tools, prompt=True)]
        for name, side in zip(("chosen", "rejected"), sides, strict=True):
            try:
                text, lost = renderer.whole(prompt + side, tools)
            except WrongChatError as error:
                raise WrongChatError(f"with the {name} side after the prompt, {error}") from None
            texts.append(text)
            notes |= lost
            if any(each["role"] == "assistant" and each.get("weight") == 0 for each in side):
                notes.add("weights_ignored")
        return texts, notes

    @property
    def _chats(self) -> RenderChats:
        assert isinstance(self._step.chats, RenderChats), "a chat has been refused otherwise"
        return self._step.chats

    @cached_property
    def _renderers(self) -> Renderers:
        return self._chats.renderers(self._spec)

    @cached_property
    def _chat_tokenizer(self) -> DocumentTokenizer:
        return self._chats.tokenizer(self._context)

    def _tokens(self, documents: Documents, texts: list[str]) -> list[Array]:
        """The tokens of each text, with any BOS and EOS."""
        are_chats = np.array([pair.is_chat for pair in records_of(documents)])
        is_checked = np.isin(np.arange(len(texts)), rows_to_check(documents.content))
        tokens: dict[int, Array] = {}
        for is_chat in set(are_chats.tolist()):
            rows = np.flatnonzero(are_chats == is_chat).tolist()
            tokenizer = self._chat_tokenizer if is_chat else self._context.tokenizer
            bos, eos = (self._chats.bos, None) if is_chat else (self._spec.bos, self._spec.eos)
            checked = np.flatnonzero(is_checked[rows])
            located = tokenizer.locate_documents([texts[row] for row in rows], checked)
            for row, (ids, *_) in zip(rows, located, strict=True):
                head = [] if bos is None or (len(ids) and ids[0] == bos) else [bos]
                tail = [] if eos is None or row % 3 == 0 else [eos]
                tokens[row] = base.between(head, ids, tail)
        return [tokens[row] for row in range(len(texts))]

    def _with_arrays(self, copies: Documents, rendered: list[Rendered]) -> Documents:
        tokens = self._tokens(copies, [each.text for each in rendered])
        documents = copies.take(np.arange(0, len(copies), 3))
        most = self._step.limit.seq_len or 2**62
        notes = [set(each.notes) for each in rendered[::3]]
        parts = list[Array]()
        is_long, is_idle = np.zeros((2, len(documents)), bool)
        for row, noted in enumerate(notes):
            prompt, chosen, rejected = tokens[3 * row : 3 * row + 3]
            start = min(_shared(prompt, chosen), _shared(prompt, rejected))
            is_long[row] = max(len(chosen), len(rejected)) > most
            chosen, rejected = chosen[start:most], rejected[start:most]
            is_idle[row] = not (len(chosen) and len(rejected))
            parts += prompt[:start], chosen, rejected
            if start < len(prompt):
                noted.add("prompt_ends_early")
            if np.array_equal(chosen, rejected):
                noted.add("same_sides")
            if is_long[row]:
                noted.add("truncated")
        lengths = np.array(list(map(len, parts)))
        offsets = offsets_of(lengths)[::3].copy()
        numbers = np.repeat(np.tile(np.arange(3, dtype=np.uint8), len(documents)), lengths)
        flat = {"input_ids": np.concatenate(parts), PAIR_PART: numbers}
        arrays = {name: to_lists(values, offsets) for name, values in flat.items()}
        documents = base.with_notes(replace(documents, arrays=arrays), notes)
        is_dropped = is_long & (self._step.limit.overflow != "truncate")
        documents = documents.drop(is_dropped, base.TOO_LONG)
        return documents.drop(is_idle[~is_dropped], base.NOTHING_TO_TRAIN_ON)


def _shared(first: Array, second: Array) -> int:
    """How many tokens two arrays have in common at their start."""
    size = min(len(first), len(second))
    return int(np.argmax(np.append(first[:size] != second[:size], True)))
