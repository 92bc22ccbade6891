"""Where work runs: on this machine's threads, or on the workers of a dask.distributed cluster."""

import operator
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from itertools import chain, islice
from typing import Any

from threadpoolctl import threadpool_limits

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option

_CONNECT_TIMEOUT_SECONDS = 10
_MAX_LOCAL_JOBS = 4  # A forecasting job holds up to 0.5 GB, and a laptop must fit them all.


@contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[None]:
    """Send dask's work to the scheduler at `address` within the block. None changes nothing."""
    if address is None:
        yield
        return
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            t"{Option('scheduler', address)}: no dask scheduler answers ({error}).",
            remedy="Start one with `dask scheduler`, or leave the option out.",
        ) from error
    with client:
        yield


def get_active_client() -> Any:
    """Return the default `distributed.Client`, or None if there is none."""
    # No client can exist before distributed is imported, and importing it is slow.
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def get_thread_count(max_cores: int = sys.maxsize) -> int:
    """Return how many tasks can run at once.

    That is the active cluster's thread count, or else dask's `num_workers` setting, or else the
    number of cores. `max_cores` limits only the last, so that the user's own setting prevails.
    """
    if client := get_active_client():
        return max(sum(client.nthreads().values()), 1)
    import dask.system

    return dask.config.get("num_workers", None) or min(dask.system.CPU_COUNT, max_cores)


def get_job_count() -> int:
    """Return how many forecasting jobs may run at once."""
    return get_thread_count(_MAX_LOCAL_JOBS)


def run_as_dask_task[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)`, computed on the active cluster or else on this thread."""
    import dask

    with suppress_large_graph_warning():
        task = dask.delayed(function)(*arguments)
        scheduler = None if get_active_client() else dask.get
        return task.compute(scheduler=scheduler)


def run_ordered[Result](
    calls: Iterable[Callable[[], Result]], thread_count: int, prefetch_count: int
) -> Iterator[Result]:
    """Run `calls` on a thread pool, and yield their results in order.

    A single call runs on the caller's thread, where a network may use every core.

    Args:
        calls: Functions without arguments. They are consumed lazily, on the caller's thread.
        thread_count: The number of calls that run at once.
        prefetch_count: The number of further calls that may wait for a thread. This bounds memory.
    """
    remaining_calls = iter(calls)
    first_calls = deque(islice(remaining_calls, 2))
    # `map` submits one call more than its buffer size before it waits for a result.
    buffer_size = thread_count + prefetch_count - 1
    is_serial = len(first_calls) == 1 or buffer_size == 0
    # A call may hold large arrays, so `first_calls` must not keep it alive after it has run.
    all_calls = chain((first_calls.popleft() for _ in range(len(first_calls))), remaining_calls)
    if is_serial:
        yield from map(operator.call, all_calls)
        return
    calls_in_context = (partial(copy_context().run, call) for call in all_calls)
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(operator.call, calls_in_context, buffersize=buffer_size)


class BoundedExecutor(ThreadPoolExecutor):
    """One background thread that runs calls in order, with a bounded queue.

    Use it where the caller produces calls as it goes and must wait for them at chosen points.
    `run_ordered` suits calls that can be given as an iterable. Leaving the `with` block waits for
    the pending calls, or cancels them if the block raised.

    Args:
        max_pending: The number of unfinished calls beyond which `enqueue` blocks.
    """

    def __init__(self, max_pending: int) -> None:
        super().__init__(max_workers=1)
        self._max_pending = max_pending
        self._pending_futures = deque[Future[Any]]()

    def enqueue(self, call: Callable[[], Any]) -> None:
        """Submit `call`, and wait until at most `max_pending` calls are unfinished."""
        self._pending_futures.append(self.submit(call))
        self._wait_until_pending(self._max_pending)

    def drain(self) -> None:
        """Wait for every pending call, and raise the first error among them."""
        self._wait_until_pending(0)

    def _wait_until_pending(self, max_count: int) -> None:
        while len(self._pending_futures) > max_count:
            self._pending_futures.popleft().result()

    def __exit__(self, error_type: Any, error: Any, traceback: Any) -> None:
        has_failed = error_type is not None
        self.shutdown(cancel_futures=has_failed)
        if not has_failed:
            self.drain()


class _SharedSetting:
    """A reference-counted context manager for a setting of the whole process.

    Calls may overlap on several threads. The first to enter applies the setting, and the last to
    leave restores it. Both steps run on a dedicated thread, because threadpoolctl lets only the
    thread that set a limit restore it.

    Args:
        create_context: Returns the context manager that applies and restores the setting.
    """

    def __init__(self, create_context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._create_context = create_context
        self._exit_stack = ExitStack()
        self._reference_count = 0
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        self._acquire()
        try:
            yield
        finally:
            self._release()

    def _acquire(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._executor = ThreadPoolExecutor(max_workers=1)
                self._executor.submit(self._apply).result()
            self._reference_count += 1

    def _release(self) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                with self._executor:
                    self._executor.submit(self._exit_stack.close).result()

    def _apply(self) -> None:
        self._exit_stack.enter_context(self._create_context())


def _raise_large_graph_threshold() -> AbstractContextManager[Any]:
    import dask

    if not get_active_client():
        return dask.config.set({})
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"})


# Tasks carry their arrays on purpose, so that the scheduler can rerun those of a dead worker.
suppress_large_graph_warning = _SharedSetting(_raise_large_graph_threshold)
# Other threads already fill the cores, and BLAS's threads would spin between small products.
limit_blas_threads = _SharedSetting(partial(threadpool_limits, limits=1, user_api="blas"))
