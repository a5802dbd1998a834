"""What reaches Redis: round trips, coalesced writes, remembered refusals and the keys."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import uvloop

from tests.support.redis import wait_until
from tidegate import (
    AllOf,
    Concurrency,
    FixedWindow,
    LeakyBucket,
    Limiter,
    MemoryStore,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)
from tidegate._native import Refusals
from tidegate._stores import remote
from tidegate._stores.redis import node
from tidegate.testing import ManualClock

from .tools import output_of, scripts_run, usage_keys


@pytest.fixture
def counted(server):
    """`counted()` is the number of scripts run since it was last called."""
    with server.client() as client:

        def counted():
            count = scripts_run(client)
            client.config_resetstat()
            return count

        yield counted


@pytest.fixture
def long_memory(monkeypatch):
    """So that a slow machine cannot outlast a remembered refusal."""
    monkeypatch.setattr(remote, "RECENT_REFUSALS", Refusals(600))


def test_nothing_connects_before_the_first_call(open_store, proxy):
    limiter = Limiter.parse("5/s; 100/day", store=open_store(proxy.url))
    repr(limiter), limiter.stats()
    assert proxy._sockets[1:] == []


def test_a_decision_is_one_round_trip(open_store, proxy, counted, call):
    store = open_store(proxy.url)
    kinds = (TokenBucket, LeakyBucket, FixedWindow, SlidingWindow, SlidingLog)
    members = [Concurrency(9, store=store), *(kind(9, 60, store=store) for kind in kinds)]
    mixed = AllOf(SlidingLog(9, 60, store=MemoryStore()), members[1])
    AllOf(*members).peek(), counted()  # This lists the limits, and looks for older keys.
    for limiter in (*members, AllOf(*members), mixed):
        assert call(limiter.hit)
        assert counted() == 1
    proxy.requests.clear()
    assert call(members[1].hit)
    assert len(proxy.requests) == 1
    assert len(proxy.requests[0]) < 300
    members[0].reset()


def test_a_batch_is_one_write(open_store, proxy):
    store = open_store(proxy.url)
    limiter = SlidingLog(2, 60, store=store)
    SlidingLog(2, 60, name="another", store=store).peek()
    proxy.requests.clear()
    assert limiter.try_acquire_many(["a", "b"] * 10) == [True] * 4 + [False] * 16
    assert len(proxy.requests) == 1


def test_a_batch_larger_than_any_buffer(store, call):
    limiter = FixedWindow(7, 3600, store=store)
    keys = [f"{number % 4000:075}" for number in range(30_000)]
    assert call(limiter.try_acquire_many, keys) == [True] * 28_000 + [False] * 2000


@pytest.mark.parametrize("loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_tasks_share_a_connection_and_its_writes(open_store, proxy, loop):
    limiter = FixedWindow(1000, 3600, store=open_store(proxy.url, on_error="raise"))

    async def main():
        await limiter.peek_async()
        proxy.requests.clear()
        return await asyncio.gather(*(limiter.hit_async() for _ in range(640)))

    with asyncio.Runner(loop_factory=loop) as runner:
        assert [it.remaining for it in runner.run(main())] == list(range(999, 359, -1))
    assert len(proxy.requests) <= 64
    assert len(proxy._sockets) == 3


def test_a_loop_that_cannot_watch_sockets(store):
    class LikeWindows(asyncio.SelectorEventLoop):
        def add_reader(self, *_):
            raise NotImplementedError

    async def main():
        limiter = FixedWindow(30, 3600, store=store)
        first = await asyncio.gather(*(limiter.try_acquire_async() for _ in range(20)))
        return first + await limiter.try_acquire_many_async([None] * 20)

    with asyncio.Runner(loop_factory=LikeWindows) as runner:
        assert sum(runner.run(main())) == 30


def test_a_task_cancelled_before_its_write_spends_nothing(store):
    limiter = FixedWindow(100, 3600, store=store)

    async def main():
        await limiter.peek_async()
        tasks = [asyncio.create_task(limiter.hit_async(cost=cost)) for cost in (1, 10, 20)]
        asyncio.get_running_loop().call_soon(tasks[1].cancel)
        await asyncio.wait(tasks)
        assert tasks[1].cancelled()
        assert tasks[2].result().remaining == 79

    asyncio.run(main())


def test_successive_loops_hand_on_one_connection(open_store, proxy):
    limiter = FixedWindow(100, 3600, store=open_store(proxy.url))
    assert [asyncio.run(limiter.hit_async()).remaining for _ in range(20)][-1] == 80
    assert len(proxy._sockets) == 3


def test_a_burst_of_threads_is_no_outage(open_store, server):
    limiter = FixedWindow(1000, 3600, store=open_store(server.url, on_error="raise"))
    start = threading.Barrier(300)

    def burst(_):
        start.wait()
        return sum(limiter.try_acquire() for _ in range(5))

    with ThreadPoolExecutor(300) as threads, server.client() as client:
        assert sum(threads.map(burst, range(300))) == 1000
        assert len(client.client_list()) <= 65


def test_a_queue_for_connections_is_no_outage(open_store, proxy, monkeypatch):
    monkeypatch.setattr(node, "_MOST_CONNECTIONS", 1)
    proxy.reply_delay = 0.05
    limiter = FixedWindow(25, 3600, store=open_store(proxy.url, timeout=0.75, on_error="raise"))
    with ThreadPoolExecutor(30) as threads:
        assert sum(threads.map(limiter.try_acquire, [None] * 30)) == 25


def test_gevent(server):
    code = """
        from gevent import monkey; monkey.patch_all()
        import sys, time, gevent, redis
        from tidegate import Concurrency, FixedWindow, RedisStore

        store = RedisStore(sys.argv[1], prefix="gevent", timeout=20, on_error="raise", lease=1)
        limiter, permits = FixedWindow(500, 3600, store=store), Concurrency(5, store=store)
        client = redis.Redis.from_url(sys.argv[1])
        jobs = [gevent.spawn(limiter.try_acquire) for _ in range(800)]
        assert sum(job.get() for job in jobs) == 500

        client.client_kill_filter(_type="normal", skipme=True)
        with permits:
            client.client_pause(300)
            waiting, ticks = gevent.spawn(limiter.hit, "paused"), 0
            while not waiting.ready():
                ticks += 1
                time.sleep(0.001)
            assert waiting.get() and ticks > 5
            time.sleep(1.2)
            print(permits.peek().remaining)
        client.close()
    """
    assert output_of(code, server.url) == "4"


def test_hosts_with_clocks_apart_share_one_budget(server):
    code = """
        import sys, time
        skew, real = float(sys.argv[2]), time.time
        time.time, time.time_ns = lambda: real() + skew, lambda: int((real() + skew) * 1e9)
        from tidegate import RedisStore, TokenBucket
        store = RedisStore(sys.argv[1], timeout=20, on_error="raise")
        limiter = TokenBucket(10, 10, per=3600, name="skew", store=store)
        print(sum(limiter.try_acquire() for _ in range(7)))
    """
    assert [output_of(code, server.url, skew) for skew in (-10, 36_000)] == ["7", "3"]
    with server.client() as client:
        assert client.info("commandstats")["cmdstat_time"]["calls"] >= 11


@pytest.mark.usefixtures("long_memory")
class TestRememberedRefusals:
    @pytest.fixture
    def store(self, open_store, server):
        return open_store(server.url, on_error="raise")

    @pytest.mark.parametrize("rate", ["2/hour", "2/hour; 50/day"])
    def test_a_flood_does_not_reach_redis(self, store, counted, call, rate):
        limiter = Limiter.parse(rate, store=store)
        limiter.peek(), counted()
        decisions = [call(limiter.hit, "k") for _ in range(200)]
        assert counted() == 3
        waits = [decision.retry_after for decision in decisions[2:]]
        assert waits == sorted(set(waits), reverse=True)
        assert 3500 < waits[-1] < 3600
        assert {(it.allowed, it.remaining, it.limit) for it in decisions[2:]} == {(False, 0, 2)}
        assert limiter.stats().refused == 198
        assert call(limiter.hit, "other")

    def test_another_cost_or_amount_is_asked_afresh(self, store):
        limiter = SlidingLog(5, 3600, name="plan", store=store)
        limiter.hit(cost=3)
        assert limiter.hit(cost=3).remaining == 2
        assert limiter.hit(cost=1)
        assert limiter.hit(cost=3).remaining == 1
        assert SlidingLog(50, 3600, name="plan", store=store).hit(cost=3)

    @pytest.mark.parametrize("undo", ["refund", "reset", "settle"])
    def test_giving_back_here_ends_it(self, open_store, server, store, call, undo):
        limiter = SlidingLog(1, 3600, name="one", store=store)
        twin = SlidingLog(1, 3600, name="one", store=open_store(server.url, **store._given))
        both = AllOf(limiter, SlidingLog(9, 60, store=store))
        for refused in (limiter, both):
            with twin.hold() as grant:
                assert not call(refused.hit)
                call(grant.settle, 0) if undo == "settle" else call(getattr(twin, undo))
            assert call(refused.hit)
            twin.reset()

    def test_a_refusal_still_on_its_way_does_not_outlive_a_reset(self, store):
        limiter = SlidingLog(1, 3600, store=store)

        async def main():
            await limiter.hit_async()
            refused = asyncio.create_task(limiter.hit_async())
            await asyncio.sleep(0)
            time.sleep(0.1)
            limiter.reset()
            return [await refused, await limiter.hit_async()]

        assert sum(map(bool, asyncio.run(main()))) == 1

    def test_it_ends_with_retry_after(self, store):
        limiter = TokenBucket(20, 1, store=store)
        for _ in range(5):
            while (refusal := limiter.hit()) or (refusal := limiter.hit()):
                pass
            time.sleep(refusal.retry_after)
            assert limiter.hit()

    def test_a_pause_lengthens_it(self, store):
        limiter = SlidingLog(1, 60, store=store)
        limiter.try_acquire_many([None, None])
        limiter.pause(seconds=3600)
        assert limiter.hit().retry_after > 3000

    def test_permits_and_manual_clocks_always_ask(self, store, counted):
        for limiter in (
            Concurrency(1, store=store),
            SlidingLog(1, 9, store=store, clock=ManualClock()),
        ):
            limiter.peek(), counted()
            assert [limiter.try_acquire() for _ in range(5)] == [True] + [False] * 4
            assert counted() == 5
            limiter.reset()
            counted()

    def test_memory_is_bounded(self, store):
        limiter = SlidingLog(0, 3600, store=store)
        limiter.try_acquire_many([f"{number}".ljust(10_000) for number in range(1000)])
        limiter.try_acquire_many(range(20_000))
        assert 0 < len(remote.RECENT_REFUSALS) <= 8192  # Of a fixed size, whatever the key.


def test_a_reset_on_another_host_is_seen_within_250_ms(open_store, server):
    limiter = SlidingLog(1, 3600, store=open_store(server.url))
    assert limiter.try_acquire_many([None, None]) == [True, False]
    with server.client() as client:
        client.flushall()
    time.sleep(0.25)
    assert limiter.hit()


class TestKeys:
    @staticmethod
    def names(client, store):
        return usage_keys(client, store._settings.prefix)

    def test_the_documented_layout(self, open_store, server):
        limiter = SlidingLog(100, 60, name="api", store=open_store(server.url, prefix="shop"))
        limiter.hit("203.0.113.7")
        with server.client() as client:
            [name] = usage_keys(client)
        assert f"`{name.decode()}`" in (Path(__file__).parents[2] / "docs/redis.md").read_text()

    def test_any_key_is_short_text_of_its_own(self, client, store):
        keys = [None, "", "n", "}", "{a}b", "%7D", "a b\r\n", b"\xff\0", "é", ("a", "b"), "a:b"]
        keys += ["x" * length for length in (78, 79, 80, 81, 10**6, 10**6 + 1)]
        keys += ["}" * length for length in (26, 27, 28)]
        limiter = SlidingLog(1, 60, store=store)
        assert all(limiter.try_acquire_many(keys))
        names = self.names(client, store)
        assert len(names) == len(keys)
        for name in names:
            assert name.decode("ascii").isprintable()
            assert len(name) < 110
            assert (name.count(b"{"), name.count(b"}"), name.count(b" ")) == (1, 1, 0)

    @pytest.mark.parametrize(
        "kind", [TokenBucket, LeakyBucket, FixedWindow, SlidingWindow, SlidingLog]
    )
    def test_a_key_lives_until_it_is_as_good_as_new(self, client, store, kind):
        limiter = (
            kind(1, 100, store=store) if "Bucket" in kind.__name__ else kind(100, 50, store=store)
        )
        limiter.peek(), limiter.hit(cost=0), limiter.hit(cost=101)
        assert self.names(client, store) == []
        started = time.monotonic()
        rest = limiter.hit(cost=50).reset_after
        [name] = self.names(client, store)
        life = client.pttl(name) / 1000
        assert rest - (time.monotonic() - started) <= life <= rest + 0.003
        limiter.pause(seconds=10**9)
        assert 10**9 - 60 < client.ttl(name) <= 10**9
        limiter.reset()
        assert self.names(client, store) == []

    def test_a_life_under_a_millisecond_is_rounded_up(self, client, store):
        limiter = TokenBucket(6000, 6000, store=store)
        started = time.monotonic()
        admitted = sum(limiter.try_acquire_many([None] * 30_000))
        assert 6000 <= admitted <= 6001 + 6000 * (time.monotonic() - started)
        wait_until(lambda: not self.names(client, store))

    def test_aligned_windows_end_on_redis_calendar(self, client, store):
        window = 86_400.000000007
        before = client.time()[0]
        rest = FixedWindow(1, window, aligned=True, store=store).hit().reset_after
        after = client.time()[0] + 1
        assert (before + rest) // window < (after + rest) // window or (
            before + rest
        ) % window < 1e-3


def test_no_credential_is_stored(open_store, server):
    limiter = SlidingLog(1, 60, store=open_store(server.url))
    for key in ("hunter2", "Bearer hunter2" * 9, ("/login", "hunter2"), b"hunter2"):
        limiter.try_acquire_many([key, key])
        limiter.pause(key, seconds=60)
    with server.client() as client:
        assert len(usage_keys(client)) >= 3
        assert not any(b"hunter2" in name + client.dump(name) for name in client.keys("*"))


def test_the_catalogue_lists_limits_and_expires(open_store, server):
    store = open_store(server.url, is_operated=True, prefix="shop")
    SlidingLog(5, 7200, name="slow", store=store).hit()
    TokenBucket(5, 9, name="quick", store=store).hit()
    with server.client(decode_responses=True) as client:
        wait_until(lambda: client.zcard("shop:2:{limits}") == 3)
        listed = [entry.split("\n")[1:] for entry in client.zrange("shop:2:{limits}", 0, -1)]
        # A long period has an entry that outlasts the figures of the host.
        assert [name for _, name in listed] == ["quick", "slow", "slow"]
        assert listed[1][0] == "SlidingLog(limit=5, window=7200)"
        assert 7200 < client.ttl("shop:2:{limits}") < 7900
