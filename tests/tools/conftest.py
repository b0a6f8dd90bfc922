import pytest

from tokenloom.executors import choose, local


@pytest.fixture
def on_two_workers(monkeypatch):
    """Makes any work repay two processes. Returns the tasks that they have been sent."""
    sent, attempt = [], local.LocalExecutor._attempt

    def counted(self, call, item, pickled):
        sent.append(item)
        return attempt(self, call, item, pickled)

    monkeypatch.setattr(choose, "LOCAL_SECONDS", 0)
    monkeypatch.setattr(choose, "cores", lambda: 2)
    monkeypatch.setattr(local.LocalExecutor, "_attempt", counted)
    monkeypatch.setattr("tokenloom.tools.entries.is_ray_running", lambda: False)
    monkeypatch.setattr(choose, "is_ray_running", lambda: False)
    return sent
