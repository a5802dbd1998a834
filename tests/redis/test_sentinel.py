"""A primary, a replica and a sentinel, each with a password."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
import redis
import redis.asyncio

from tests.support.redis import redis_server, wait_until
from tidegate import Concurrency, FixedWindow, StoreUnavailable

from .tools import under_load


@contextmanager
def watched_pair():
    data = ["requirepass data", "masterauth data", "repl-diskless-sync-delay 0"]
    with ExitStack() as stack:
        primary = stack.enter_context(redis_server(*data))
        replica = stack.enter_context(redis_server(*data, f"replicaof 127.0.0.1 {primary.port}"))
        with replica.client(password="data") as client:
            wait_until(lambda: client.info("replication")["master_link_status"] == "up")
        watching = [
            "requirepass watch",
            f"sentinel monitor main 127.0.0.1 {primary.port} 1",
            "sentinel auth-pass main data",
            "sentinel down-after-milliseconds main 1500",
            "sentinel failover-timeout main 3000",
        ]
        sentinel = stack.enter_context(redis_server(*watching, arguments=["--sentinel"]))
        with sentinel.client(password="watch") as client:
            wait_until(lambda: client.sentinel_slaves("main"))
        dead = stack.enter_context(redis_server())
        dead.stop()
        hosts = [("127.0.0.1", dead.port), ("127.0.0.1", sentinel.port)]
        listed = ",".join(f"{host}:{port}" for host, port in hosts)
        url = f"redis+sentinel://:data@{listed}/main/1?sentinel_password=watch"
        yield SimpleNamespace(primary=primary, replica=replica, hosts=hosts, url=url)


@pytest.fixture(scope="module")
def pair():
    with watched_pair() as pair:
        yield pair


def test_a_url_and_both_kinds_of_client_reach_one_budget(open_store, pair, call):
    options = {"sentinel_kwargs": {"password": "watch"}, "password": "data", "db": 1}
    clients = [
        it.Sentinel(pair.hosts, **options).master_for("main") for it in (redis, redis.asyncio)
    ]
    first = open_store(pair.url, on_error="raise")
    stores = [first, *(open_store(client, **first._given) for client in clients)]
    limiters = [FixedWindow(5, 3600, name="one", store=store) for store in stores]
    assert [call(limiter.hit).remaining for limiter in limiters] == [4, 3, 2]


@pytest.mark.parametrize(
    ("right", "wrong", "why"),
    [
        ("/main/", "/mian/", "do not watch a service 'mian'"),
        ("=watch", "=other", "invalid username-password"),
        (":data@", ":other@", "invalid username-password"),
    ],
)
def test_mistakes(open_store, pair, right, wrong, why):
    limiter = FixedWindow(5, 3600, store=open_store(pair.url.replace(right, wrong)))
    with pytest.raises(StoreUnavailable, match=why):
        limiter.hit()


def test_a_failover_under_load(open_store, caplog):
    with watched_pair() as pair, pair.replica.client(password="data", db=1) as replica:
        store = open_store(pair.url, timeout=2)
        spent, permits = FixedWindow(5, 3600, store=store), Concurrency(3, store=store)
        spent.hit(cost=5)
        wait_until(replica.keys)
        with under_load(FixedWindow(10**9, 3600, store=store)) as load, permits:
            pair.primary.stop()
            load.wait_for(100, degraded=True)
            load.wait_for(100, degraded=False)
            wait_until(lambda: permits.peek().remaining == 2)
        assert replica.info("replication")["role"] == "master"
        assert all(load.decisions)
        refusal = spent.hit()
        assert (refusal.allowed, refusal.degraded) == (False, False)
        assert len([line for line in caplog.messages if "+sentinel" in line]) == 2


@pytest.mark.parametrize("package", [redis, redis.asyncio])
@pytest.mark.skipif(redis.VERSION < (6,), reason="it has no force_master_ip")
def test_a_sentinel_clients_own_settings_hold(open_store, pair, package):
    """Nothing listens on the other loopback address."""
    options = {"sentinel_kwargs": {"password": "watch"}, "password": "data"}
    manager = package.Sentinel(pair.hosts, force_master_ip="127.0.0.2", **options)
    store = open_store(manager.master_for("main"), on_error="raise")
    with pytest.raises(StoreUnavailable, match="refused"):
        FixedWindow(5, 3600, store=store).hit()
