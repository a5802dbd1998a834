"""Racing callers get the limit: no more and no less."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from tidegate import Concurrency

from .kinds import TIMED


def passes_on_two_threads(limiter, tries):
    with ThreadPoolExecutor(2) as pool:
        return sum(
            pool.map(lambda n: sum(limiter.try_acquire() for _ in range(n)), [tries // 2] * 2)
        )


@pytest.fixture(scope="module")
def workers():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_exactly_the_limit_passes_over_threads_and_processes(build, store, workers):
    if store is None:
        pytest.skip("private state does not reach another process")
    limiters = [build(kind, 100) for kind in TIMED]
    tries = 10_000 // len(limiters) // 4
    for limiter in limiters:
        elsewhere = [workers.submit(passes_on_two_threads, limiter, tries) for _ in range(3)]
        here = passes_on_two_threads(limiter, tries)
        assert here + sum(future.result() for future in elsewhere) == 100, limiter


def hold_until_told(limiter, pipe):
    with limiter:
        pipe.send("held")
        pipe.recv()
    pipe.recv()


def test_a_permit_released_in_another_process_is_noticed(build, store, crowd):
    if store is None:
        pytest.skip("private state does not reach another process")
    context, limiter = multiprocessing.get_context("spawn"), build(Concurrency, 1, clock=None)
    ours, theirs = context.Pipe()
    holder = context.Process(target=hold_until_told, args=(limiter, theirs), daemon=True)
    holder.start()
    ours.recv()
    with pytest.raises(RuntimeError):
        limiter.release()
    waiter = crowd.acquire(limiter)
    assert not waiter.done()
    ours.send("release")
    waiter.result(30)
    assert crowd.longest_sleep < 0.05
    ours.send("exit")
    holder.join()
    limiter.release()
