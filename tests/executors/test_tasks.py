from hypothesis import given
from hypothesis import strategies as st

from tokenloom.executors.ray_pace import TaskBlocks, share_out


def shares(items, cores, can_grow):
    return [range(items)[some] for some in share_out(items, cores, can_grow)]


@given(st.integers(0, 3000), st.integers(1, 2000), st.booleans())
def test_every_item_is_in_one_task_and_the_last_ones_go_singly(items, cores, can_grow):
    tasks = shares(items, cores, can_grow)
    assert [item for task in tasks for item in task] == list(range(items))
    assert all(len(task) == 1 for task in tasks[-2 * cores :])


def test_only_a_machine_that_cannot_grow_groups_a_small_jobs_items():
    assert [len(shares(100, 2, can_grow)[0]) for can_grow in (False, True)] == [4, 1]


def test_a_vast_job_has_no_more_tasks_than_a_driver_can_hold():
    assert len(shares(480_000, 1000, can_grow=True)) <= 16_384


@given(st.integers(0, 60), st.randoms(use_true_random=True))
def test_every_task_is_done_once_however_many_of_each_block_are_left(count, random):
    blocks = TaskBlocks(enumerate(range(count)))
    finished = []
    while block := blocks.next():
        done = random.randint(1, len(block))
        finished += block[:done]
        blocks.answered(block, done, random.choice([0, 0.01, 1]), "node")
    assert sorted(finished) == list(enumerate(range(count)))


def test_only_short_tasks_share_a_block():
    blocks = TaskBlocks(enumerate(range(100)))
    sizes = []
    for seconds in (1, 0.001, 0.001, 0.001, 5, 1):
        block = blocks.next()
        sizes.append(len(block))
        blocks.answered(block, len(block), seconds, "node")
    assert sizes == [1, 1, 2, 4, 8, 1]
