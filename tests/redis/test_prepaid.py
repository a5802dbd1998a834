"""Units bought ahead, on a real Redis."""

import asyncio
import subprocess
import time

import pytest

from tests.support.redis import wait_until
from tidegate import (
    AllOf,
    FixedWindow,
    LeakyBucket,
    Quota,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
    rate_limit,
)
from tidegate.redis import RedisStore

from .tools import output_of, python, scripts_run, under_load

DAY = 86_400
KINDS = {
    "bucket": lambda limit, **options: TokenBucket(1 + limit // 10**5, limit, per=3600, **options),
    "fixed": lambda limit, **options: FixedWindow(limit, DAY, **options),
    "window": lambda limit, **options: SlidingWindow(limit, DAY, **options),
    "log": lambda limit, **options: SlidingLog(limit, DAY, **options),
}


@pytest.fixture(params=KINDS)
def pair(request, open_store, server):
    """`pair(limit)` is a limiter that buys ahead, and another host's that does not."""
    store = open_store(server.url)
    other = open_store(server.url, prefix=store._settings.prefix, prepay=False)
    make = KINDS[request.param]
    return lambda limit: (make(limit, name="hot", store=it) for it in (store, other))


def heat(limiter, calls=20):
    assert all(limiter.try_acquire("k") for _ in range(calls))


def assert_used(limiter, units):
    """A bucket is charged for a lot's life too, which shows as one more."""
    slack = isinstance(limiter, TokenBucket)
    wait_until(lambda: 0 <= limiter.usage("k")[0].used - units <= slack, 5)


def test_a_hot_key_takes_a_hundredth_of_the_scripts(pair, server, call):
    hot, other = pair(10**6)
    with server.client() as client:
        assert all(call(hot.try_acquire, "k") for _ in range(6000))
        assert scripts_run(client) < 60
    assert_used(other, 6000)


def test_one_caller_gets_exactly_the_limit_with_true_figures(pair):
    hot, _ = pair(2000)
    decisions = [hot.hit("k") for _ in range(2010)]
    slack = isinstance(hot, TokenBucket)
    assert 2000 - slack <= sum(map(bool, decisions)) <= 2000
    assert all(0 <= 1999 - at - it.remaining <= slack for at, it in enumerate(decisions[:1999]))


def test_a_burst_of_tasks_gets_the_whole_limit(store):
    limiter = SlidingLog(1000, DAY, name="burst", store=store)

    async def burst():
        return await asyncio.gather(*(limiter.try_acquire_async() for _ in range(1500)))

    assert sum(asyncio.run(burst())) == 1000


def test_at_most_one_percent_is_held_and_none_near_the_limit(pair):
    hot, other = pair(2000)
    held = [hot.try_acquire("k") and other.usage("k")[0].used - at for at in range(1, 1700)]
    assert 4 < max(held) <= 20 and max(held[1510:]) <= 1


def test_a_cost_that_needs_what_is_in_stock_gets_it(pair):
    hot, _ = pair(10_000)
    heat(hot)
    assert hot.try_acquire("k", 10_000 - 21)


def test_a_pause_a_debt_and_a_reset_act_at_once(pair):
    hot, other = pair(10_000)
    for spoil in (lambda: hot.pause("k", seconds=60), lambda: hot.charge("k", 10_000)):
        heat(hot)
        spoil()
        assert not hot.try_acquire("k")
        hot.reset("k")
        assert_used(other, 0)


def test_a_pause_stops_a_key_that_other_threads_keep_hot(pair):
    hot, _ = pair(10**7)
    with under_load(hot, ["k"] * 100):
        for _ in range(20):
            heat(hot)
            hot.pause("k", seconds=60)
            assert not hot.try_acquire("k")
            hot.unpause("k")


def test_another_hosts_pause_is_seen_within_a_quarter_of_a_second(pair):
    hot, other = pair(10**7)
    heat(hot, 5000)
    other.pause("k", seconds=60)
    time.sleep(0.2)
    assert not hot.try_acquire("k")


def test_a_spend_from_stock_can_be_settled(pair):
    hot, other = pair(10**6)
    for _ in range(30):
        with hot.hold("k", 100) as grant:
            grant.settle(10)
    assert_used(other, 300)


def test_an_outage_starts_from_what_was_left(pair, server):
    hot, _ = pair(1000)
    heat(hot, 30)
    server.stop()
    assert 960 <= sum(hot.try_acquire("k") for _ in range(1500)) <= 970


def test_what_cannot_be_bought_ahead_asks_every_time(open_store, server):
    store = open_store(server.url)
    plenty = FixedWindow(10**6, DAY, name="plenty", store=store)
    for limiter in (
        LeakyBucket(10**6, 10**6, name="leaky", store=store),
        Quota(10**6, "month", name="quota", store=store),
        AllOf(plenty, FixedWindow(300, DAY, name="small", store=store)),
        FixedWindow(10**6, DAY, name="off", store=open_store(server.url + "?prepay=Off")),
    ):
        with server.client() as client:
            before = scripts_run(client)
            heat(limiter, 100)
            assert scripts_run(client) - before >= 100


def test_several_limits_are_drawn_on_together(open_store, server):
    store = open_store(server.url)
    members = [make(10**5, name=name, store=store) for name, make in KINDS.items()]
    work = rate_limit(AllOf(*members), key="key")(lambda key: 1)
    with server.client() as client:
        assert sum(work("k") for _ in range(3000)) == 3000
        assert scripts_run(client) < 250
    time.sleep(0.3)
    for member in members:
        assert_used(member, 3000)


WORKER = """
import sys
from tidegate import SlidingLog, RedisStore

limiter = SlidingLog(50_000, 86_400, name="hot", store=RedisStore(sys.argv[1], timeout=20))
print(sum(limiter.try_acquire("k") for _ in range(int(sys.argv[2]))))
"""


def test_a_process_that_ends_gives_back_what_it_holds(server, open_store):
    assert output_of(WORKER, server.url + "?prefix=p", 300) == "300"
    other = SlidingLog(50_000, DAY, name="hot", store=open_store(server.url, prefix="p"))
    assert other.usage("k")[0].used == 300


def test_so_does_a_store_that_is_closed(pair):
    hot, other = pair(10_000)
    heat(hot)
    hot._members[0][1].home.close()
    assert other.usage("k")[0].used in (20, 21)


def test_processes_together_get_the_limit(server):
    command = python(WORKER, server.url + "?prefix=p", 30_000)
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]
    assert sum(int(it.communicate()[0]) for it in workers) == 50_000


def test_a_worker_gives_back_what_a_killed_one_had_bought(server):
    program = """
        import os, signal, sys
        from tidegate import SlidingLog, RedisStore

        limiter = SlidingLog(50_000, 86_400, name="hot", store=RedisStore(sys.argv[1], timeout=20))
        limiter.peek("k")
        if not os.fork():
            [limiter.try_acquire("k") for _ in range(300)]
            os.kill(os.getpid(), signal.SIGKILL)
        os.wait()
        print(limiter.try_acquire("k", 49_700), limiter.try_acquire("k"))
    """
    assert output_of(program, server.url + "?prefix=p") == "True False"


@pytest.mark.parametrize(("url", "prepay"), [("redis://x?prepay=perhaps", None), ("redis://x", 0)])
def test_prepay_must_be_a_flag(url, prepay):
    with pytest.raises((TypeError, ValueError), match="prepay must be True or False"):
        RedisStore(url, prepay=prepay)
