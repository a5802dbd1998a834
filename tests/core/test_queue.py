"""The wait queue under load, on real time, and behind event loops that cannot run."""

import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median

import pytest

from tests.conformance.crowd import PATIENCE, queued_units, until
from tidegate import AllOf, Concurrency, FixedWindow, LeakyBucket, SlidingLog, TokenBucket


@pytest.fixture(params=["asyncio", "uvloop"])
def runner(request):
    with asyncio.Runner(loop_factory=pytest.importorskip(request.param).new_event_loop) as runner:
        yield runner


async def queue_up(limiter, size, order):
    async def wait(number):
        async with limiter:
            order.append(number)

    tasks = [asyncio.create_task(wait(number)) for number in range(size)]
    await asyncio.sleep(0)
    return tasks


def test_a_grant_wakes_one_waiter_however_many_wait(crowd):
    limiter = Concurrency(1)
    limiter.acquire()
    waiters = [crowd.acquire(limiter) for _ in range(200)]
    start, crowd.sleeps = time.monotonic(), 0
    for waiter in waiters:
        limiter.release()
        waiter.result(PATIENCE)
    # The next in line is told that it is the head, and the head also looks once a second.
    assert crowd.sleeps <= len(waiters) + (time.monotonic() - start) + 1


def test_time_is_linear_in_the_number_of_waiters():
    async def seconds_each(size):
        limiter, order = Concurrency(1), []
        limiter.acquire()
        start = time.thread_time()
        tasks = await queue_up(limiter, size, order)
        limiter.release()
        await tasks[-1]
        assert order == list(range(size))
        return (time.thread_time() - start) / size

    gc.disable()
    try:
        assert asyncio.run(seconds_each(100_000)) < 4 * asyncio.run(seconds_each(10_000))
    finally:
        gc.enable()


def test_a_manual_clock_wakes_only_those_whose_turn_it_is(clock):
    async def main():
        order = []
        tasks = await queue_up(LeakyBucket(1, 10_000, clock=clock), 10_000, order)
        for number, task in enumerate(tasks):
            await task
            assert len(order) == number + 1
            clock.advance(1)

    asyncio.run(main())


def test_tasks_are_granted_in_order_on_real_time(runner):
    async def main():
        order, start = [], time.monotonic()
        await asyncio.wait(await queue_up(TokenBucket(2000, 10), 210, order))
        assert order == list(range(210))
        assert time.monotonic() - start >= 0.1

    runner.run(main())


def test_a_stalled_loop_does_not_bunch_grants(clock, runner):
    async def main():
        order = []
        tasks = await queue_up(SlidingLog(2, 1, clock=clock), 10, order)
        clock.advance(100)
        await tasks[3]
        await asyncio.sleep(0.01)
        assert order == [0, 1, 2, 3]

    runner.run(main())


def test_a_waiting_task_does_not_block_its_loop_and_obeys_asyncio_timeout(runner):
    async def main():
        limiter = FixedWindow(1, 600)
        limiter.hit()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await limiter.acquire_async()
        assert queued_units(limiter) == 0

    runner.run(main())


@pytest.mark.parametrize("fate", ["stopped", "closed"])
def test_the_waiters_of_a_loop_that_cannot_run_are_overtaken(runner, crowd, capfd, caplog, fate):
    limiter, order = Concurrency(1), []
    limiter.acquire()
    loop = runner._loop_factory()
    tasks = loop.run_until_complete(queue_up(limiter, 50, order))
    if fate == "closed":
        loop.close()
    behind = crowd.acquire(limiter)
    start = time.monotonic()
    limiter.release()
    behind.result(PATIENCE)
    limiter.release()
    assert time.monotonic() - start < 4, "the loop is overtaken once, not once for each task"
    if fate == "stopped":
        loop.run_until_complete(tasks[-1])
        loop.close()
        assert order == list(range(50))
    for task in tasks:
        task._log_destroy_pending = False  # asyncio's complaint about any abandoned task
        task.get_coro().close()
    assert (queued_units(limiter), capfd.readouterr().err, caplog.text) == (0, "", "")


def test_the_waiters_of_a_dead_loop_do_not_make_a_wait_hopeless(clock):
    limiter = FixedWindow(1, 1, clock=clock)
    limiter.hit()
    with asyncio.Runner() as runner:
        runner.run(queue_up(limiter, 100, []))
        clock.advance(1)
        limiter.acquire()
        clock.advance(1)
        limiter.acquire(timeout=20)
    assert limiter.stats().allowed == 3


def test_an_abandoned_turn_gives_back_its_permit(clock):
    permits = Concurrency(2)
    limiter = AllOf(LeakyBucket(1, 10, clock=clock), permits)
    limiter.hit()

    async def main():
        call = limiter.acquire_async()
        call.send(None)
        assert permits.peek().remaining == 0
        call.close()

    asyncio.run(main())
    assert permits.peek().remaining == 1


def test_a_task_is_woken_from_another_thread(runner):
    limiter = Concurrency(1)
    limiter.acquire()
    releaser = threading.Thread(
        target=lambda: (until(lambda: queued_units(limiter)), limiter.release())
    )
    releaser.start()
    runner.run(limiter.acquire_async(timeout=PATIENCE))
    releaser.join()
    assert limiter.stats().waited == 1


def grant_times(limiter, how_many, kind, callers):
    times = []

    async def as_task():
        while len(times) < how_many:
            await limiter.acquire_async()
            times.append(time.monotonic())

    async def as_tasks():
        await asyncio.gather(*(as_task() for _ in range(callers)))

    def as_thread(_):
        while len(times) < how_many:
            limiter.acquire()
            times.append(time.monotonic())

    if kind == "tasks":
        asyncio.run(as_tasks())
    else:
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(as_thread, range(callers)))
    return times


@pytest.mark.parametrize("kind", ["threads", "tasks"])
@pytest.mark.parametrize(
    ("limiter", "settings", "callers", "batch", "seconds"),
    [
        (TokenBucket, (1000, 20), 1, 20, 0.02),
        (TokenBucket, (1000, 20), 5, 20, 0.02),
        (TokenBucket, (50, 1), 5, 1, 0.02),
        (LeakyBucket, (1000, 40), 20, 20, 0.02),
        (LeakyBucket, (4000, 20), 1, 4, 0.001),
        (FixedWindow, (5, 0.02), 5, 5, 0.02),
        (SlidingLog, (5, 0.02), 1, 5, 0.02),
    ],
)
def test_waiters_get_99_percent_of_the_rate(kind, limiter, settings, callers, batch, seconds):
    """Other programs take the processor now and then, so this times the median batch."""

    def share():
        marks = grant_times(limiter(*settings), 9 * batch, kind, callers)[batch::batch]
        return seconds / median(end - start for start, end in pairwise(marks))

    assert any(0.99 <= share() <= 1.01 for _ in range(100))
