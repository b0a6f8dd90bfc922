"""Joins a batch's rows into one, with the boundaries that FlashAttention takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.dataset.manifest import IGNORED
from tokenloom.errors import JobError


def flattened(
    batch: Mapping[str, NDArray[Any]], keep: NDArray[np.bool_] | None = None
) -> dict[str, Any]:
    """The batch as transformers' `DataCollatorWithFlattening` makes it from the same sequences.

    A sequence begins wherever `position_ids` is 0. `keep` marks the tokens to keep, by default all.
    """
    shape = batch["input_ids"].shape
    # A batch of nothing but padding keeps that, since every rank must take its step.
    keep = np.ones(shape, bool) if keep is None or not keep.any() else keep.reshape(shape)
    for name, array in batch.items():
        if array.shape != shape:
            raise JobError(
                f"flatten: {name} has rows of {array.shape[1]:,} and the tokens of {shape[1]:,}, "
                "so they cannot be joined alike. Leave out flatten."
            )
    flat: dict[str, Any] = {name: array[keep][None] for name, array in batch.items()}
    starts = np.flatnonzero(flat["position_ids"] == 0)
    flat["labels"][0, starts] = IGNORED  # Or the end of one sequence would predict the next.
    edges = np.append(starts, flat["labels"].size).astype(np.int32)
    longest = int(np.diff(edges).max())
    bounds = {"cu_seq_lens_q": edges, "cu_seq_lens_k": edges}
    # Convolutions and recurrent layers, as in LFM2 and Mamba, start afresh where this changes.
    sequences = np.repeat(np.arange(len(starts), dtype=np.int32), np.diff(edges))
    flat.setdefault("seq_idx", sequences[None])
    return flat | bounds | {"max_length_q": longest, "max_length_k": longest}
