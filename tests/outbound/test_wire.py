"""A limit holds as requests leave, however long a pool of one connection has kept them."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from uuid import uuid4

import httpx
import httpx2
import pytest

import tidegate.httpx
import tidegate.httpx2
from tests.support.servers import serve, wait_until
from tidegate import AllOf, Concurrency, LeakyBucket, RedisStore, SlidingLog, TokenBucket
from tidegate._native import Ticket

from .clients import Requests
from .upstream import serving

LIMITS = {
    "a rate": lambda: "2/s",
    "a bucket": lambda: TokenBucket(2, 2),
    "with permits": lambda: AllOf("2/s", Concurrency(50)),
}


@contextmanager
def threads(upstream, clock):
    """After a failure too, lets every request end."""
    with ThreadPoolExecutor(20) as pool:
        try:
            yield pool
        finally:
            upstream.finish.set()
            for _ in range(20):
                clock.advance(3600)
                time.sleep(0.02 * bool(Ticket.count()))


@pytest.mark.parametrize("limit", LIMITS)
def test_what_a_full_pool_has_kept_leaves_at_the_limit(paced, upstream, clock, limit):
    client = paced(LIMITS[limit](), connections=1)
    with threads(upstream, clock) as pool, serving() as other:
        blocker = client.open(upstream.url + "/slow")
        clock.advance(1)
        answers = [pool.submit(client.fetch, upstream.url) for _ in range(6)]
        for granted in (3, 5, 7):
            wait_until(lambda n=granted: client.limiter.stats().allowed == n, "two more grants")
            clock.advance(1)
        upstream.finish.set()
        client.read(blocker)
        for sent in (2, 4, 6):
            wait_until(lambda n=sent: sum(it.done() for it in answers) >= n, "two answers")
            assert client.fetch(other.url) == 200  # Those that wait hold no connection.
            assert len(upstream.seen) == 1 + sent
            clock.advance(1)
        assert [it.result() for it in answers] == [200] * 6


def test_a_pause_stops_a_request_that_is_already_in_the_pool(paced, upstream, clock):
    client = paced("100/minute", connections=1)
    with threads(upstream, clock) as pool:
        blocker = client.open(upstream.url + "/slow")
        answer = pool.submit(client.fetch, upstream.url, b"body")
        wait_until(lambda: client.limiter.stats().allowed == 2, "its grant")
        client.limiter.pause(upstream.host, seconds=30)
        clock.advance(1)
        upstream.finish.set()
        client.read(blocker)
        wait_until(lambda: clock._alarms, "it to wait")
        assert len(upstream.seen) == 1
        clock.advance(29)
        assert (answer.result(), upstream.seen[1]) == (200, ("/", b"body"))
        assert client.limiter.usage(upstream.host)[0].used == 2


def test_on_redis_a_spend_counts_from_when_it_left(upstream, redis_url):
    limiter = SlidingLog(2, 3600, name=str(uuid4()), store=RedisStore(redis_url, timeout=10))
    with Requests(limiter, key=None, connections=1) as client, ThreadPoolExecutor() as pool:
        blocker = client.open(upstream.url + "/slow")
        answer = pool.submit(client.fetch, upstream.url + "/drop")
        wait_until(lambda: limiter.usage()[0].used == 2, "its grant")
        time.sleep(0.4)
        upstream.finish.set()
        left = time.monotonic()
        client.read(blocker)
        assert answer.exception()
    [usage] = limiter.usage()
    assert usage.used == 2 and time.monotonic() + usage.reset_after > left + 3600 - 0.01


@pytest.mark.parametrize("wait", [True, 60])
def test_more_requests_than_a_leaky_bucket_holds_are_all_sent(paced, upstream, clock, wait):
    client = paced(LeakyBucket(5, 10), wait=wait)
    with threads(upstream, clock) as pool:
        answers = [pool.submit(client.fetch, upstream.url) for _ in range(20)]
        for sent in range(1, 21):
            wait_until(lambda n=sent: sum(it.done() for it in answers) >= n, "the next")
            assert len(upstream.seen) == sent
            clock.advance(0.2)
        assert [it.result() for it in answers] == [200] * 20


def test_the_callers_own_trace_still_sees_everything(upstream):
    seen = []
    trace = {"trace": lambda event, info: seen.append(event)}
    with httpx.Client(transport=tidegate.httpx.RateLimitTransport("9/s")) as client:
        request = client.get(upstream.url, extensions=trace).request
    assert {"http11.send_request_headers.started", "http11.response_closed.complete"} <= set(seen)
    assert request.extensions["trace"] is trace["trace"]


async def slow_app(scope, receive, send):
    if scope["type"] == "http":
        arrived = str(time.monotonic()).encode()
        await asyncio.sleep(0.7 * (scope["path"] == "/slow"))
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": arrived})


@pytest.mark.parametrize(
    ("library", "module"), [(httpx, tidegate.httpx), (httpx2, tidegate.httpx2)]
)
def test_requests_that_wait_for_an_http2_stream_leave_at_the_limit(library, module, tmp_path):
    async def main():
        plain = library.AsyncHTTPTransport(http1=False, http2=True, verify=False)
        transport = module.AsyncRateLimitTransport("1/200ms", transport=plain)
        async with library.AsyncClient(transport=transport, base_url=server.url) as client:
            return await asyncio.gather(*map(client.get, ["/slow", "/", "/", "/", "/"]))

    (config := tmp_path / "hypercorn.toml").write_text("h2_max_concurrent_streams = 1")
    with serve("hypercorn", f"{__name__}:slow_app", workers=1, args=["-c", str(config)]) as server:
        answers = asyncio.run(main())
    times = sorted(float(it.text) for it in answers)
    assert {it.http_version for it in answers} == {"HTTP/2"}
    assert times[-1] - times[1] > 0.5
