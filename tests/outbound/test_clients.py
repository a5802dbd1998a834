"""What every client promises, against a real server."""

from uuid import uuid4

import pytest

from tests.support.servers import wait_until
from tidegate import AllOf, Concurrency, LeakyBucket, RateLimitExceeded, RedisStore, SlidingLog

from .upstream import serving


def test_waits_by_default(paced, upstream, clock, later):
    client = paced("2/minute")
    assert [client.fetch(upstream.url) for _ in range(2)] == [200, 200]
    third = later(client.fetch, upstream.url)
    assert len(upstream.seen) == 2
    clock.advance(60)
    assert third.result() == 200
    assert client.limiter.stats()[:3] == (3, 0, 1)


@pytest.mark.parametrize("wait", [False, 0, 59])
def test_a_wait_that_is_too_long_raises_and_sends_nothing(paced, upstream, clock, wait):
    client = paced("1/minute", wait=wait)
    client.fetch(upstream.url)
    with pytest.raises(RateLimitExceeded) as refusal:
        client.fetch(upstream.url)
    assert (refusal.value.retry_after, len(upstream.seen)) == (60, 1)


def test_a_leaky_bucket_spaces_requests(paced, upstream, clock, later):
    client = paced(LeakyBucket(1, 5), wait=False)
    client.fetch(upstream.url)
    second = later(client.fetch, upstream.url)
    clock.advance(1)
    assert second.result() == 200


def test_each_host_has_a_budget_and_redirects_are_charged(paced, upstream, clock):
    client = paced(rate=1, capacity=10)
    with serving() as other:
        upstream.script += [(302, {"Location": "/again"}), (302, {"Location": other.url})]
        assert client.fetch(upstream.url) == 200
    assert [client.limiter.peek(server.host).remaining for server in (upstream, other)] == [8, 9]


def test_key_and_cost_follow_the_request(paced, upstream, clock):
    client = paced(
        AllOf(calls=SlidingLog(10, 60), points=SlidingLog(100, 60)),
        key=lambda request: request.method,
        cost=lambda request: {"points": 95 if request.method == "POST" else 1},
    )
    client.fetch(upstream.url)
    client.fetch(upstream.url, b"body")
    assert [client.limiter.peek(key).remaining for key in ("GET", "POST")] == [9, 5]


def test_no_key_is_one_budget_for_all_hosts(paced, upstream, clock):
    client = paced("1/minute", key=None, wait=False)
    client.fetch(upstream.url)
    with serving() as other, pytest.raises(RateLimitExceeded):
        client.fetch(other.url)


def test_clients_built_at_one_place_share_a_budget(paced, upstream, clock):
    paced(SlidingLog(1, 60), wait=False).fetch(upstream.url)
    with pytest.raises(RateLimitExceeded):
        paced(SlidingLog(1, 60), wait=False).fetch(upstream.url)


@pytest.mark.parametrize(
    ("status", "headers", "pause"),
    [
        (429, {"Retry-After": "30"}, 30),
        (503, {"retry-after-ms": "1500"}, 1.5),
        (200, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "20"}, 20),
        (200, {"RateLimit": '"day";r=0;t=40'}, 40),
        (429, {"Retry-After": "9" * 400}, 300),
        (429, {"Retry-After": "soon\xff"}, 0),
    ],
)
def test_obeys_the_server_and_sends_nothing_again(paced, upstream, clock, status, headers, pause):
    client = paced("100/minute")
    upstream.script.append((status, headers))
    assert client.fetch(upstream.url) == status
    assert len(upstream.seen) == 1
    assert client.limiter.peek(upstream.host).retry_after == pause
    assert client.limiter.peek("another.example")


@pytest.mark.parametrize("cap", [0, 5])
def test_the_longest_pause_can_be_chosen(paced, upstream, clock, cap):
    client = paced(Concurrency(5), max_pause=cap)
    upstream.script.append((429, {"Retry-After": "30"}))
    client.fetch(upstream.url)
    assert client.limiter.peek(upstream.host).retry_after == cap


def test_retries_sit_out_the_pause_and_are_charged(paced, upstream, clock, later):
    client = paced(AllOf(SlidingLog(3, 3600), Concurrency(1)), retries=2)
    upstream.script += [(429, {"Retry-After": "30"}), (503, {"Retry-After": "0"})]
    answer = later(client.fetch, upstream.url, b"body")
    assert len(upstream.seen) == 1
    clock.advance(30)
    assert answer.result() == 200
    assert upstream.seen == [("/", b"body")] * 3
    assert client.limiter.peek(upstream.host).retry_after == 3570


def test_retries_back_off_after_a_429_that_gives_no_time(paced, upstream, clock, later):
    client = paced("100/minute", retries=3)
    upstream.script += [(429, {})] * 3
    answer = later(client.fetch, upstream.url)
    for pause in (1, 2, 4):
        wait_until(lambda: not client.limiter.peek(upstream.host), "the pause")
        assert client.limiter.peek(upstream.host).retry_after == pause
        clock.advance(pause)
    assert (answer.result(), len(upstream.seen)) == (200, 4)


@pytest.mark.parametrize(
    ("answer", "body", "options", "sent"),
    [
        pytest.param((429, {"Retry-After": "0"}), None, {}, 3, id="retries run out"),
        pytest.param((503, {}), None, {}, 1, id="no time given"),
        pytest.param((429, {"Retry-After": "301"}), None, {}, 1, id="over max_pause"),
        pytest.param((429, {"Retry-After": "9"}), None, {"wait": 8}, 1, id="over wait"),
        pytest.param((429, {"Retry-After": "9"}), None, {"cost": 0}, 1, id="no cost"),
        pytest.param((429, {"Retry-After": "0"}), [b"once"], {}, 1, id="streamed body"),
        pytest.param((200, {"RateLimit": "a;r=0;t=1"}), None, {}, 1, id="not refused"),
    ],
)
def test_when_retrying_stops(paced, upstream, clock, answer, body, options, sent):
    upstream.script += [answer] * 5
    assert paced("100/minute", retries=2, **options).fetch(upstream.url, body) == answer[0]
    assert len(upstream.seen) == sent


@pytest.fixture(params=["host", "redis"])
def one_permit(request):
    on_redis = request.param == "redis"
    store = RedisStore(request.getfixturevalue("redis_url"), timeout=10) if on_redis else None
    return Concurrency(1, name=str(uuid4()), store=store)


@pytest.mark.parametrize("ending", ["read", "shut"])
def test_a_permit_is_held_to_the_end_of_the_body(paced, upstream, one_permit, ending):
    client = paced(one_permit, key=None)
    response = client.open(upstream.url + "/slow")
    assert not one_permit.peek()
    upstream.finish.set()
    getattr(client, ending)(response)
    one_permit.acquire(timeout=30)
    client.shut(response)
    assert not one_permit.peek()  # Closing again gave back nobody else's permit.
    one_permit.release()


def test_one_permit_serves_redirects_and_failures(paced, upstream, clock):
    client = paced(Concurrency(1), wait=30)
    upstream.script.append((302, {"Location": "/again"}))
    assert client.fetch(upstream.url) == 200
    with pytest.raises(client.broken):
        client.fetch(upstream.url + "/drop")
    assert client.limiter.peek(upstream.host)


async def async_key(request):
    return "key"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cost": -1}, ValueError, "cost"),
        ({"key": 1.5}, TypeError, "key"),
        ({"key": async_key}, TypeError, "key must be a plain function"),
        ({"wait": -1}, ValueError, "wait"),
        ({"max_pause": "long"}, TypeError, "max_pause"),
        ({"retries": -1}, ValueError, "retries"),
        ({"retries": True}, TypeError, "retries"),
        ({"timeout": 1}, TypeError, "timeout"),
    ],
)
def test_bad_options_fail_at_once(paced, options, error, message):
    with pytest.raises(error, match=message):
        paced("1/s", **options)
