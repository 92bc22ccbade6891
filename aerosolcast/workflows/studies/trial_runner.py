"""Run trials in this process, or one on each worker of the active dask client."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from aerosolcast.core.parallel import get_active_client, suppress_large_graph_warning

# TensorFlow already uses every core, so a process trains one network at a time.
_TRAINING_LOCK = threading.Lock()

type _WorkerAddress = str | None  # None lets the scheduler choose.


class TrialRunner:
    """Runs a function of `shared_data` and a job, for many jobs.

    Args:
        shared_data: What all trials read. It is sent to the cluster once.
    """

    def __init__(self, shared_data: Any) -> None:
        self._shared_data = shared_data
        self._client = get_active_client()

    @property
    def concurrency(self) -> int:
        """The number of trials that can run at once."""
        return len(self._list_workers())

    def run_jobs[Job, Result](
        self, function: Callable[[Any, Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[Job, Result]]:
        """Yield each job with `function(shared_data, job)`, in order of completion.

        A job is taken from `jobs` only when it can start, so a generator can enforce a deadline.
        """
        if self._client is not None:
            yield from self._run_on_cluster(function, iter(jobs))
            return
        for job in jobs:
            yield job, _run_exclusively(function, self._shared_data, job)

    def _run_on_cluster[Job, Result](
        self, function: Callable[[Any, Job], Result], pending_jobs: Iterator[Job]
    ) -> Iterator[tuple[Job, Result]]:
        from distributed import wait

        running: dict[Any, tuple[Job, _WorkerAddress]] = {}  # By future.
        while True:
            idle_workers = self._list_idle_workers([worker for _, worker in running.values()])
            # The workers come first, so that zip takes no job for which there is no worker.
            for worker, job in zip(idle_workers, pending_jobs, strict=False):
                running[self._submit_job(function, job, worker)] = (job, worker)
            if not running:
                return
            for future in wait(list(running), return_when="FIRST_COMPLETED").done:
                job, _ = running.pop(future)
                yield job, future.result()

    def _submit_job(self, function: Callable[..., Any], job: Any, worker: _WorkerAddress) -> Any:
        """Return the future of a job, which moves to another worker if `worker` dies."""
        placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self._client.submit(
            _run_exclusively, function, self._shared_future, job, pure=False, **placement
        )

    def _list_workers(self) -> list[_WorkerAddress]:
        """Return at least one entry: a cluster with no workers yet needs a job to scale up."""
        addresses = list(self._client.nthreads()) if self._client else []
        return addresses or [None]

    def _list_idle_workers(self, busy_workers: list[_WorkerAddress]) -> list[_WorkerAddress]:
        """Return the workers without a job, less one for each job whose worker has gone."""
        workers = self._list_workers()
        free_slot_count = max(len(workers) - len(busy_workers), 0)
        return [worker for worker in workers if worker not in busy_workers][:free_slot_count]

    @cached_property
    def _shared_future(self) -> Any:
        """The shared data as a task. Scattered data could not be restored after a worker dies."""
        with suppress_large_graph_warning():
            return self._client.submit(_get_argument, self._shared_data, pure=False)


def _get_argument[T](argument: T) -> T:
    return argument


def _run_exclusively[Job, Result](
    function: Callable[[Any, Job], Result], shared_data: Any, job: Job
) -> Result:
    with _TRAINING_LOCK:
        return function(shared_data, job)
