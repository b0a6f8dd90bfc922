"""docs/reference/format.md, done the slow and obvious way, with none of tokenloom."""

import hashlib
import io
import json
import struct
from collections import Counter

import numpy as np
import xxhash

WORD = 2**64


def mix(salt, *words):
    state = xxhash.xxh3_64_intdigest(salt.encode())
    for word in words:
        state = ((state ^ word) + 0x9E3779B97F4A7C15) % WORD
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % WORD
        state = (state ^ state >> 27) * 0x94D049BB133111EB % WORD
        state ^= state >> 31
    return state


def halves(text):
    return divmod(xxhash.xxh3_128_intdigest(text.encode()), WORD)


def shuffled(texts, seed):
    copies, keyed = Counter(), []
    for text in texts:
        keyed.append((mix(f"shuffle/{seed}", *halves(text), copies[text]), text))
        copies[text] += 1
    return [text for _, text in sorted(keyed)]


def plain_digest(texts, encode, dtype, pad, seed, splits, pack, shard_tokens, shuffle=True):
    def sha256(data):
        return hashlib.sha256(data).hexdigest()

    def ints(values):
        return sha256(struct.pack(f"<{len(values)}q", *values))

    streams, seq_len = {"train": [], "valid": []}, pack["seq_len"]
    for text in texts:
        is_valid = mix("split", *halves(text)) < int(splits["valid"] * WORD)
        streams["valid" if is_valid else "train"].append(text)

    listed = {}
    for name, own in streams.items():
        tokens, documents = [], []
        for ids in map(encode, shuffled(own, seed) if shuffle else own):
            documents.append((len(tokens), len(ids)))
            tokens += ids
        while seq_len and len(tokens) % seq_len:
            tokens.append(pad)
        size = shard_tokens // seq_len * seq_len if seq_len else shard_tokens
        listed[name] = []
        for start in range(0, len(tokens), size):
            array, file = np.array(tokens[start : start + size], dtype), io.BytesIO()
            np.save(file, array.reshape(-1, seq_len) if seq_len else array)
            here = [document for document in documents if start <= document[0] < start + size]
            listed[name].append(
                {
                    "arrays": {"input_ids": sha256(file.getvalue())},
                    "starts": ints([position for position, _ in here]),
                    "lengths": ints([length for _, length in here]),
                }
            )
    return sha256(json.dumps(listed, sort_keys=True, separators=(",", ":")).encode())
