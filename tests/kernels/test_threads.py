from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from gcnkit.kernels import threads
from gcnkit.kernels.threads import ParallelKernel, split_range


@pytest.fixture(scope="module")
def count_visits():
    """Counts how often each item is visited. It has no file, and so nowhere to be cached."""
    scope = {"split_range": split_range, "__name__": __name__}
    source = (
        "def count_visits(thread, thread_count, counts):\n"
        "    for item in range(*split_range(thread, thread_count, len(counts))):\n"
        "        counts[item] += 1\n"
    )
    exec(source, scope)
    kernel = ParallelKernel(scope["count_visits"])

    def run_kernel(thread_count, size):
        counts = np.zeros(size, np.int64)
        kernel(thread_count, counts)
        return counts.tolist()

    return run_kernel


@pytest.mark.parametrize("thread_count", [1, 2, 3, 64])
@pytest.mark.parametrize("size", [0, 1, 5, 1000])
def test_parallel_kernel_visits_each_item_once(count_visits, thread_count, size):
    assert count_visits(thread_count, size) == [1] * size


def test_kernel_runs_serially_while_pool_is_locked(count_visits):
    with threads._pool_lock:
        assert count_visits(4, 10) == [1] * 10


def test_kernel_accepts_concurrent_callers(count_visits):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count_visits, [2] * 60, [5000] * 60)) == [[1] * 5000] * 60


def test_kernel_restores_numba_thread_count(count_visits):
    threads.get_launcher_address()
    previous = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        count_visits(2, 10)
        assert numba.get_num_threads() == 1
    finally:
        numba.set_num_threads(previous)
