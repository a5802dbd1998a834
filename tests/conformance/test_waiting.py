"""Waiting, as threads and as tasks."""

import asyncio
import threading
import time
from itertools import count

import pytest

from tidegate import (
    AllOf,
    Concurrency,
    FixedWindow,
    LeakyBucket,
    RateLimitExceeded,
    SlidingLog,
    TokenBucket,
)

from .crowd import PATIENCE, queued_units, still_waiting, until
from .kinds import ALL, REFUNDABLE, concurrency, each


def granted(waiters, how_many):
    """Whether exactly the first `how_many` have been granted."""
    for waiter in waiters[:how_many]:
        waiter.result(PATIENCE)
    return still_waiting(*waiters[how_many:])


def test_a_log_grants_as_its_units_return(build, clock, crowd):
    limiter = build(SlidingLog, 2, 10)
    waiters = [crowd.acquire(limiter) for _ in range(5)]
    for at, so_far in ((0, 2), (9.999, 2), (10, 4), (19.999, 4), (20, 5)):
        clock.set(at)
        assert granted(waiters, so_far)
    assert limiter.stats()[:3] == (5, 0, 3)


def test_threads_and_tasks_share_one_order(build, crowd):
    limiter = build(Concurrency, 1)
    limiter.acquire()
    kinds = ["threads", "tasks", "tasks", "threads", "threads", crowd.kind] * 2
    waiters = [crowd.acquire(limiter, kind=kind) for kind in kinds]
    for so_far in range(len(waiters)):
        limiter.release()
        assert granted(waiters, so_far + 1)


def test_a_wait_on_one_key_does_not_hold_up_another(build, clock, crowd):
    limiter = build(FixedWindow, 1, 10)
    limiter.hit("a")
    waiter = crowd.acquire(limiter, "a")
    crowd.acquire(limiter, "b").result(0)
    assert still_waiting(waiter)
    clock.advance(10)
    waiter.result(PATIENCE)


def test_a_large_cost_is_served_in_its_turn(build, clock, crowd):
    limiter = build(TokenBucket, 1, 50)
    limiter.hit(cost=50)
    waiters = [crowd.acquire(limiter, cost=cost) for cost in (1, 50, 1, 1)]
    for at, so_far in ((1, 1), (30, 1), (51, 2), (53, 4)):
        clock.set(at)
        assert granted(waiters, so_far)


def test_calls_that_do_not_wait_do_not_queue(build, clock, crowd):
    limiter = build(FixedWindow, 3, 10)
    limiter.hit()
    head = crowd.acquire(limiter, cost=3)
    crowd.acquire(limiter, cost=0).result(0)
    crowd.acquire(limiter, timeout=0).result(0)
    assert limiter.try_acquire()
    assert crowd.acquire(limiter, cost=4).exception(0).retry_after == float("inf")
    clock.advance(10)
    head.result(PATIENCE)


@each(ALL)
def test_timeout_zero_takes_a_free_unit_and_no_more(make, kind):
    limiter = make(kind, 1)
    limiter.acquire(timeout=0)
    with pytest.raises(RateLimitExceeded):
        limiter.acquire(timeout=0)


@each(REFUNDABLE)
def test_a_wait_known_to_be_too_long_fails_at_once(build, clock, crowd, kind):
    limiter = build(kind, 1)
    limiter.hit()
    assert crowd.acquire(limiter, timeout=59.9).exception(0).retry_after == 60
    just_in_time = crowd.acquire(limiter, timeout=60)
    clock.advance(60)
    just_in_time.result(PATIENCE)


@pytest.mark.parametrize("kind", REFUNDABLE[:-1])
@pytest.mark.parametrize("limit", [1, 2])
def test_the_known_wait_counts_those_ahead(build, clock, crowd, kind, limit):
    limiter = build(kind, limit)
    limiter.hit(cost=limit)
    waiters = [crowd.acquire(limiter, cost=limit)]
    assert crowd.acquire(limiter, cost=limit, timeout=119).exception(0).retry_after == 120
    waiters.append(crowd.acquire(limiter, cost=limit, timeout=120))
    for so_far in (1, 2):
        clock.advance(60)
        assert granted(waiters, so_far)


def test_one_timeout_covers_the_whole_call(build, clock, crowd):
    limiter = build(Concurrency, 1)
    limiter.acquire()
    first, second = crowd.acquire(limiter), crowd.acquire(limiter, timeout=100)
    clock.advance(60)
    limiter.release()
    assert granted([first, second], 1)
    clock.advance(40)
    assert isinstance(second.exception(PATIENCE), RateLimitExceeded)


def test_a_waiter_that_times_out_in_line_strands_nobody(build, clock, crowd):
    limiter = build(Concurrency, 1)
    limiter.acquire()
    first, quitter, last = (crowd.acquire(limiter, timeout=t) for t in (None, 100, None))
    clock.advance(100)
    assert quitter.exception(PATIENCE).retry_after > 0
    for so_far in (1, 2):
        limiter.release()
        assert granted([first, last], so_far)


def test_a_timeout_also_ends_in_real_time(make):
    limiter = make(Concurrency, 1)
    limiter.acquire()
    start = time.monotonic()
    with pytest.raises(RateLimitExceeded):
        limiter.acquire(timeout=0.03)
    assert time.monotonic() - start >= 0.03


@pytest.mark.parametrize("call", ["refund", "reset", "settle"])
def test_units_given_back_go_to_the_head(build, crowd, monkeypatch, call):
    monkeypatch.setattr("tidegate._limiters.waiting._REFUND_POLL_SECONDS", 3600)
    limiter = build(SlidingLog, 1, 60)
    with limiter as grant:
        waiter = crowd.acquire(limiter)
        grant.settle(0) if call == "settle" else getattr(limiter, call)()
    waiter.result(PATIENCE)


@each([*REFUNDABLE, concurrency])
def test_a_pause_holds_waiters(build, clock, crowd, kind):
    limiter = build(kind, 1)
    limiter.acquire()
    waiter = crowd.acquire(limiter)
    limiter.pause(seconds=100)
    limiter.release()
    clock.advance(99)
    assert still_waiting(waiter)
    clock.advance(1)
    waiter.result(PATIENCE)


def test_a_member_is_not_spent_while_another_is_awaited(build, clock, crowd):
    rate, permits = build(FixedWindow, 1, 10), build(Concurrency, 1)
    permits.acquire()
    waiter = crowd.acquire(AllOf(rate, permits))
    assert rate.try_acquire()
    permits.release()
    assert still_waiting(waiter)
    assert permits.peek().remaining == 1
    clock.advance(10)
    waiter.result(PATIENCE)


class TestLeakyBucket:
    def test_work_leaves_evenly_and_a_full_queue_refuses_at_once(self, build, clock, crowd):
        limiter = build(LeakyBucket, 2, 4)
        waiters = [crowd.acquire(limiter) for _ in range(4)]
        assert crowd.acquire(limiter, timeout=3600).exception(0).retry_after == 0.5
        for at, so_far in ((0.499, 1), (0.5, 2), (1, 3), (1.5, 4)):
            clock.set(at)
            assert granted(waiters, so_far)

    def test_a_turn_past_the_timeout_is_not_taken(self, make):
        limiter = make(LeakyBucket, 1, 10)
        limiter.hit(cost=5)
        with pytest.raises(RateLimitExceeded):
            limiter.acquire(timeout=4.9)
        assert limiter.peek().delay == 5

    def test_a_cancelled_turn_is_forfeited_and_permits_come_back(self, build, crowd):
        queue, permits = build(LeakyBucket, 1, 10), build(Concurrency, 1)
        queue.hit()
        crowd.acquire(AllOf(queue, permits), kind="tasks").cancel()
        until(permits.peek)
        assert queue.peek().delay == 2

    def test_a_pause_holds_turns_and_they_stay_spaced(self, build, clock, crowd):
        limiter = build(LeakyBucket, 1, 10)
        limiter.hit()
        waiters = [crowd.acquire(limiter) for _ in range(3)]
        limiter.pause(seconds=100)
        clock.set(99)
        until(lambda: queued_units(limiter) == 3)
        assert granted(waiters, 0)
        clock.set(100)
        until(lambda: limiter.peek().delay == 3)
        for so_far in (1, 2, 3):
            until(lambda: sum(waiter.done() for waiter in waiters) >= so_far)  # noqa: B023
            assert still_waiting(*sorted(waiters, key=lambda waiter: not waiter.done())[so_far:])
            clock.advance(1)


def test_cancelled_waiters_waste_no_unit(build, clock, store):
    crowd_size = 1000 if store else 10_000
    limiter = build(FixedWindow, crowd_size // 2, 60)
    limiter.hit(cost=crowd_size // 2)
    order = []

    async def wait(number):
        await limiter.acquire_async()
        order.append(number)

    async def main():
        tasks = [asyncio.create_task(wait(0))]
        while not queued_units(limiter):
            await asyncio.sleep(0.001)
        tasks += [asyncio.create_task(wait(number)) for number in range(1, crowd_size)]
        await asyncio.sleep(0)
        for task in tasks[::2]:
            task.cancel()
        await asyncio.wait(tasks[::2])
        clock.advance(60)
        await asyncio.wait(tasks)

    asyncio.run(main())
    assert order == list(range(1, crowd_size, 2))
    assert limiter.peek().remaining == 0


@pytest.mark.parametrize("starts_free", [True, False])
def test_cancelling_at_any_await_loses_no_permit(build, starts_free):
    limiter = build(Concurrency, 1)

    async def work():
        async with limiter:
            await asyncio.sleep(0)

    async def cancelled_after(turns):
        if not starts_free:
            await limiter.acquire_async()
        task, follower = asyncio.create_task(work()), asyncio.create_task(work())
        if not starts_free:
            await asyncio.sleep(0)
            await limiter.release_async()
        for _ in range(turns):
            await asyncio.sleep(0)
        was_running = task.cancel()
        await asyncio.wait([task])
        await asyncio.wait_for(follower, 5)
        await limiter.acquire_async(timeout=5)
        assert not await limiter.try_acquire_async()
        await limiter.release_async()
        return was_running

    async def main():
        return [await cancelled_after(turns) for turns in range(40)]

    assert any(asyncio.run(main()))


def test_a_blocking_call_on_the_loops_own_thread_does_not_deadlock(build, clock):
    limiter = build(FixedWindow, 2, 10)
    limiter.hit(cost=2)

    async def main():
        task = asyncio.create_task(limiter.acquire_async())
        while not queued_units(limiter):
            await asyncio.sleep(0.001)
        clock.advance(10)
        limiter.acquire()
        assert not task.done()
        await task

    asyncio.run(main())
    assert limiter.peek().remaining == 0


def test_one_budget_spans_successive_loops_and_a_thread(build):
    limiter = build(SlidingLog, 1, 0.02, clock=None)
    start = time.monotonic()
    for _ in range(2):
        asyncio.run(limiter.acquire_async())
        thread = threading.Thread(target=limiter.acquire)
        thread.start()
        thread.join()
    assert time.monotonic() - start >= 0.06
    assert limiter.stats().allowed == 4


def test_a_coroutine_charges_when_it_is_awaited(build):
    limiter = build(FixedWindow, 9, 60)
    twins = limiter.try_acquire_async, limiter.hit_async, limiter.acquire_async
    calls = [twin() for twin in (*twins, limiter.charge_async, limiter.hold().__aenter__)]
    for spent, call in zip(count(), calls):
        assert limiter.peek().remaining == 9 - spent
        asyncio.run(call)
