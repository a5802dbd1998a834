"""Limits that come from the server, and from a callable."""

import json
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from tests.conformance.scratch import scratch_store
from tests.support.servers import wait_until
from tidegate import Concurrency, RateLimitExceeded, RedisStore, SlidingLog
from tidegate.httpx import RateLimitTransport

from .clients import Httpx, Requests
from .upstream import serving

TWO_LEFT = {"X-RateLimit-Limit": "9", "X-RateLimit-Remaining": "2", "X-RateLimit-Reset": "30"}


def sent_at_once(client, url, most=50):
    for count in range(most):
        try:
            client.fetch(url)
        except RateLimitExceeded:
            return count
    return most


@pytest.mark.parametrize("limit", [["100/minute"], []], ids=["given", "learnt"])
def test_no_more_are_sent_than_the_server_says_are_left(paced, upstream, clock, limit):
    client = paced(*limit, wait=False)
    upstream.script.append((200, TWO_LEFT))
    assert sent_at_once(client, upstream.url) == 3
    clock.advance(29)
    assert sent_at_once(client, upstream.url) == 0
    clock.advance(1)
    assert sent_at_once(client, upstream.url, 20) == 20  # The server has stopped saying.


def test_requests_in_flight_count_against_what_is_left(upstream, clock):
    with Httpx("100/minute", wait=False) as client, ThreadPoolExecutor() as pool:
        upstream.script.append((200, TWO_LEFT))
        client.fetch(upstream.url)
        held = [pool.submit(client.fetch, upstream.url + "/held") for _ in range(2)]
        wait_until(lambda: len(upstream.seen) == 3, "both to arrive")
        assert sent_at_once(client, upstream.url) == 0
        upstream.finish.set()
        assert [it.result() for it in held] == [200, 200]


def test_a_bucket_is_used_as_it_refills(upstream, clock):
    quota = {"limit": 60, "remaining": 0, "reset": "1m0s"}
    upstream.script.append(
        (200, {f"x-ratelimit-{name}-requests": it for name, it in quota.items()})
    )
    with Httpx(wait=False) as client:
        assert sent_at_once(client, upstream.url) == 1
        clock.advance(5.5)
        assert client.limiter.peek(upstream.host).remaining == 5
        assert sent_at_once(client, upstream.url) == 5


def test_the_servers_word_is_ignored_on_request_and_bounded_by_max_pause(upstream, clock):
    for cap, sent in ((0, 20), (5, 3)):
        upstream.script.append((200, TWO_LEFT))
        with Httpx("100/minute", max_pause=cap, wait=False, key=cap) as client:
            assert sent_at_once(client, upstream.url, 20) == sent
            clock.advance(5)
            assert sent_at_once(client, upstream.url, 1) == 1


def rate_of(client, url, clock):
    """Over two seconds of a caller that is always ready."""
    sent = 0
    for _ in range(200):
        sent += sent_at_once(client, url)
        clock.advance(0.01)
    return sent / 2


def test_it_speeds_up_until_a_429_and_then_slows_down(upstream, clock):
    with Httpx(wait=False) as client:
        assert 25 < rate_of(client, upstream.url, clock) < 40  # From 10 a second to 74.
        upstream.script.append((429, {}))
        assert 25 < rate_of(client, upstream.url, clock) < 45


def test_with_retries_only_the_refused_call_sits_out_a_bare_429(paced, upstream, clock, later):
    client = paced(retries=1)
    upstream.script.append((429, {}))
    answer = later(client.fetch, upstream.url, b"body")
    clock.advance(3)
    assert (answer.result(), upstream.seen) == (200, [("/", b"body")] * 2)


def test_a_request_that_fails_is_no_longer_in_flight(paced, upstream, clock):
    client = paced(wait=False)
    for _ in range(6):
        with pytest.raises(client.broken):
            client.fetch(upstream.url + "/drop", b"body")
        clock.advance(0.2)


def fetch_with(session, url):
    with session:
        session.get(url)


@pytest.mark.parametrize("limit", [["100/minute"], []], ids=["given", "learnt"])
@pytest.mark.parametrize("on_redis", [False, True])
def test_workers_learn_together(upstream, limit, on_redis, request):
    store = RedisStore(request.getfixturevalue("redis_url"), timeout=10) if on_redis else None
    upstream.script.append((200, TWO_LEFT | {"X-RateLimit-Reset": "200"}))
    with Requests(*limit, wait=False, name=str(uuid4()), store=store) as client:
        session = pickle.loads(pickle.dumps(client.client))
        spawn = multiprocessing.get_context("spawn")
        (worker := spawn.Process(target=fetch_with, args=(session, upstream.url))).start()
        worker.join()
        assert sent_at_once(client, upstream.url) == 2


@pytest.fixture
def store():
    with scratch_store() as store:
        yield store


def test_an_operator_sees_a_learnt_limit_and_switches_off_what_follows_a_given_one(upstream, store):
    def command(*words):
        line = [
            sys.executable,
            "-m",
            "tidegate",
            *words,
            f"--store=shared://{store._name}",
            "--json",
        ]
        return json.loads(subprocess.run(line, capture_output=True, check=True).stdout)

    with Httpx(name="found", store=store) as client:
        client.fetch(upstream.url)
    with Httpx("100/minute", name="given", store=store, wait=False) as client:
        upstream.script.append((200, TWO_LEFT))
        assert sent_at_once(client, upstream.url) == 3
        found, given = sorted(command("ls"), key=lambda it: it["name"])
        assert (found["current_limit"], given["allowed"]) == (11, 3)
        command("mode", "given", "off")
        assert sent_at_once(client, upstream.url, 5) == 5


def test_a_callable_gives_each_host_its_own_limit(paced, upstream, clock):
    with serving() as slow, serving() as unknown, serving() as narrow:
        limits = {upstream.host: "3/minute", slow.host: SlidingLog(1, 2.5)}
        limits[narrow.host] = Concurrency(1)
        client = paced(lambda request: limits.get(str(request.url).split("/")[2]), wait=False)
        servers = (upstream, slow, unknown, narrow)
        assert [sent_at_once(client, it.url, 9) for it in servers] == [3, 1, 1, 9]
        clock.advance(2.5)
        limits[upstream.host] = "5/minute"  # What it has used carries over.
        assert [sent_at_once(client, it.url) for it in (upstream, slow)] == [2, 1]


async def async_limit(request):
    return "1/s"


@pytest.mark.parametrize(
    ("limit", "options", "message"),
    [
        (async_limit, {}, "limit must be a plain function"),
        (print, {"rate": 1, "capacity": 1}, "either a limit or rate"),
        (None, {"cost": 5}, "cost needs a limit"),
        (None, {"rate": 1}, "rate needs a capacity"),
    ],
)
def test_bad_limits_fail_at_once(limit, options, message):
    with pytest.raises(TypeError, match=message):
        RateLimitTransport(limit, **options)


def test_a_callable_that_returns_no_limit_sends_nothing(paced, upstream):
    with pytest.raises(TypeError, match="not float"):
        paced(lambda request: 2.5).fetch(upstream.url)
    assert not upstream.seen
