"""Modes and overrides on every kind of limiter, and what `top` finds."""

import random
import threading
import time
from uuid import uuid4

import pytest

from tests.redis.tools import output_of
from tests.support.redis import redis_server, wait_until
from tidegate import (
    AllOf,
    Concurrency,
    FixedWindow,
    LeakyBucket,
    MemoryStore,
    RedisStore,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
    rate_limit,
)
from tidegate.admin import connect


class Operated:
    def __init__(self, store):
        self.store, self.admin = store, connect(store)

    def listed(self, *limiters):
        for limiter in limiters:
            limiter.peek()
        wait_until(lambda: len(self.admin.ls()) >= len(limiters))
        return limiters[0]

    def heard(self):
        """As after a second, without the wait."""
        if isinstance(self.store, RedisStore):
            self.store._liaison._polled_at = 0
            time.sleep(0.01)


@pytest.fixture(params=["memory", "redis"])
def it(request):
    if request.param == "memory":
        yield Operated(MemoryStore())
    else:
        store = RedisStore(request.getfixturevalue("redis_url"), prefix=uuid4().hex, timeout=10)
        yield Operated(store)
        store.close()


def passed(limiter, key="a"):
    return sum(limiter.try_acquire_many([key] * 30))


RATES = {
    "bucket": lambda **scope: TokenBucket(4, 4, per=3600, **scope),
    "fixed": lambda **scope: FixedWindow(4, 3600, **scope),
    "sliding": lambda **scope: SlidingWindow(4, 3600, **scope),
    "log": lambda **scope: SlidingLog(4, 3600, **scope),
}


@pytest.mark.parametrize("kind", RATES)
def test_an_override_keeps_usage(it, kind):
    limiter = it.listed(RATES[kind](name="l", store=it.store))
    assert passed(limiter) == passed(limiter, "b") == 4
    it.admin.set("l", "10/hour"), it.heard()
    assert (passed(limiter), limiter.peek("b").limit) == (6, 10)
    it.admin.set("l", "6 per hour", key="b"), it.heard()
    assert (passed(limiter, "b"), passed(limiter, "c")) == (2, 10)
    it.admin.unset("l", key="b"), it.heard()
    assert passed(limiter, "b") == 4
    it.admin.unset("l"), it.heard()
    assert (passed(limiter, "b"), passed(limiter, "d")) == (0, 4)


def test_an_override_ends_by_itself(it):
    limiter = it.listed(SlidingLog(1, 3600, name="l", store=it.store))
    it.admin.set("l", 9, duration="1s"), it.heard()
    assert limiter.peek().limit == 9
    wait_until(lambda: limiter.peek().limit == 1, 3)
    assert it.admin.show("l").overrides == []


@pytest.mark.parametrize("mode", ["dry-run", "off"])
def test_permits_stay_paired_through_a_switch(it, mode):
    permits = it.listed(Concurrency(1, name="l", store=it.store))
    permits.acquire()
    it.admin.ban("l", None, "1h")
    it.admin.mode("l", mode), it.heard()
    assert permits.try_acquire()
    it.admin.unban("l", None), it.admin.mode("l", "enforce"), it.heard()
    permits.release()
    assert not permits.try_acquire()
    permits.release()
    assert permits.peek()


@pytest.mark.parametrize("change", [("set", "2"), ("mode", "off")])
def test_a_change_lets_a_waiter_go(it, change):
    limiter = it.listed(SlidingLog(1, 3600, name="l", store=it.store))
    limiter.acquire()
    (waiter := threading.Thread(target=limiter.acquire, daemon=True)).start()
    time.sleep(0.05)
    getattr(it.admin, change[0])("l", change[1])
    waiter.join(5)
    assert not waiter.is_alive()


def test_a_dry_run_reports_and_stops_no_other_member(it):
    tight, wide = (SlidingLog(n, 3600, name=f"of {n}", store=it.store) for n in (1, 3))
    it.listed(tight, wide)
    it.admin.mode("of 1", "dry-run"), it.heard()
    heard = []
    guarded = rate_limit(AllOf(tight, wide), on_refusal=heard.append)(lambda: "ran")
    assert [guarded() for _ in range(3)] == ["ran"] * 3
    assert [(it.dry_run, bool(it.decision)) for it in heard] == [(True, False)] * 2
    assert not wide.peek() and tight.peek().retry_after == 0
    wait_until(lambda: [row[3:5] for row in it.admin.ls()] == [(1, 2), (3, 0)])


def test_a_leaky_bucket_in_a_dry_run_delays_nobody(it):
    limiter = it.listed(LeakyBucket(1, 2, per=3600, name="l", store=it.store))
    it.admin.mode("l", "dry-run"), it.heard()
    for _ in range(4):
        limiter.acquire()
    assert limiter.stats()[:2] == (2, 2)


def test_an_operator_ends_a_decorators_dry_run(it):
    guarded = rate_limit("1/hour", name="l", store=it.store, dry_run=True)(lambda: "ran")
    assert [guarded(), guarded()] == ["ran", "ran"]
    it.listed(guarded.limiter)
    it.admin.mode("l", "enforce"), it.heard()
    with pytest.raises(Exception, match="rate limit exceeded"):
        guarded()


def test_keys_stay_text_and_can_be_typed_back(it):
    limiter = it.listed(SlidingLog(1, 3600, name="l\x1b[0m", store=it.store))
    keys = ["\x1b]0;x\x07", b"\xff\n", ("ada", 7), "\u202eabc", "x" * 99 + "\x9b2J!", None]
    for key in keys:
        passed(limiter, key)
    wait_until(lambda: [row.refused for row in it.admin.top()] == [29] * len(keys))
    for row in it.admin.top():
        assert (row.limit + row.key).isprintable() and "xxxxx" not in row.key
        it.admin.reset(row.limit, row.key)
    assert all(map(limiter.peek, keys))


def test_an_override_holds_through_an_outage():
    with redis_server() as server:
        it = Operated(RedisStore(server.url, prefix="p"))
        limiter = it.listed(SlidingLog(1, 3600, name="l", store=it.store))
        it.admin.set("l", "7/hour"), it.heard()
        assert limiter.hit("a").remaining == 6
        server.stop()
        it.heard()
        assert passed(limiter) == 6
        it.store.close()


def test_a_script_that_has_ended_was_counted(redis_url):
    url = f"{redis_url}?prefix={uuid4().hex}"
    program = "import sys, tidegate as t; t.SlidingLog(2, 60, name='l', store=sys.argv[1]).hit()"
    output_of(program, url), output_of(program, url), output_of(program, url)
    assert [row[3:5] for row in connect(url).ls()] == [(2, 1)]


def test_top_finds_one_percent_among_millions():
    store, chance = MemoryStore(max_keys=10_000), random.Random(1)
    limiter = FixedWindow(10**9, 3600, name="l", store=store)
    for key in ("banned", "banned a little"):
        limiter.pause(key, seconds=3600)
    for batch in range(30):
        keys = [*range(batch * 10**5, (batch + 1) * 10**5), *["heavy"] * 1100]
        keys += ["banned"] * 98 + ["banned a little"] * 2
        chance.shuffle(keys)
        limiter.try_acquire_many(keys)
    found = {it.key: it for it in connect(store).top()}
    assert len(found) <= 4 * 170
    assert 20_000 < found["heavy"].allowed < 45_000
    assert (found["banned"].refused, found["banned a little"].refused) == (2940, 60)


def test_metrics_bound_their_names_and_have_permits_and_waits():
    program = """
        import threading, tidegate
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from tidegate.opentelemetry import instrument
        instrument(MeterProvider([reader := InMemoryMetricReader()]), max_names=3)
        pool = tidegate.Concurrency(2, name="pool")
        pool.acquire(cost=2)
        threading.Timer(0.2, pool.release).start()
        pool.acquire()
        for tenant in range(50):
            tidegate.SlidingLog(1, 60, name=f"tenant {tenant}").hit()
        late = tidegate.SlidingLog(1, 60)
        late.hit()
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        points = {
            metric.name: {it.attributes["limiter"]: it.value for it in metric.data.data_points}
            for metric in scope.metrics
        }
        print(sorted(points["tidegate.allowed"].values()), points["tidegate.permits"])
        print(0.1 < points["tidegate.wait_time"]["pool"] < 5, points["tidegate.keys"]["(other)"])
    """
    assert output_of(program) == "[1, 1, 1, 2, 48] {'pool': 2}\nTrue 48"
