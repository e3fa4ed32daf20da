import threading

import pytest
from threadpoolctl import threadpool_info

from imgpca.runtime.threads import ordered_map, single_threaded_blas


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_results_keep_their_order_when_a_later_task_ends_first():
    second_done = threading.Event()

    def task(number):
        if number == 0:
            assert second_done.wait(10)
        second_done.set()
        return number

    assert list(ordered_map(task, range(20), 3)) == list(range(20))


def test_interleaved_guards_restore_blas():
    before = blas_threads()
    first, second = single_threaded_blas(), single_threaded_blas()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert set(blas_threads()) <= {1}
    second.__exit__(None, None, None)
    assert blas_threads() == before


def test_an_error_in_a_task_releases_blas():
    before = blas_threads()
    with pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda number: 1 / number, [1, 0, 2], 2))
    assert blas_threads() == before
