"""Priorities, `throttle`, and waits under other schedulers and clocks."""

import asyncio
import threading
from uuid import uuid4

import pytest

from tidegate import Concurrency, SlidingLog, TokenBucket, priority


def test_an_interactive_call_goes_ahead_of_a_batch():
    async def main():
        limiter, served = Concurrency(1), []

        async def call(name, level):
            with priority(level):
                async with limiter:
                    served.append(name)
                    await asyncio.sleep(0)

        async with limiter:
            tasks = [asyncio.create_task(call(number, 0)) for number in range(60)]
            await asyncio.sleep(0)
            tasks.append(asyncio.create_task(call("interactive", 1)))
            await asyncio.sleep(0)
        await asyncio.gather(*tasks)
        return served

    assert asyncio.run(main()) == ["interactive", *range(60)]


@pytest.mark.parametrize(("level", "error"), [("1", TypeError), (40_000, ValueError)])
def test_a_bad_priority(level, error):
    with pytest.raises(error, match="priority"), priority(level):
        pass


def test_throttle_pays_for_each_item_and_for_a_large_one_in_parts():
    async def chunks():
        yield b"x" * 25

    async def main():
        return [chunk async for chunk in limiter.throttle(chunks(), cost=len)]

    limiter = TokenBucket(10_000, 10)
    assert [*limiter.throttle([b"a", b"", b"x" * 25], cost=len)] == [b"a", b"", b"x" * 25]
    assert asyncio.run(main()) == [b"x" * 25]
    assert limiter.stats().allowed == 8
    log = SlidingLog(5, 3600)
    assert (next(log.throttle("abc", "k", 2)), log.peek("k").remaining) == ("a", 3)
    with pytest.raises(TypeError, match="permits"):
        Concurrency(1).throttle([])


@pytest.mark.parametrize("is_remote", [False, True])
def test_trio(run, redis_url, is_remote):
    program = """
        import trio, tidegate
        limiter, served = tidegate.Concurrency(1), []
        async def job(number):
            async with limiter:
                await trio.sleep(0.01)
                served.append(number)
        async def main():
            async with trio.open_nursery() as nursery:
                for number in range(5):
                    nursery.start_soon(job, number)
            with trio.move_on_after(0.05):
                async with limiter:
                    await job("never")
            print(len(served), await limiter.try_acquire_many_async([None, None]))
        trio.run(main)
    """
    store = f"{redis_url}?prefix={uuid4().hex}&timeout=20" * is_remote
    assert run(program, TIDEGATE_STORE=store) == "5 [True, False]"


@pytest.mark.parametrize(
    "start",
    [
        "import eventlet as green; green.monkey_patch(); finish = lambda it: it.wait()",
        "import gevent as green, gevent.monkey as m; m.patch_all(thread=False); finish = green.Greenlet.get",  # noqa: E501
    ],
)
def test_green_threads(run, start):
    program = f"""
        import contextlib, io, warnings
        warnings.simplefilter("ignore")
        with contextlib.redirect_stderr(io.StringIO()):  # eventlet complains of itself.
            {start}
        import time, tidegate
        limiter = tidegate.Concurrency(1)
        def job():
            with limiter:
                time.sleep(0.01)
            return 1
        print(sum(map(finish, [green.spawn(job) for _ in range(5)])))
    """
    assert run(program) == "5"


def test_a_timeout_ends_under_freezegun(run):
    program = """
        import freezegun, tidegate
        bucket = tidegate.TokenBucket(50, 1)
        full = tidegate.Concurrency(1)
        with freezegun.freeze_time("2020-01-01"), full:
            bucket.acquire(), bucket.acquire()
            try:
                full.acquire(timeout=0.1)
            except tidegate.RateLimitExceeded:
                print("refused")
    """
    assert run(program) == "refused"


def test_an_interrupt_just_after_a_wait_loses_no_permit(monkeypatch):
    async def interrupt(*_):
        raise KeyboardInterrupt

    limiter = Concurrency(1)
    limiter.acquire()
    monkeypatch.setattr("tidegate._limiters.waiting.Waiter._keep_turn", interrupt)
    threading.Timer(0.05, limiter.release).start()
    with pytest.raises(KeyboardInterrupt):
        limiter.acquire()
    assert limiter.peek()
