"""No host starves another. Each of these programs is a server, and so a host, of its own."""

import signal
import subprocess
import time
from contextlib import contextmanager
from uuid import uuid4

import pytest

from tidegate import Concurrency, TokenBucket

from .tools import python

SET_UP = """
    import asyncio, sys
    from tidegate import Concurrency, RedisStore, TokenBucket
    store = RedisStore(sys.argv[1], prefix=sys.argv[2], timeout=20)
    permits = Concurrency(2, name="permits", store=store)
    bucket = TokenBucket(1000, 500, name="bucket", store=store)
    permits.peek()
    print(flush=True)
"""


@pytest.fixture
def hosts(open_store, redis_url):
    store = open_store(redis_url, prefix=uuid4().hex)

    @contextmanager
    def other_host(code):
        command = python(SET_UP + code, redis_url, store._settings.prefix)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline()
                time.sleep(0.3)
                yield process
            finally:
                process.kill()

    return store, other_host


def test_a_busy_host_does_not_keep_the_permits(hosts):
    store, other_host = hosts
    busy = """
    async def work():
        while True:
            async with permits.hold():
                await asyncio.sleep(0.05)
    async def main():
        await asyncio.gather(*(work() for _ in range(8)))
    asyncio.run(main())
    """
    permits = Concurrency(2, name="permits", store=store)
    with other_host(busy):
        for cost in (1, 1, 2, 1, 2):
            with permits.hold(cost=cost, timeout=3) as grant:
                assert grant.decision
            time.sleep(0.1)


def test_a_large_request_is_served_among_another_hosts_small_ones(hosts):
    store, other_host = hosts
    bucket = TokenBucket(1000, 500, name="bucket", store=store)
    with (
        other_host("\n    while True: bucket.acquire(cost=50)"),
        bucket.hold(cost=400, timeout=3) as grant,
    ):
        assert grant.decision


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_the_claim_of_a_host_that_has_gone_lapses(hosts, client, fate):
    store, other_host = hosts
    permits = Concurrency(2, name="permits", store=store)
    permits.acquire(cost=2)
    with other_host("\n    permits.acquire()") as process:
        assert client.keys(f"{store._settings.prefix}:*:turn")
        process.send_signal(fate)
        permits.release()
        with permits.hold(timeout=1) as grant:
            assert grant.decision
    permits.release()
