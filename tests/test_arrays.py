import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.arrays import copy_runs, groups_of, offsets_of, rank_in_group


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=20))
def test_runs_are_copied_as_slices_would_be(runs):
    values = np.arange(100, dtype=np.uint16) * 300
    starts, lengths = np.array(runs, np.int64).reshape(-1, 2).T
    offsets = offsets_of(lengths)
    target = np.empty(offsets[-1], np.uint16)
    copy_runs(target, offsets[:-1], values, starts, lengths)
    assert target.tolist() == [v for start, n in runs for v in values[start : start + n]]


@given(st.lists(st.integers(0, 255)))
def test_groups_hold_the_positions_of_each_label(labels):
    expected = [
        (v, [n for n, label in enumerate(labels) if label == v]) for v in sorted(set(labels))
    ]
    assert [(v, rows.tolist()) for v, rows in groups_of(np.array(labels, np.uint8))] == expected


@given(st.lists(st.integers(1, 5), min_size=1))
def test_ranks_start_again_in_each_group(sizes):
    expected = [rank for size in sizes for rank in range(size)]
    assert rank_in_group(np.array(expected) == 0).tolist() == expected
