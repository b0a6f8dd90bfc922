"""Connected components of a graph that fits in memory."""

from tokenloom.arrays import Ints
from tokenloom.kernels.compile import inner, kernel


@kernel
def join(parents: Ints, ones: Ints, others: Ints) -> None:
    """Add edges to a forest. Afterwards each node's parent is the lowest of its component."""
    for edge in range(len(ones)):
        one, other = _root(parents, ones[edge]), _root(parents, others[edge])
        parents[max(one, other)] = min(one, other)
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]


@inner
def _root(parents: Ints, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
