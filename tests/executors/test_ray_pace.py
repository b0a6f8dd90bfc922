import heapq

import pytest

from tokenloom.executors.ray_pace import Load, Paces, places_for


def finish_time(items, seconds_of_nodes, avoids):
    """When four actors on each node are done, if each takes an item whenever it is idle and may."""
    actors = [node for node in seconds_of_nodes for _ in range(4)]
    paces, busy, now = Paces(), [], 0
    while items or busy:
        working = {actor for _, actor in busy}
        loads = [Load(node, number in working) for number, node in enumerate(actors)]
        places = places_for(loads, items, paces.slow_nodes() if avoids else {})
        for number in [n for n, room in enumerate(places) if room and n not in working][:items]:
            heapq.heappush(busy, (now + seconds_of_nodes[actors[number]], number))
            items -= 1
        now, number = heapq.heappop(busy)
        paces.add(actors[number], seconds_of_nodes[actors[number]])
    return now


@pytest.mark.parametrize("items", [600, 630, 660, 690])
def test_a_slow_node_works_but_is_not_waited_for(items):
    nodes = dict.fromkeys("abcdefg", 1) | {"slow": 5}
    ideal = items / (28 + 4 / 5)
    assert finish_time(items, nodes, avoids=True) <= ideal + 1.2
    assert finish_time(items, nodes, avoids=True) <= finish_time(items, nodes, avoids=False)


def test_slow_actors_take_the_last_blocks_if_no_other_is_left():
    assert places_for([Load("slow", 0), Load("fast", 0)], 1, {"slow": 5}) == [0, 1]
    assert places_for([Load("slow", 0)], 1, {"slow": 5}) == [1]
