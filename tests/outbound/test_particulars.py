"""What only some clients can do, and the rules that need no server."""

import asyncio
import gc
import logging
import multiprocessing
import pickle
import time
from types import SimpleNamespace
from uuid import uuid4

import httpx
import httpx2
import pytest
import requests
from urllib3 import Retry
from yarl import URL

from tests.support.redis import redis_server
from tests.support.servers import wait_until
from tidegate import AllOf, Concurrency, MemoryStore, RedisStore, SlidingLog
from tidegate.aiohttp import rate_limit_middleware
from tidegate.httpx import AsyncRateLimitTransport, RateLimitTransport
from tidegate.requests import RateLimitAdapter

from . import ceiling
from .clients import Aiohttp, AsyncHttpx, Httpx, Httpx2, Requests


def mocked(*limit, answer=lambda request: httpx.Response(200), **options):
    transport = RateLimitTransport(*limit, transport=httpx.MockTransport(answer), **options)
    return httpx.Client(transport=transport), transport.limiter


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://API.Example.com/a?b=/c", "api.example.com"),
        ("http://api.example.com.:80", "api.example.com"),
        ("https://user:secret@api.example.com:443/", "api.example.com"),
        ("https://api.example.com:8443/", "api.example.com:8443"),
        ("https://Bücher.example/", "xn--bcher-kva.example"),
        ("http://[2001:DB8::1]:81/", "[2001:db8::1]:81"),
    ],
)
def test_every_client_spells_a_host_alike(url, key):
    assert {
        RateLimitTransport("1/s")._pacer.host_of(httpx.Request("GET", url)),
        RateLimitAdapter("1/s")._pacer.host_of(requests.Request("GET", url).prepare()),
        rate_limit_middleware("1/s").host_of(SimpleNamespace(url=URL(url))),
    } == {key}


def test_two_places_are_two_budgets(clock):
    first, second = rate_limit_middleware("1/s"), rate_limit_middleware("1/s")
    assert first.limiter.try_acquire() and second.limiter.try_acquire()


def test_a_limiter_in_use_keeps_what_it_has_spent(clock):
    limiter = SlidingLog(1, 60)
    limiter.acquire()
    assert not rate_limit_middleware(limiter).limiter.peek()


def test_like_members_stay_apart(clock):
    limiter = rate_limit_middleware(AllOf(a=SlidingLog(9, 1), b=SlidingLog(9, 1))).limiter
    assert limiter.hit(cost={"a": 5, "b": 5}).remaining == 4


def test_one_place_is_one_budget_in_a_given_store():
    store = MemoryStore()
    limiters = [rate_limit_middleware("1/hour", store=store).limiter for _ in range(2)]
    assert [limiter.try_acquire() for limiter in limiters] == [True, False]


def test_a_transport_of_the_wrong_kind_is_refused():
    with pytest.raises(TypeError, match=r"from tidegate\.httpx2"):
        httpx2.Client(transport=RateLimitTransport("1/s")).get("http://127.0.0.1")
    with pytest.raises(TypeError, match=r"httpx\.BaseTransport, not httpx2\.MockTransport"):
        RateLimitTransport("1/s", transport=httpx2.MockTransport(print))
    with pytest.raises(TypeError, match="AsyncBaseTransport"):
        AsyncRateLimitTransport("1/s", transport=httpx.BaseTransport())
    with pytest.raises(TypeError, match="adapter"):
        RateLimitAdapter("1/s", adapter=requests.Session())


def test_an_answer_already_in_memory_holds_no_permit(clock):
    client, limiter = mocked(Concurrency(1), key=None)
    client.get("http://api.example")
    assert limiter.peek()


@pytest.mark.parametrize("kind", [Httpx, Httpx2, Requests])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore:unclosed")
def test_a_dropped_response_gives_back_its_permit(kind, upstream, clock):
    with kind(Concurrency(1), key=None) as client:
        client.open(upstream.url + "/slow")
        gc.collect()
        assert client.limiter.peek()


@pytest.mark.parametrize("kind", [AsyncHttpx, Aiohttp])
def test_a_cancelled_request_gives_back_its_permit(kind, upstream, clock):
    async def fetch():
        await (await client.client.get(upstream.url + "/slow")).read()

    with kind(Concurrency(1), key=None) as client:
        fetching = client.start(fetch)
        wait_until(lambda: upstream.seen, "the request")
        assert not client.limiter.peek()
        fetching.cancel()
        wait_until(client.limiter.peek, "the permit")
        client.run(asyncio.sleep, 0)


def test_urllib3s_own_retries_are_charged(upstream, clock):
    adapter = requests.adapters.HTTPAdapter(max_retries=Retry(5, status_forcelist=[500]))
    upstream.script += [(500, {})] * 2
    with Requests(AllOf(SlidingLog(10, 60), Concurrency(20)), adapter=adapter) as client:
        assert client.fetch(upstream.url) == 200
        assert client.limiter.peek(upstream.host).remaining == 7


def test_digest_authentication_is_charged_twice(upstream, clock):
    upstream.script.append((401, {"WWW-Authenticate": 'Digest realm="r", nonce="n"'}))
    with Requests("10/minute") as client:
        assert client.client.get(upstream.url, auth=requests.auth.HTTPDigestAuth("u", "p")).ok
        assert client.limiter.peek(upstream.host).remaining == 8


def fetch_with(session, url):
    with session:
        session.get(url)


def test_a_pause_reaches_every_worker(upstream):
    upstream.script.append((429, {"Retry-After": "200"}))
    with Requests("100/minute") as client:
        session = pickle.loads(pickle.dumps(client.client))
        worker = multiprocessing.get_context("spawn").Process(
            target=fetch_with, args=(session, upstream.url)
        )
        worker.start()
        worker.join()
        assert 100 < client.limiter.peek(upstream.host).retry_after <= 200


def test_a_pause_is_logged_without_its_key(clock, caplog):
    busy = httpx.Response(429, headers={"Retry-After": "7"})
    client, _ = mocked("5/s", key="sk-secret", answer=lambda request: busy)
    with caplog.at_level(logging.INFO, "tidegate"):
        client.get("http://api.example")
    assert "for 7 s after a 429" in caplog.text and "sk-secret" not in caplog.text


def test_an_answer_outlives_an_outage_that_begins_meanwhile():
    def answer(request):
        server.stop()
        return httpx.Response(429, headers={"Retry-After": "7"})

    with redis_server() as server:
        store = RedisStore(server.url, on_error="raise", timeout=10)
        client, _ = mocked("5/s", name="outage", store=store, answer=answer)
        assert client.get("http://api.example").status_code == 429


@pytest.mark.parametrize("on_redis", [False, True])
def test_a_ceiling_counts_from_the_answer(on_redis, request):
    answered = []

    def answer(request):
        time.sleep(0.05)
        answered.append(time.monotonic())
        return httpx.Response(200)

    store = RedisStore(request.getfixturevalue("redis_url"), timeout=10) if on_redis else None
    client, limiter = mocked("2/hour", name=str(uuid4()), store=store, key=None, answer=answer)
    client.get("http://api.example")
    decision = limiter.peek()
    assert decision.remaining == 1
    assert time.monotonic() + decision.reset_after > answered[0] + 3600 - 0.01


def test_four_processes_reach_a_strict_ceiling():
    """A busy machine can only lower the share, so the best of three fresh limits counts."""
    servers = (ceiling.contend(ceiling.paced, 40 + run, 2, 1.5) for run in range(3))
    assert any(server.share >= 0.97 and not server.refused for server in servers)
