import heapq

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.executors.ray_pace import IDLE_SECONDS, Demand, ItemBlocks, Load, Outlook, assign


def finish_time(items, seconds_of_nodes):
    """When four actors on each node are done. The driver queues a few blocks for each at a time."""
    nodes = [node for node in seconds_of_nodes for _ in range(4)]
    blocks = ItemBlocks(range(items), len(nodes), can_grow=True)
    ends = [[] for _ in nodes]  # When each actor will be done with each of its blocks.
    events = []
    queued = now = 0
    while True:
        while queued + len(events) < 7 * len(nodes) and blocks.next():
            queued += 1
        loads = [Load(node, len(own)) for node, own in zip(nodes, ends, strict=True)]
        for actor in assign(loads, queued, blocks.outlook()):
            ends[actor].append(max([now, *ends[actor]]) + seconds_of_nodes[nodes[actor]])
            assert len(ends[actor]) <= 2
            heapq.heappush(events, (ends[actor][-1], actor))
            queued -= 1
        if not events:
            assert not queued
            return now
        now, actor = heapq.heappop(events)
        ends[actor].pop(0)
        blocks.answered([], 1, seconds_of_nodes[nodes[actor]], nodes[actor])


@pytest.mark.parametrize(
    ("items", "slowdown"), [(600, 5), (630, 5), (660, 5), (690, 5), (300, 5), (1400, 20)]
)
def test_a_slow_node_works_but_is_not_waited_for(items, slowdown):
    nodes = dict.fromkeys("abcdefg", 1) | {"slow": slowdown}
    assert finish_time(items, nodes) <= items / (28 + 4 / slowdown) + 1.2


def test_slow_actors_take_the_last_blocks_if_no_other_is_left():
    outlook = Outlook(slow_nodes={"slow": 5})
    assert assign([Load("slow", 0), Load("fast", 0)], 1, outlook) == [1]
    assert assign([Load("slow", 0)], 1, outlook) == [0]


@given(st.lists(st.tuples(st.integers(0, 70), st.integers(0, 9))))
def test_a_job_keeps_as_many_actors_as_it_needed_in_the_last_minute(steps):
    demand = Demand()
    seen = []
    now = 0
    for seconds, actors in steps:
        now += seconds
        seen.append((now, actors))
        assert demand.peak(now, actors) == max(n for then, n in seen if now - then <= IDLE_SECONDS)
