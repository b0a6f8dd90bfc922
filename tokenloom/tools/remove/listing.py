"""Makes the `removed.txt` that a job's `exclude` takes, from the words that are not boilerplate."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import xxhash

from tokenloom.arrays import Array, expand, offsets_of, to_numpy, to_strings, with_columns
from tokenloom.dataset.entries import hashes_in
from tokenloom.dataset.joined import HEADER_BYTES, NOT_JOINED
from tokenloom.dataset.manifest import REMOVED
from tokenloom.dataset.stored import StoredDataset
from tokenloom.hashing import hash_each
from tokenloom.kernels.insertions import text_hashes
from tokenloom.search.texts import DatasetTexts
from tokenloom.steps.exclude.hashes import HashSet
from tokenloom.steps.exclude.near import EXCERPT, SHINGLE, FoldedWords, bands_of, lowest_of
from tokenloom.steps.exclude.removed import Removed, Signature, read_removed, removed_file
from tokenloom.tools.remove.choose import Chosen, shard_hashes
from tokenloom.tools.remove.records import hash_bytes, records_of

_FEWEST_WORDS = 4
"""A shorter document is known only exactly, since a word more or less makes it another."""
_FEWEST_OWN = 24
_OWN_IN_A_BAND = 3
"""How many shingles of its own a document needs for any bands, and how many each band needs.

A band of shingles that other documents have too would match the rest of a site, or every chat with the
same system prompt. And a band with few unknown shingles could be guessed.
"""
_SHORTEST_OPENING = 16
_SHORTEST_REST = 12
"""In words. After a long opening, a few added words say more about the rest than about the whole."""
_FEWEST_EXCERPTS = 4
_MOST_EXCERPTS = 16
_EXCERPT_SPACING = 2 * EXCERPT
"""So that a reader who guesses one excerpt has no start on the next."""
_FEWEST_OWN_IF_TRUNCATED = 10
_BATCH = 1024
_MARKS = (
    r"<[|｜][^<>\s]*[|｜]>|</?s>|<(?:start|end)_of_turn>|\[/?INST\]|<</?SYS>>|</?tool_\w+>|\x00"
)
_ROLES = "(?i:system|developer|user|human|assistant|model|tool|ipython)"
_REASONING = re.compile(r"<think>.*?</think>", re.DOTALL)
_SAMPLED_TOKENS = 2**23
_SAMPLED_SHARDS = 32
_MOST_MIRRORS = 32
"""What more documents than this share is a template, however much of each it is."""
_SHARE_IN_A_MIRROR = 0.92
_FEWEST_SHINGLES = 24
_HALF = np.uint64(32)


def removed_list(data: StoredDataset, chosen: Chosen) -> bytes:
    """The documents that earlier removals took out of `data`, and the chosen ones."""
    entries = read_removed(data.folder / REMOVED) if REMOVED in data.manifest["files"] else []
    texts = DatasetTexts(data)
    boilerplate = Boilerplate(texts, chosen)
    if texts.rearranged and not data.reader.has_tokens:
        chosen = _as_steps_saw(texts, chosen)
    records = records_of(data, chosen)
    truncated = _truncated(data, chosen)
    for hashes, batch in _chosen_texts(texts, chosen):
        words = FoldedWords.of(to_strings([text.encode() for text in batch]))
        common = boilerplate.common(words)
        fields = _signatures(words, common), _in_two(words, common), _excerpts(words, common)
        starts = _starts(words, common)
        for content, whole, parts, excerpts, start in zip(hashes, *fields, starts, strict=True):
            opening, rest = (start, Signature()) if start and content in truncated else parts
            keys = tuple(sorted(records[content]))
            entries.append(Removed(content, keys, whole, opening, rest, excerpts))
    return removed_file(entries)


def _as_steps_saw(texts: DatasetTexts, chosen: Chosen) -> Chosen:
    """The chosen rows of a dataset of documents, with the hashes of their texts before `fim`."""
    entries = {}
    for shard, table in chosen.entries.items():
        stored = texts.of(shard)
        hashes = hash_each(stored.locate(row).ids.data for row in table["row"].to_pylist())
        if HEADER_BYTES in table.column_names:  # The dataset has a member's own hash.
            is_member = to_numpy(table[HEADER_BYTES]) != NOT_JOINED
            hashes[is_member] = hashes_in(table)[is_member]
        high, low = hashes.T
        entries[shard] = with_columns(table, content_high=high, content_low=low)
    return replace(chosen, hashes=HashSet.of(*map(hashes_in, entries.values())), entries=entries)


def _truncated(data: StoredDataset, chosen: Chosen) -> set[bytes]:
    """The content hashes of the chosen documents that fill a row, in a stream that was truncated."""
    found: set[bytes] = set()
    for (stream, _), entries in chosen.entries.items():
        if data.manifest["streams"][stream]["truncated"]:
            is_full = to_numpy(entries["length"]) == data.manifest["seq_len"]
            found.update(hash_bytes(hashes_in(entries)[is_full]))
    return found


def _starts(words: FoldedWords, common: Array) -> Iterator[Signature]:
    """For each text that has enough of its own, the hash of all but its last word, which may be cut."""
    shingles, offsets = words.shingles()
    own = np.diff(offsets_of(_are_own(shingles, common))[offsets])
    starts = words.firsts[:-1]
    heads = words.between(starts, np.maximum(words.firsts[1:] - 1, starts))
    hashes = text_hashes(heads.hashes, heads.firsts).tolist()
    for count, length, value in zip(own, np.diff(heads.firsts).tolist(), hashes, strict=True):
        yield Signature(length, value) if count >= _FEWEST_OWN_IF_TRUNCATED else Signature()


def _excerpts(words: FoldedWords, common: Array) -> Iterator[bytes]:
    """For each text, the hashes of evenly spread excerpts that are mostly of shingles of its own."""
    shingles, shingle_offsets = words.shingles()
    own_before = offsets_of(_are_own(shingles, common))
    hashes, offsets = words.shingles(EXCERPT)
    size = EXCERPT - SHINGLE + 1
    for number, first in enumerate(shingle_offsets[:-1].tolist()):
        every = hashes[offsets[number] : offsets[number + 1]]
        if len(every) < _FEWEST_EXCERPTS * _EXCERPT_SPACING:
            yield b""
            continue
        starts = first + np.arange(len(every))
        own = every[own_before[starts + size] - own_before[starts] > size // 2]
        count = min(len(own) // _EXCERPT_SPACING, _MOST_EXCERPTS)
        chosen = np.unique(own[(2 * np.arange(count) + 1) * len(own) // max(2 * count, 1)])
        yield chosen.astype("<u4").tobytes() if len(chosen) >= _FEWEST_EXCERPTS else b""


def _in_two(words: FoldedWords, common: Array) -> Iterator[tuple[Signature, Signature]]:
    """For each text, the signatures of the opening that others have too and of the rest, if both are long."""
    shingles, offsets = words.shingles()
    own = np.append(np.flatnonzero(_are_own(shingles, common)), len(shingles))
    starts, stops = words.firsts[:-1], words.firsts[1:]
    cuts = starts + np.minimum(own[own.searchsorted(offsets[:-1])], offsets[1:]) - offsets[:-1]
    heads = words.between(starts, cuts)
    rests = words.between(cuts, stops)
    are_long = (heads.lengths() >= _SHORTEST_OPENING) & (rests.lengths() >= _SHORTEST_REST)
    parts = zip(are_long, _signatures(heads, common), _signatures(rests, common), strict=True)
    for is_long, opening, rest in parts:
        yield (opening, rest) if is_long else (Signature(), Signature())


def _signatures(words: FoldedWords, common: Array) -> Iterator[Signature]:
    counts = np.diff(words.firsts).tolist()
    hashes = text_hashes(words.hashes, words.firsts).tolist()
    described = zip(words.lengths(), counts, hashes, _own_bands(words, common), strict=True)
    for length, count, whole, bands in described:
        yield Signature(count, whole, bands) if length >= _FEWEST_WORDS else Signature()


def _chosen_texts(texts: DatasetTexts, chosen: Chosen) -> Iterator[tuple[list[bytes], list[str]]]:
    """Batches of distinct content hashes, with their texts as steps saw them."""
    markup = _markup_pattern(texts.data) if texts.data.reader.mask else None
    seen: set[bytes] = set()
    for shard, entries in chosen.entries.items():
        stored = texts.of(shard)
        is_first = to_numpy(entries["offset"]) == 0
        documents = stored.entries.searchsorted(to_numpy(entries["row"])[is_first]).tolist()
        hashes = hash_bytes(hashes_in(entries)[is_first])
        new = {h: document for h, document in zip(hashes, documents, strict=True) if h not in seen}
        headers = dict.fromkeys(hashes, 0)
        if HEADER_BYTES in entries.column_names:
            sizes = to_numpy(entries[HEADER_BYTES])[is_first].clip(min=0)
            headers.update(zip(hashes, sizes.tolist(), strict=True))
        seen.update(new)
        hashes = list(new)
        for start in range(0, len(hashes), _BATCH):
            batch = hashes[start : start + _BATCH]
            decoded = (
                texts.vocabulary.bytes_of(stored.locate(new[h]).ids)[headers[h] :] for h in batch
            )
            yield batch, list(map(partial(_without_markup, markup), decoded, batch))


def _markup_pattern(data: StoredDataset) -> re.Pattern[str]:
    """Matches what a chat template puts between turns."""
    special = data.tokenizer._reference.special_tokens()
    mark = "|".join([*map(re.escape, special), _MARKS])
    heading = rf"(?:{mark})(?:{_ROLES}(?=\n|{mark}))?|^(?:### )?{_ROLES}(?::|$)"
    return re.compile(heading, re.MULTILINE)


def _without_markup(markup: re.Pattern[str] | None, decoded: bytes, content: bytes) -> str:
    """The text with the hash `content`, or as near to it as leaving out the markup comes."""
    text = decoded.decode(errors="replace")
    if not markup or xxhash.xxh3_128_digest(decoded) == content:
        return text
    turns = [turn.strip() for turn in markup.split(_REASONING.sub("", text)) if turn.strip()]
    without_first = "\n".join(turns[1:])  # A template may add a system prompt.
    is_added = xxhash.xxh3_128_digest(without_first.encode()) == content
    return without_first if is_added else "\n".join(turns)


def _own_bands(words: FoldedWords, common: Array) -> Iterator[bytes]:
    """For each text, the bands of its signature that are mostly of shingles of its own."""
    shingles, offsets = words.shingles()
    is_own = _are_own(shingles, common)
    own = shingles[is_own]
    own_offsets = offsets_of(is_own)[offsets]
    are_own = lowest_of(own, own_offsets) == lowest_of(shingles, offsets)
    are_listed = are_own.sum(axis=2) >= _OWN_IN_A_BAND
    for number, bands in enumerate(bands_of(shingles, offsets)):
        distinct = np.unique(own[own_offsets[number] : own_offsets[number + 1]])
        has_enough = len(distinct) >= _FEWEST_OWN
        # Sorted, so that nothing says which band each is.
        yield np.sort(bands[are_listed[number]]).astype("<u4").tobytes() if has_enough else b""


def _are_own(shingles: Array, common: Array) -> Array:
    return common.searchsorted(shingles) == common.searchsorted(shingles, "right")


class Boilerplate:
    """The shingles of a sample of the documents that stay, each with the documents that have it."""

    def __init__(self, texts: DatasetTexts, chosen: Chosen) -> None:
        keys = _sampled(texts, chosen)
        self._shingles = (keys >> _HALF).astype(np.uint32)
        self._holders = keys.astype(np.uint32)
        self._common = _repeated(self._shingles)
        reader = texts.data.reader
        # Examples may differ in a few words after one long prompt, and are no mirrors of each other.
        self._is_plain_text = not reader.mask and len(reader.content) <= 1

    def common(self, removed: FoldedWords) -> Array:
        """The sorted shingles that two or more documents have, not counting mirrors of `removed`."""
        if not self._is_plain_text:
            return self._common
        shingles, offsets = removed.shingles()
        texts = (shingles[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
        mirrors = np.concatenate([self._mirrors_of(text) for text in texts])
        if not len(mirrors):
            return self._common
        return _repeated(self._shingles[~np.isin(self._holders, mirrors)])

    def _mirrors_of(self, text: Array) -> Array:
        """The documents that have nearly all of those shingles of a text that are in no template."""
        shingles = np.unique(text)
        firsts = self._shingles.searchsorted(shingles)
        counts = self._shingles.searchsorted(shingles, "right") - firsts
        is_rare = counts <= _MOST_MIRRORS
        which, nth = expand(counts[is_rare])
        holders, held = np.unique(self._holders[firsts[is_rare][which] + nth], return_counts=True)
        return holders[held >= max(_SHARE_IN_A_MIRROR * is_rare.sum(), _FEWEST_SHINGLES)]


def _repeated(shingles: Array) -> Array:
    return np.unique(shingles[1:][shingles[1:] == shingles[:-1]])


def _sampled(texts: DatasetTexts, chosen: Chosen) -> Array:
    """Sorted, distinct numbers of a shingle in the high half, and a hash of its document in the low."""
    shards = texts.data.shard_ids()
    shards = shards[:: max(len(shards) // _SAMPLED_SHARDS, 1)]
    pairs = [np.empty(0, np.uint64)]
    for shard in shards:
        stored = texts.of(shard)
        left = _SAMPLED_TOKENS // len(shards)
        if not len(stored.entries):
            continue
        hashes = shard_hashes(texts.data, shard)[stored.entries]
        for first, ids, starts, stops in stored:
            own = hashes[first : first + len(starts)]
            stays = ~chosen.hashes.has(own)
            decoded = texts.vocabulary.decoded(ids, starts[stays], stops[stays])
            shingles, offsets = FoldedWords.of(decoded).shingles()
            holders = np.repeat(own[stays, 0] >> _HALF, np.diff(offsets))
            pairs.append(shingles.astype(np.uint64) << _HALF | holders)
            left -= len(ids)
            if left <= 0:
                break
    keys = np.sort(np.concatenate(pairs))
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
