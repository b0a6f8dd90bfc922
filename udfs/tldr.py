"""Makes the row of a post and its summary. See jobs/README.md."""

from typing import Any

import numpy as np

import tokenloom

_START = "<|startoftext|>"
_MARKER = "TL;DR:"


def summary_row(
    text: str,
    label: Any,
    tokenizer: Any,
    length: int = 550,
    prompt_length: int = 500,
    post_length: int = 493,
    attention_mask: bool = False,
) -> tokenloom.Document:
    """The arrays of a post and its summary. The post is cut until `TL;DR:` and EOS fit the prompt.

    With `attention_mask`, the arrays are `input_ids` and `attention_mask`, for padding on the left.
    """
    if not isinstance(label, str) or not label.strip():
        return tokenloom.Document(drop="no_summary")
    post = tokenizer.encode(text.partition(_MARKER)[0])
    # Text that is decoded and joined to more can tokenize differently, so each cut is tried.
    for kept in range(min(len(post), post_length), -1, -1):
        query = f"{_START}{tokenizer.decode(post[:kept]).strip()}\n{_MARKER}"
        if len(prompt := tokenizer.encode(query)) < prompt_length:
            break
    else:
        raise tokenloom.TokenloomError(f"{_MARKER} alone overflows prompt_length. Raise it")

    whole = f"{query} {label}"
    ids, _, ends = tokenizer.encode_with_offsets(whole)
    is_summary = np.asarray(ends)[: length - 1] > len(query) + 1
    if not is_summary.any():
        return tokenloom.Document(drop="no_room_for_summary")
    is_cut = {"post_cut": kept < len(post), "summary_cut": len(ids) >= length}
    notes = [note for note in is_cut if is_cut[note]]
    eos = np.array([tokenizer.eos], tokenizer.dtype)
    ids = np.append(ids[: length - 1], eos)
    if attention_mask:
        arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    else:
        mask = np.append(is_summary, True)
        arrays = {"pretrain_ids": ids, "prompt_ids": np.append(prompt, eos), "loss_mask": mask}
    return tokenloom.Document(whole, arrays=arrays, notes=notes)
