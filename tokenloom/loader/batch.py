"""A `Loader`'s batch. Other modules import PyTorch from here, to explain its absence."""

from collections.abc import Mapping
from typing import Any

import numpy as np

try:
    import torch as torch
except ImportError:
    raise ImportError(
        "tokenloom.Loader and to_torch() need PyTorch. Install tokenloom with its [torch] extra."
    ) from None


class LoadedBatch(dict[str, Any]):
    """A batch from a `Loader`: a dict of tensors, for `model(**batch, use_cache=False)`.

    It has `input_ids`, `labels` and `position_ids`, each int64 and `seq_len` wide, and any other
    arrays that steps set. `labels` are not shifted, and are -100 on padding and masked tokens.
    With `flatten`, these have one long row, and `seq_idx` and FlashAttention's keys are added.

    Attributes:
        streams: The name of each row's stream.
        rows: Each row's number in its stream, as `tokenloom trace --row` takes it.
        state: A JSON dict that resumes a `Loader` after this batch. It is the same on every rank.
    """

    streams: list[str]
    rows: list[int]
    state: dict[str, Any]

    def to(self, device: Any, non_blocking: bool = False) -> "LoadedBatch":
        """A copy with its tensors on `device`, and the same attributes.

        Lightning and Accelerate call this where it exists, and would otherwise lose those.
        """
        return self.with_values(
            {
                name: value.to(device, non_blocking=non_blocking)
                if isinstance(value, torch.Tensor)
                else value
                for name, value in self.items()
            }
        )

    def with_values(self, values: Mapping[str, Any]) -> "LoadedBatch":
        """A batch of `values`, with the same attributes."""
        batch = LoadedBatch(values)
        batch.__dict__.update(self.__dict__)
        return batch

    def __copy__(self) -> "LoadedBatch":
        # A DataLoader copies every batch, and the default copy uses the slow pickle protocol.
        return self.with_values(self)


def as_tensors(values: Mapping[str, Any]) -> dict[str, Any]:
    """The same values, with a tensor in place of each NumPy array."""
    return {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in values.items()
    }
