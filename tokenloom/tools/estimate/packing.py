"""The rows that a stream's documents will fill."""

import numpy as np

from tokenloom.arrays import Array, Ints
from tokenloom.config.job import Job
from tokenloom.config.pack import PackConfig
from tokenloom.sinks.pack import shard_size
from tokenloom.sinks.rows import arrange
from tokenloom.tools.estimate.choosing import total
from tokenloom.tools.estimate.flows import REPLICATES, Flow

_TRIES, _PACKED = 40, 2**13
"""How many of the replicates `best_fit` is tried on, and the most documents in a try."""


def stream_counts(job: Job, flows: list[Flow], rng: np.random.Generator) -> dict[str, Array]:
    """The keys of a stream in `info`."""
    names = "documents", "tokens", "pieces", "cut", "truncated", "truncated_tokens"
    counts = {name: total(flows, name).round() for name in names}
    tokens, row = counts["tokens"] * (counts["documents"] > 0), job.pack.seq_len or 1
    rows = np.ceil(tokens / row)
    if job.pack.kind == "pad":
        rows = np.maximum(rows, counts["pieces"])
    elif job.pack.kind == "best_fit":
        tried = [_padding(flows, job.pack, number, rng) for number in range(_TRIES)]
        padding = np.resize(tried, REPLICATES)
        rows = np.maximum(rows, ((tokens + padding) / row).round())
    unfilled = rows * row - tokens
    if job.pack.end_to_end:  # Where the last row ends is anyone's guess.
        unfilled[0] = unfilled.mean().round()
    return {
        "documents": counts.pop("documents"),
        **counts,
        "tokens": tokens,
        "rows": rows * bool(job.pack.seq_len),
        "padding": unfilled,
        "shards": np.ceil(rows * row / shard_size(job.shard_tokens, job.pack.seq_len)),
    }


def _padding(
    flows: list[Flow], pack: PackConfig, replicate: int, rng: np.random.Generator
) -> float:
    """Runs the real packer on documents drawn from the sample by their weights."""
    documents, row = total(flows, "documents")[replicate], pack.seq_len or 1
    if not (count := min(round(documents), _PACKED)):
        return 0
    weights = np.concatenate([_weights(flow, replicate) for flow in flows])
    points = (np.arange(count) + rng.random()) * (weights.sum() / count)
    lengths: Ints = np.concatenate([flow.lengths for flow in flows])
    # A piece that fills its row has no say in the rest.
    tails = (lengths[np.searchsorted(np.cumsum(weights)[:-1], points, "right")] - 1) % row + 1
    rows = arrange(tails, pack, None)["position"][-1] // row + 1
    # The last row is half empty on average, and it comes once, however many documents there are.
    return max((rows - 0.5) * row - tails.sum(), 0) * documents / count + row / 2


def _weights(flow: Flow, replicate: int) -> Array:
    weights = flow.weights * flow.factors[replicate, flow.probes]
    return weights * (flow["documents"][replicate] / max(weights.sum(), 1e-9))
