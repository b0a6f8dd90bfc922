"""What becomes of a document that is longer than a row, under `best_fit` and `pad`."""

import numpy as np
import pyarrow as pa

from tokenloom.arrays import to_numpy, with_columns
from tokenloom.config.pack import PackConfig
from tokenloom.stages.encode.named_arrays import UNMASKED
from tokenloom.stages.order.tables import Fate


def apply_overflow(table: pa.Table, pack: PackConfig) -> pa.Table:
    """Drop or shorten the documents. `lost` is how many tokens each is cut short by."""
    length, fate, head = (to_numpy(table[name]) for name in ("length", "fate", "untrained_head"))
    seq_len, beyond = pack.seq_len or 0, to_numpy(table["beyond"])
    is_long = (fate == Fate.kept) & ((length > seq_len) | (beyond > 0))
    if pack.overflow == "truncate":
        kept, verdict = np.minimum(length, seq_len), Fate.nothing_to_train_on
        dropped = is_long & (head >= kept)
    else:
        tail = length % seq_len
        kept, verdict = length - tail * (is_long & (tail < pack.min_tail)), Fate.too_long
        # To split a masked document would part an answer from its question.
        whole = pack.overflow == "drop" or bool(pack.widths)
        dropped = is_long & (whole | ((pack.overflow == "auto") & (head != UNMASKED)))
    fate = np.where(dropped, np.uint8(verdict), fate)
    return with_columns(table, fate=fate, length=kept, lost=length - kept + beyond)
