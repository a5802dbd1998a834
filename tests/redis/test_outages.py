"""Redis dead, frozen, full or cut off: one deadline, the policy, the breaker and recovery."""

import asyncio
import gc
import math
import signal
import socket
import threading
import time
from contextlib import closing

import pytest
import redis

from tests.support.redis import redis_server, wait_until
from tidegate import (
    Concurrency,
    FixedWindow,
    LeakyBucket,
    RateLimitExceeded,
    SlidingLog,
    StoreUnavailable,
    TokenBucket,
)
from tidegate._stores.redis.failures import failure_of
from tidegate.redis import RedisStore

from .tools import scripts_run, under_load, wait_for_recovery


@pytest.fixture
def nowhere():
    """The URL of a port that this test holds, on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"redis://:hunter2@127.0.0.1:{reserved.getsockname()[1]}"


def test_by_default_this_host_enforces_the_limit(open_store, nowhere, call):
    limiter = SlidingLog(3, 3600, store=open_store(nowhere))
    decisions = [call(limiter.hit, "k") for _ in range(5)]
    assert [decision.allowed for decision in decisions] == [True] * 3 + [False] * 2
    assert all(decision.degraded for decision in decisions)
    assert limiter.stats().degraded == 5
    call(limiter.refund, "k", 2)
    assert call(limiter.try_acquire_many, ["k", "k", "k", "other"]) == [True, True, False, True]
    call(limiter.reset, "k")
    call(limiter.charge, "k", 2)
    assert call(limiter.peek, "k").remaining == 1
    call(limiter.pause, "k", seconds=60)
    assert 50 < call(limiter.hit, "k").retry_after <= 60


def test_a_leaky_bucket_still_gives_turns(open_store, nowhere):
    limiter = LeakyBucket(1, 3, per=100, store=open_store(nowhere))
    assert [round(limiter.hit().delay / 100) for _ in range(3)] == [0, 1, 2]


@pytest.mark.parametrize(("on_error", "allowed"), [("allow", True), ("deny", False)])
def test_allow_and_deny(open_store, nowhere, call, on_error, allowed):
    limiter = TokenBucket(1, 2, store=open_store(nowhere, on_error=on_error))
    for _ in range(5):
        decision = call(limiter.hit)
        assert (decision.allowed, decision.degraded) == (allowed, True)
        assert decision.retry_after == (0 if allowed else 1)
    assert call(limiter.hit, cost=0)
    assert call(limiter.hit, cost=3).retry_after == math.inf


def test_deny_makes_a_waiter_wait_for_recovery(open_store, server):
    limiter = TokenBucket(1, 2, store=open_store(server.url, on_error="deny"))
    server.stop()
    with pytest.raises(RateLimitExceeded):
        limiter.acquire(timeout=0.05)
    starter = threading.Timer(0.05, server.start)
    starter.start()
    with limiter.hold(timeout=30) as grant:
        assert not grant.decision.degraded
    starter.join()


def test_raise(open_store, nowhere, call):
    limiter = TokenBucket(1, 2, store=open_store(nowhere, on_error="raise"))
    for method in (limiter.hit, limiter.peek, limiter.acquire, limiter.charge, limiter.reset):
        with pytest.raises(StoreUnavailable, match="is unavailable") as raised:
            call(method)
        assert "hunter2" not in str(raised.value)
    with pytest.raises(StoreUnavailable):
        call(limiter.try_acquire_many, ["a", "b"])


def test_a_server_that_has_never_answered_gets_a_hint(open_store, nowhere, caplog):
    TokenBucket(1, 2, store=open_store(nowhere)).hit("secret-key")
    [line] = [line for line in caplog.messages if nowhere.partition("@")[2] in line]
    assert "check the URL" in line
    assert "hunter2" not in caplog.text
    assert "secret-key" not in caplog.text


@pytest.mark.parametrize("connected", [True, False])
def test_a_frozen_server_costs_one_timeout(open_store, call, log, connected):
    with redis_server("requirepass hunter2") as server:
        url = server.url.replace("//", "//:hunter2@")
        limiter = FixedWindow(1000, 3600, store=open_store(url, timeout=1))
        if connected:
            assert not call(limiter.hit).degraded
        with server.frozen():
            started = time.monotonic()
            assert call(limiter.hit).degraded
            assert 0.99 <= time.monotonic() - started < 1.9
            assert all(call(limiter.hit).degraded for _ in range(100))
            assert time.monotonic() - started < 1.95
        wait_for_recovery(limiter)
        # Only the call that timed out can have reached Redis, and only once.
        assert call(limiter.peek).remaining == (998 if connected else 1000)
        down, up = log(server)
        assert "no answer in time" in down or "Timeout" in down
        assert "answers again" in up
        assert "hunter2" not in down + up


def test_the_timeout_covers_every_step_of_a_login(open_store, proxy, call):
    proxy.reply_delay = 0.4
    with_login = open_store(f"{proxy.url}/3?client_name=slow", timeout=0.6)
    assert call(TokenBucket(1, 2, store=with_login).hit).degraded


def test_the_timeout_covers_a_name_lookup(open_store, server, monkeypatch, call):
    answered, look_up = threading.Event(), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a: answered.wait(30) and look_up(*a))
    limiter = TokenBucket(1, 2, store=open_store(server.url, timeout=0.2))
    assert call(limiter.hit).degraded
    answered.set()
    wait_for_recovery(limiter)


def test_a_lost_reply_is_not_sent_again(open_store, proxy, call):
    limiter = FixedWindow(10, 3600, store=open_store(proxy.url))
    call(limiter.hit)
    proxy.lose_reply = True
    assert call(limiter.hit).degraded
    wait_for_recovery(limiter)
    assert call(limiter.peek).remaining == 8


def test_a_flushed_script_is_charged_once(open_store, server, call):
    limiter = FixedWindow(10, 3600, store=open_store(server.url, on_error="raise"))
    with server.client() as client:
        call(limiter.hit)
        client.config_resetstat()
        client.script_flush()
        assert call(limiter.hit).remaining == 8
        client.script_flush()
        assert call(limiter.try_acquire_many, [None] * 9) == [True] * 8 + [False]
        assert scripts_run(client) == 10


def test_a_connection_closed_while_idle_is_no_outage(open_store, server, call, log):
    limiter = FixedWindow(10, 3600, store=open_store(server.url, on_error="raise"))
    with server.client() as client:
        for left in (9, 8, 7):
            assert call(limiter.hit).remaining == left
            assert client.client_kill_filter(_type="normal", skipme=True) == 1
    server.stop()
    server.start()
    assert call(limiter.hit).remaining == 9
    assert not log(server)


def test_a_blocked_loop_is_no_outage(open_store, server):
    limiter = FixedWindow(10, 3600, store=open_store(server.url, timeout=0.5, on_error="raise"))

    async def main():
        for _ in ("connecting", "connected"):
            tasks = [asyncio.create_task(limiter.hit_async()) for _ in range(3)]
            await asyncio.sleep(0)
            time.sleep(0.6)
            assert all(await asyncio.gather(*tasks))

    asyncio.run(main())


def test_an_interrupted_call_leaves_no_reply_for_the_next(open_store, proxy, log):
    limiter = FixedWindow(10, 3600, store=open_store(proxy.url))
    limiter.hit("a", 5)

    def give_up(*_):
        raise TimeoutError("the task took too long")

    proxy.reply_delay = 0.5
    previous = signal.signal(signal.SIGUSR1, give_up)
    main = threading.get_ident()
    timer = threading.Timer(0.1, signal.pthread_kill, [main, signal.SIGUSR1])
    try:
        with pytest.raises(TimeoutError, match="too long"):
            timer.start()
            limiter.hit("a")
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, previous)
    proxy.reply_delay = 0
    assert limiter.hit("b").remaining == 9
    assert not log(proxy)


def test_a_settlement_goes_to_the_side_that_granted(open_store, server):
    limiter = TokenBucket(1, 100, per=3600, store=open_store(server.url))
    with limiter.hold(cost=50) as before, server.client() as client:
        client.config_set("min-replicas-to-write", 1)
        with limiter.hold(cost=20) as during, limiter.hold(cost=30) as also_during:
            assert during.decision.degraded
            before.settle(0)
            also_during.settle(10)
            assert limiter.peek().remaining == 20
            client.config_set("min-replicas-to-write", 0)
            wait_for_recovery(limiter)
            during.settle(0)
        assert limiter.peek().remaining == 50
        client.config_set("min-replicas-to-write", 1)
        assert limiter.hit().remaining == 49


def test_a_pause_holds_on_this_host_through_an_outage(open_store, server):
    limiter = TokenBucket(1, 100, store=open_store(server.url))
    limiter.pause("paused", seconds=600)
    limiter.pause("reset", seconds=600)
    limiter.reset("reset")
    server.stop()
    assert limiter.try_acquire_many(["paused", "reset"]) == [False, True]


def test_a_dropped_store_closes_its_connections(server):
    limiter = SlidingLog(1, 3600, name="dropped", store=RedisStore(server.url, timeout=20))
    assert [limiter.try_acquire(), asyncio.run(limiter.try_acquire_async("b"))] == [True, True]
    assert not limiter.try_acquire()
    del limiter
    gc.collect()
    with server.client() as client:
        wait_until(lambda: len(client.client_list()) == 1)


def test_closing_ends_the_probes(open_store, nowhere):
    def probes():
        return {thread for thread in threading.enumerate() if thread.name.endswith("-probe")}

    store, others = open_store(nowhere), probes()
    TokenBucket(1, 2, store=store).hit()
    [thread] = probes() - others
    store.close()
    thread.join(30)
    assert not thread.is_alive()


class TestUnderLoad:
    """Three keys of 20 a day each: an outage admits no more, and a restarted Redis 60 more."""

    @pytest.fixture
    def load(self, open_store, server):
        with under_load(SlidingLog(20, 86_400, store=open_store(server.url, timeout=1))) as load:
            yield load

    @staticmethod
    def admitted(load, *, degraded):
        return sum(it.allowed for it in list(load.decisions) if it.degraded == degraded)

    def test_restart(self, server, load, log):
        wait_until(lambda: self.admitted(load, degraded=False) == 60)
        server.stop()
        load.wait_for(300, degraded=True)
        server.start()
        load.wait_for(300, degraded=False)
        assert self.admitted(load, degraded=True) == 0
        assert self.admitted(load, degraded=False) == 120
        assert len(log(server)) == 2

    def test_freeze(self, server, load, log):
        wait_until(lambda: self.admitted(load, degraded=False) == 60)
        with server.frozen():
            load.wait_for(300, degraded=True)
        load.wait_for(300, degraded=False)
        assert self.admitted(load, degraded=True) == 0
        assert self.admitted(load, degraded=False) == 60
        assert len(log(server)) == 2

    def test_out_of_memory(self, open_store, server, log):
        store = open_store(server.url)
        limiter, permits = TokenBucket(1, 10**9, store=store), Concurrency(1, store=store)
        with under_load(limiter) as load, server.client() as client:
            with permits:
                client.config_set("maxmemory", 1)
                load.wait_for(300, degraded=True)
                time.sleep(0.3)  # Several probes, each of which must see that writes still fail.
            client.config_set("maxmemory", 0)
            load.wait_for(300, degraded=False)
        assert all(load.decisions)
        assert permits.peek()
        down, _ = log(server)
        assert "OOM" in down

    def test_a_primary_that_becomes_a_replica(self, open_store, server, log):
        limiter = TokenBucket(1, 10**9, store=open_store(server.url))
        with under_load(limiter) as load, server.client() as client, redis_server() as other:
            client.execute_command("REPLICAOF", "127.0.0.1", other.port)
            load.wait_for(300, degraded=True)
            client.execute_command("REPLICAOF", "NO", "ONE")
            load.wait_for(300, degraded=False)
        assert "READONLY" in log(server)[0]


@pytest.mark.parametrize("kind", [FixedWindow, SlidingLog, TokenBucket])
def test_an_outage_starts_from_the_last_figures(open_store, server, call, kind):
    def make(store):
        if kind is TokenBucket:
            return kind(1, 5, per=3600, name="last", store=store)
        return kind(5, 3600, name="last", store=store)

    store = open_store(server.url)
    limiter = make(store)
    with closing(RedisStore(server.url.replace("127.0.0.1", "localhost"), **store._given)) as far:
        make(far).try_acquire_many(["spent"] * 5 + ["some"] * 2)
        make(far).pause("banned", seconds=600)
    assert call(limiter.try_acquire_many, ["spent", "some"]) == [False, True]
    assert not call(limiter.peek, "banned")
    server.stop()
    time.sleep(0.25)  # Refusals are no longer remembered.
    left = [sum(limiter.try_acquire(key) for _ in range(9)) for key in ("spent", "some", "banned")]
    assert left == [0, 2, 0]


@pytest.mark.parametrize(
    "reply", ["ERR Connection refused", "no upstream host", "ERR max requests limit exceeded"]
)
def test_a_proxys_own_error_is_an_outage(reply):
    assert failure_of(redis.ResponseError(reply)).is_outage


def test_an_interrupt_while_connecting_costs_one_call(open_store, server, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    limiter = FixedWindow(5, 3600, store=open_store(server.url))
    with monkeypatch.context() as patch:
        patch.setattr("tidegate._stores.redis.node.in_background", interrupt)
        with pytest.raises(KeyboardInterrupt):
            limiter.hit()
    assert not limiter.hit().degraded
