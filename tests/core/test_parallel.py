"""Ordered execution on threads, and settings that concurrent calls share."""

import os
import subprocess
import sys
import threading
import time
import weakref
from contextvars import ContextVar
from functools import partial

import numpy as np
import pytest

from aerosolcast.core.parallel import BoundedExecutor, run_ordered

OVERLAPPING_BLAS_LIMITS_SCRIPT = """
import threading

import numpy
import threadpoolctl

from aerosolcast.core.parallel import limit_blas_threads

def get_thread_counts():
    return [library["num_threads"] for library in threadpoolctl.threadpool_info()]

def hold_limit():
    with limit_blas_threads():
        has_entered.set()
        may_exit.wait()

initial_counts = get_thread_counts()
has_entered, may_exit = threading.Event(), threading.Event()
thread = threading.Thread(target=hold_limit, daemon=True)
with limit_blas_threads():
    thread.start()
    has_entered.wait()
assert set(get_thread_counts()) <= {1}
may_exit.set()
thread.join()
assert get_thread_counts() == initial_counts
"""


def return_after(value, seconds):
    time.sleep(seconds)
    return value


def raise_value_error():
    raise ValueError("the call failed")


def test_run_ordered_yields_results_in_submission_order():
    calls = [partial(return_after, index, 0.02 * (3 - index)) for index in range(4)]
    assert list(run_ordered(calls, thread_count=4, prefetch_count=0)) == [0, 1, 2, 3]


@pytest.mark.parametrize(("thread_count", "prefetch_count"), [(1, 1), (2, 0), (3, 2)])
def test_run_ordered_bounds_the_calls_in_flight(thread_count, prefetch_count):
    created_indices = []

    def iter_calls():
        for index in range(20):
            created_indices.append(index)
            yield partial(int, index)

    results = run_ordered(iter_calls(), thread_count, prefetch_count)
    in_flight_counts = [len(created_indices) - index for index in results]
    assert max(in_flight_counts) == thread_count + prefetch_count


def test_run_ordered_releases_the_arguments_of_finished_calls():
    references = []

    def create_call():
        array = np.zeros(1)
        references.append(weakref.ref(array))
        return partial(len, array)

    results = run_ordered((create_call() for _ in range(9)), thread_count=1, prefetch_count=1)
    for _ in range(5):
        next(results)
    assert [reference() for reference in references[:2]] == [None, None]


def test_run_ordered_runs_a_single_call_on_the_calling_thread():
    assert list(run_ordered([threading.get_ident], 2, 1)) == [threading.get_ident()]


def test_run_ordered_passes_context_variables_to_its_threads():
    variable = ContextVar("variable")
    variable.set("value")
    assert list(run_ordered([variable.get] * 3, 2, 0)) == ["value"] * 3


def test_bounded_executor_finishes_its_calls_in_order_on_exit():
    results = []
    with BoundedExecutor(max_pending=2) as executor:
        for index in range(5):
            executor.enqueue(partial(results.append, index))
    assert results == [0, 1, 2, 3, 4]


def test_bounded_executor_raises_the_error_of_a_call():
    with pytest.raises(ValueError, match="the call failed"), BoundedExecutor(2) as executor:
        executor.enqueue(raise_value_error)


def test_overlapping_blas_limits_restore_the_thread_count():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    command = [sys.executable, "-c", OVERLAPPING_BLAS_LIMITS_SCRIPT]
    subprocess.run(command, env=environment, check=True)
