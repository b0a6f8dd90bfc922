import pytest


@pytest.fixture(autouse=True)
def on_the_fast_path(fast_path_for_tiny_jobs):
    """These tests compare tokens with the reference's, which a tiny job would otherwise use itself."""
