"""A quota's clock and its debts."""

import time

import pytest

from tests.processes import peer
from tests.support.redis import redis_server, wait_until
from tidegate import Quota

from .proxy import Proxy
from .tools import usage_keys

DAY = 86_400


def used(url, prefix, open_store):
    """As another host sees it."""
    return Quota(100, "year", name="q", store=open_store(url, prefix=prefix)).usage("a")[0].used


@pytest.mark.parametrize("hours", [-20, 20])
def test_the_period_is_that_of_redis(store, client, hours):
    store._backend().catalogue.skew = hours * 3600 * 10**9 // 2
    decision = Quota(1, "day", name="q", store=store).hit()
    assert decision.reset_after == pytest.approx(DAY - time.time() % DAY, abs=5)
    [name] = usage_keys(client, store._settings.prefix)
    assert client.ttl(name) > DAY


def test_a_host_learns_the_time_of_redis_first(open_store, redis_url):
    store = open_store(redis_url, is_operated=True, on_error="raise")
    store._backend().catalogue.skew = -400 * DAY * 10**9
    assert Quota(1, "day", name="q", store=store).hit().reset_after <= DAY


@pytest.mark.parametrize("on_error", ["local", "allow"])
def test_what_an_outage_admits_is_charged_once(open_store, on_error, call):
    with redis_server("appendonly yes", "appendfsync always") as server:
        store = open_store(server.url, prefix="p", on_error=on_error)
        quota = Quota(100, "year", name="q", store=store)
        call(quota.hit, "a", 10)
        server.stop()
        assert all(call(quota.hit, "a", 2).degraded for _ in range(5))
        with quota.hold("a", 30) as grant:
            grant.settle(4)
        call(quota.charge, "a", 1)
        server.start()
        wait_until(lambda: not quota.peek("a").degraded)
        wait_until(lambda: used(server.url, "p", open_store) >= 25)
        quota.peek("a")
        assert used(server.url, "p", open_store) == 25


def test_a_call_that_redis_ran_unheard_is_not_charged_again(open_store, server, call):
    with Proxy(server.port) as proxy:
        quota = Quota(100, "year", name="q", store=open_store(proxy.url, prefix="p", timeout=0.3))
        for _ in range(2):
            call(quota.hit, "a")
        proxy.lose_reply = True
        assert call(quota.hit, "a", 5).degraded
        wait_until(lambda: not quota.peek("a").degraded)
        with server.frozen():
            assert call(quota.hit, "a", 20).degraded
        wait_until(lambda: not quota.peek("a").degraded)
        assert used(server.url, "p", open_store) == 27


def test_a_debt_outlives_its_worker(open_store, server):
    server.stop()
    with peer.start() as parent:
        parent(f"quota = Quota(100, 'year', name='q', store='{server.url}?prefix=p')")
        parent("if not (child := os.fork()): quota.hit('a', 3); quota.hit('a', 4); os._exit(0)")
        parent("os.waitpid(child, 0)")
        server.start()
        assert parent("quota.hit('a').remaining") == 92
