"""Permits are leases: renewed while held, and never leaked by a failure or a cancellation."""

import asyncio
import os
import subprocess
import time
from contextlib import contextmanager

import anyio
import pytest

from tests.support.redis import wait_until
from tidegate import AllOf, Concurrency, FixedWindow, MemoryStore, StoreUnavailable
from tidegate._native import Leases

from .tools import output_of, python, usage_keys, wait_for_recovery

OTHER_PROCESS = """
    import sys
    from tidegate import Concurrency, RedisStore
    store = RedisStore(sys.argv[1], prefix=sys.argv[2], lease=float(sys.argv[3]), timeout=20)
    limiter = Concurrency(3, name="pool", store=store)
"""


def pool(store):
    return Concurrency(3, name="pool", store=store)


def in_redis(client):
    """The permits that Redis counts, read with no call that could bring it news."""
    leases = (
        lease for name in usage_keys(client) for lease in client.zrangebyscore(name, 1, "+inf")
    )
    return sum(int.from_bytes(lease[-6:], "little") for lease in leases)


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


@contextmanager
def holder(server, store, lease):
    code = f"{OTHER_PROCESS}\n    limiter.acquire(cost=2); print(flush=True); sys.stdin.read()"
    command = python(code, server.url, store._settings.prefix, lease)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_a_lease_lasts_as_long_as_its_holder(open_store, server, client):
    store = open_store(server.url)
    limiter = pool(store)
    with holder(server, store, lease=1) as process:
        time.sleep(2.2)
        assert limiter.peek().remaining == 1
        with pytest.raises(RuntimeError, match="does not hold"):
            limiter.release()
        with limiter:
            process.kill()
            wait_until(lambda: limiter.peek().remaining == 2)
    assert usage_keys(client) == []


def test_a_dead_holders_key_expires(open_store, server, client):
    with holder(server, open_store(server.url), lease=0.5):
        pass
    wait_until(lambda: not usage_keys(client))


def test_a_clean_exit_gives_permits_back_at_once(open_store, server, client):
    with holder(server, open_store(server.url), lease=3600) as process:
        assert in_redis(client) == 2
        process.stdin.close()
        assert process.wait() == 0
        assert usage_keys(client) == []


def test_a_reset_elsewhere_is_not_undone_by_renewal(open_store, server, client):
    store = open_store(server.url, lease=3)
    limiter = pool(store)
    limiter.acquire(cost=3)
    output_of(f"{OTHER_PROCESS}\n    limiter.reset()", server.url, store._settings.prefix, 3)
    wait_until(lambda: not Leases.count())
    assert in_redis(client) == 0
    with pytest.raises(RuntimeError, match="does not hold"):
        limiter.release()
    server.stop()
    assert limiter.peek().remaining == 3


def test_renewal_restores_what_a_restart_lost(open_store, server, client):
    limiter = pool(open_store(server.url, lease=0.6))
    with limiter.hold(cost=2):
        client.flushall()
        wait_until(lambda: in_redis(client) == 2)
    wait_until(lambda: not usage_keys(client))


def test_a_thousand_leases_on_one_key_are_all_renewed(open_store, server, client):
    limiter = Concurrency(1000, store=open_store(server.url, lease=1.5))
    assert limiter.try_acquire_many([None] * 1001).count(True) == 1000
    client.flushall()
    wait_until(lambda: in_redis(client) == 1000)
    limiter.release(cost=1000)
    wait_until(lambda: not usage_keys(client))


def test_permits_from_before_an_outage_count_during_it(open_store, server, client, call):
    limiter = pool(open_store(server.url))
    call(limiter.acquire, cost=2)
    client.config_set("min-replicas-to-write", 1)
    assert call(limiter.try_acquire_many, [None, None]) == [True, False]
    call(limiter.release, cost=3)
    assert call(limiter.peek).remaining == 3
    assert in_redis(client) == 2
    client.config_set("min-replicas-to-write", 0)
    wait_until(lambda: not usage_keys(client))


@pytest.mark.parametrize("on_error", ["local", "allow"])
def test_permits_from_an_outage_count_after_it(open_store, server, client, on_error):
    limiter = pool(open_store(server.url, on_error=on_error))
    with limiter:
        server.stop()
        with limiter.hold(cost=2) as grant:
            assert grant.decision.degraded
            server.start()
            wait_until(lambda: in_redis(client) == 3)
            wait_for_recovery(limiter)
            assert not limiter.try_acquire()
        wait_until(lambda: limiter.peek().remaining == 2)
    wait_until(lambda: not usage_keys(client))
    server.stop()
    assert limiter.peek(cost=3)


def test_leaving_a_block_never_raises_for_an_outage(open_store, server):
    store = open_store(server.url, on_error="raise", lease=0.2, timeout=2)
    limiter = pool(store)
    with limiter:
        server.stop()
    with pytest.raises(StoreUnavailable):
        limiter.hit()
    # Once the lease has lapsed there is nothing left to tell Redis.
    wait_until(lambda: not Leases.count())


def test_a_lost_reply_leaks_no_permit(open_store, proxy, client, call):
    limiter = pool(open_store(proxy.url, on_error="deny"))
    call(limiter.acquire)
    proxy.lose_reply = True
    assert not call(limiter.hit, cost=2)
    wait_until(lambda: in_redis(client) == 1)
    call(limiter.release)


def test_a_cancelled_grant_is_given_back_though_its_loop_ends(open_store, proxy, client):
    limiter = pool(open_store(proxy.url))

    async def main():
        await limiter.peek_async()
        proxy.reply_delay = 0.3
        task = asyncio.create_task(limiter.hit_async(cost=2))
        await asyncio.sleep(0)
        wait_until(lambda: in_redis(client) == 2)
        assert not task.done()

    asyncio.run(main())
    wait_until(lambda: not usage_keys(client))


def test_a_cancelled_grant_that_arrives_after_its_undoing(open_store, proxy, client):
    limiter = pool(open_store(proxy.url, timeout=1.5))

    async def main():
        await limiter.peek_async()
        hit = limiter.hit_async(cost=2)
        gate = proxy.hold_next_request(lambda: hit.send(None))
        client.config_resetstat()
        hit.close()
        wait_until(lambda: "cmdstat_zrem" in client.info("commandstats"))
        gate.set()
        wait_until(lambda: "cmdstat_zadd" in client.info("commandstats"))

    asyncio.run(main())
    wait_until(lambda: not usage_keys(client))


def test_a_block_left_by_anyio_cancellation_gives_back_on_every_store(open_store, server, client):
    first, second = (pool(open_store(server.url)) for _ in range(2))
    here = pool(MemoryStore())

    async def main():
        with anyio.CancelScope() as scope:
            async with AllOf(first, second, here):
                assert in_redis(client) == 2
                scope.cancel()
                await anyio.sleep(30)
        assert scope.cancelled_caught

    anyio.run(main)
    wait_until(lambda: not usage_keys(client))
    assert here.peek().remaining == 3


def test_cancellation_at_any_step_leaks_nothing(open_store, server, client):
    members = [Concurrency(5, store=open_store(server.url, timeout=2)) for _ in range(2)]
    limiter, entered = AllOf(*members), []

    async def work(steps):
        async def hold():
            async with limiter.hold(steps % 2):
                entered.append(steps)
                await asyncio.sleep(0)

        task = asyncio.create_task(hold())
        for _ in range(steps):
            await asyncio.sleep(0)
        while not task.done():
            task.cancel()
            await asyncio.sleep(0)

    async def main():
        await limiter.peek_async()
        for steps in range(0, 400, 4):
            await asyncio.gather(*map(work, range(steps, steps + 4)))
        async with limiter:
            entered.append(None)

    asyncio.run(main())
    assert 1 < len(entered) < 400
    wait_until(lambda: not usage_keys(client))


def test_a_release_across_stores_is_all_or_none(open_store, server, call):
    remote, other, here = (*(pool(open_store(server.url)) for _ in range(2)), pool(MemoryStore()))
    members = [remote, other, here]
    for missing in members:
        held = [member for member in members if member is not missing]
        AllOf(*held).acquire()
        with pytest.raises(RuntimeError, match="does not hold"):
            call(AllOf(*members).release)
        assert [member.peek().remaining for member in held] == [2, 2]
        call(AllOf(*held).release)


def test_a_store_that_raises_undoes_the_spend_on_the_others(open_store, server, redis_url, call):
    healthy = FixedWindow(5, 3600, store=open_store(redis_url))
    full = FixedWindow(5, 3600, store=open_store(server.url, on_error="raise"))
    with server.client() as client:
        client.config_set("maxmemory", 1)
    with pytest.raises(StoreUnavailable, match="OOM"):
        call(AllOf(healthy, full).hit)
    assert healthy.peek().remaining == 5


def test_a_forked_child_holds_nothing_and_has_its_own_connection(server, client):
    code = f"""{OTHER_PROCESS}
    import asyncio, os, warnings
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    with limiter.hold(cost=2):
        asyncio.run(limiter.peek_async())
        if child := os.fork():
            assert all(limiter.peek("parent", 3) for _ in range(500))
            assert os.waitpid(child, 0)[1] == 0
            print(limiter.peek().remaining)
        else:
            assert not any(limiter.peek(None, 2) for _ in range(500))
            assert asyncio.run(limiter.hit_async())
    """
    assert output_of(code, server.url, os.getpid(), 3600) == "1"
    assert usage_keys(client) == []
