import tempfile
from functools import partial

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.exchange.repartition import Repartitioner
from tokenloom.executors.base import InlineExecutor
from tokenloom.progress import Reporter
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment


class Unruly(InlineExecutor):
    """Runs every task twice, and the last one first."""

    def run(self, tasks):
        for position, task in reversed(list(enumerate(tasks))):
            task()
            yield position, task()


def table_of(rows):
    return pa.Table.from_pylist(rows, pa.schema({"group": pa.int64(), "id": pa.int64()}))


@given(
    data=st.data(),
    groups=st.integers(2, 600),
    fan_out=st.sampled_from([2, 3, 7, 256]),
    task_bytes=st.integers(1, 5000),
)
def test_every_row_reaches_its_group_once(data, groups, fan_out, task_bytes):
    labels = data.draw(st.lists(st.integers(0, groups - 1), max_size=50))
    rows = [{"group": group, "id": n} for n, group in enumerate(labels)]
    producers = [partial(table_of, rows[start : start + 7]) for start in range(0, 50, 7)]
    with tempfile.TemporaryDirectory() as folder:
        repartition = Repartitioner(Unruly(), Location(folder), fan_out, task_bytes, Reporter())
        found = [
            (group, read().to_pylist())
            for group, read in repartition(producers, "group", groups, "x")
        ]
    assert found == [(g, [row for row in rows if row["group"] == g]) for g in sorted(set(labels))]


def test_requests_in_each_pass_grow_with_the_tasks_and_not_their_square(monkeypatch):
    view, reads = Segment.view, []
    monkeypatch.setattr(Segment, "view", lambda self: reads.append(self.location.url) or view(self))
    for tasks in (16, 64):
        rows = [{"group": n % tasks, "id": n} for n in range(1024)]
        repartition = Repartitioner(InlineExecutor(), Location.of("."), 4, 20_000, Reporter())
        for _, read in repartition([partial(table_of, rows)] * tasks, "group", tasks, str(tasks)):
            read()
        passes = {url.split("/")[-2] for url in reads}
        assert len(passes) == {16: 2, 64: 3}[tasks]
        assert len(reads) == len(passes) * 4 * tasks
        reads.clear()
