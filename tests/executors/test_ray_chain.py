import pytest


@pytest.mark.slow  # It imports Ray Data.
def test_steps_need_the_gpus_that_their_shares_fit_on():
    from tokenloom.executors.ray_chain import gpus_needed

    assert gpus_needed([0.55, 0.34, 0.11]) == 1
    assert gpus_needed([0.6, 0.6, 0.6]) == 3
    assert gpus_needed([2, 0.25]) == 2.25
