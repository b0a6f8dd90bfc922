"""Runs a Ray dataset so that its actors end with the run, whatever they are doing.

After Ctrl-C or an error, Ray Data's own executor lets a busy actor finish. So a step that never
returns would keep its CPU or GPU for as long as the driver lives, which in a notebook may be days.
"""

import threading
from typing import Any

import ray
import ray.data
from ray.data._internal.execution.streaming_executor import StreamingExecutor
from ray.data._internal.logical.optimizers import get_execution_plan

_SECONDS_TO_STOP = 2.0


def last_operator(dataset: ray.data.Dataset) -> Any:
    """The end of the dataset's physical plan.

    Call it before making the `Execution`, after which planning turns Ray Data's logging back on.
    """
    return get_execution_plan(dataset._logical_plan)[0].dag


class Execution(StreamingExecutor):  # type: ignore[misc]
    """The thread that runs Ray Data's scheduling loop, from `execute` until `shutdown`."""

    _is_stopping = False

    def shutdown(self, force: bool = True, exception: Exception | None = None) -> None:
        """Kill the actors, even if Ray Data asks without `force`."""
        self._is_stopping = True
        if self.is_alive() and threading.current_thread() is not self:
            self.join(_SECONDS_TO_STOP)
        super().shutdown(True, exception)

    def _scheduling_loop_step(self, topology: Any) -> bool:
        if not self._is_stopping:
            return super()._scheduling_loop_step(topology)
        # Ray kills the actors first, and may then tell the user that their tasks will be retried.
        for operator in topology:
            for task in operator.get_active_tasks():
                ray.cancel(task.get_waitable())
        return False
