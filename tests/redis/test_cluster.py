"""A cluster of three nodes."""

import re
import subprocess
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest
import redis
import redis.asyncio
from redis.crc import key_slot

from tests.support.redis import redis_server, server_program, wait_until
from tests.support.servers import free_port
from tidegate import AllOf, Concurrency, FixedWindow, Limiter, SlidingLog, StoreUnavailable
from tidegate._native import fingerprint

from .test_settings import LEAST_ACL
from .tools import scripts_run, under_load, wait_for_recovery

SLOTS_A_NODE = 5462


class Cluster:
    def __init__(self, stack, extra=()):
        self._stack, self.servers, self.clients, self.ids = stack, [], [], []
        self._extra = extra
        for first in range(0, 16384, SLOTS_A_NODE):
            last = min(first + SLOTS_A_NODE, 16384) - 1
            self.add_node().execute_command("CLUSTER ADDSLOTSRANGE", first, last)
        wait_until(lambda: all(map(self._is_ready, self.clients)))
        self.url = f"redis+cluster://127.0.0.1:{self.servers[0].port}"

    def add_node(self):
        bus = free_port()
        config = ["cluster-enabled yes", f"cluster-port {bus}", "cluster-require-full-coverage no"]
        server = self._stack.enter_context(
            redis_server(*config, "repl-diskless-sync-delay 0", *self._extra)
        )
        client = self._stack.enter_context(server.client(decode_responses=True, protocol=2))
        client.execute_command("CLUSTER SET-CONFIG-EPOCH", len(self.servers) + 1)
        for other in self.clients:
            other.execute_command("CLUSTER MEET", "127.0.0.1", server.port, bus)
        self.servers.append(server)
        self.clients.append(client)
        self.ids.append(client.execute_command("CLUSTER MYID"))
        return client

    @staticmethod
    def _is_ready(client):
        info = client.execute_command("CLUSTER INFO")
        return (info["cluster_state"], info["cluster_slots_ok"]) == ("ok", "16384")

    def owner(self, key):
        """The first owner of a user's key."""
        return key_slot(fingerprint(f"s{key}".encode())) // SLOTS_A_NODE

    def key_on(self, node, stem="key"):
        return next(key for n in count() if self.owner(key := f"{stem}{n}") == node)

    def move(self, key):
        """Move a key's slot to the next node, and yield before each step."""
        slot, source = key_slot(fingerprint(f"s{key}".encode())), self.owner(key)
        target = (source + 1) % 3
        giver, taker = self.clients[source], self.clients[target]
        taker.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", self.ids[source])
        giver.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", self.ids[target])
        yield
        while names := giver.execute_command("CLUSTER GETKEYSINSLOT", slot, 1):
            giver.migrate("127.0.0.1", self.servers[target].port, names, 0, 20_000)
            yield
        for client in (taker, giver):
            client.execute_command("CLUSTER SETSLOT", slot, "NODE", self.ids[target])
            yield


@contextmanager
def started(*config):
    with ExitStack() as stack:
        yield Cluster(stack, config)


@pytest.fixture(scope="module")
def cluster():
    with started() as cluster:
        yield cluster


@pytest.fixture
def store(open_store, cluster):
    return open_store(cluster.url, on_error="raise")


def test_a_url_and_both_kinds_of_client_reach_one_budget(open_store, cluster, store, call):
    port = cluster.servers[1].port
    with redis.RedisCluster("127.0.0.1", port) as client:
        clients = [client, redis.asyncio.RedisCluster("127.0.0.1", port)]
        stores = [store, *(open_store(client, **store._given) for client in clients)]
    limiters = [FixedWindow(5, 3600, name="one", store=store) for store in stores]
    assert [call(limiter.hit).remaining for limiter in limiters] == [4, 3, 2]


@pytest.mark.parametrize("stem", ["", "}", "{a}", "x" * 200])
def test_keys_spread_whatever_they_start_with(cluster, store, call, stem):
    limiter = Limiter.parse("1/hour; 5/day", store=store)
    keys = [stem, *(f"{stem}{number}" for number in range(149))]
    assert call(limiter.try_acquire_many, keys * 2) == [True] * 150 + [False] * 150
    for client in cluster.clients:
        assert len(client.keys(f"{store._settings.prefix}:*")) > 50


def test_a_long_batch_keeps_its_order_through_redirections(store, call):
    limiter = FixedWindow(50, 3600, store=store)
    assert call(limiter.try_acquire_many, list(range(30)) * 100) == [True] * 1500 + [False] * 1500


def test_members_with_one_key_are_one_script(cluster, store, call):
    limiter = Limiter.parse("9/minute; 20/hour; 50/day", store=store)
    wait_until(lambda: call(limiter.peek) and not store._backend()._mover.is_needed)
    before = sum(map(scripts_run, cluster.clients))
    assert all(call(limiter.hit, key) for key in ("", "}", "{a}b", None))
    assert sum(map(scripts_run, cluster.clients)) - before == 4


def test_members_on_different_nodes_are_all_or_none(cluster, store, call):
    user, site = SlidingLog(3, 3600, store=store), SlidingLog(100, 3600, store=store)
    pool = Concurrency(50, store=store)
    limiter = AllOf(site=site, pool=pool, user=user)
    key = {name: cluster.key_on(node) for node, name in enumerate(["site", "pool", "user"])}
    assert sum(call(limiter.try_acquire, key) for _ in range(20)) == 3
    assert call(limiter.try_acquire_many, [key, key | {"user": "another"}]) == [False, True]
    assert site.peek(key["site"]).remaining == 96
    call(limiter.release, key, 4)
    assert pool.peek(key["pool"]).remaining == 50


def test_a_flushed_script(cluster, store, call):
    limiter = FixedWindow(5, 3600, store=store)
    keys = [cluster.key_on(node) for node in range(3)]
    for _ in range(2):
        call(limiter.try_acquire_many, keys * 2)
        for client in cluster.clients:
            client.script_flush()
    assert [call(limiter.hit, key).remaining for key in keys] == [0, 0, 0]


def test_the_wrong_kind_of_url(open_store, cluster, redis_url):
    as_single = FixedWindow(5, 3600, store=open_store(cluster.servers[0].url))
    with pytest.raises(StoreUnavailable, match=r"use redis\+cluster://"):
        as_single.hit(cluster.key_on(1))
    as_cluster = FixedWindow(5, 3600, store=open_store(redis_url.replace(":", "+cluster:", 1)))
    with pytest.raises(StoreUnavailable, match="Cluster mode is not enabled"):
        as_cluster.hit()


def test_a_slot_moves_under_load_and_every_call_counts_once(cluster, store):
    plenty, key = 10**9, cluster.key_on(0, "moving")
    members = [FixedWindow(plenty, window, store=store) for window in (3600, 7200, 9000)]
    with under_load(AllOf(*members), [key]) as load:
        for _ in cluster.move(key):
            load.wait_for(100, degraded=False)
    assert all(load.decisions)
    assert [plenty - it.peek(key).remaining for it in members] == [len(load.decisions)] * 3
    errors = cluster.clients[0].info("errorstats")
    assert {"errorstat_ASK", "errorstat_MOVED", "errorstat_TRYAGAIN"} <= errors.keys()


def test_a_dead_node_degrades_only_its_keys_until_its_replica_takes_over(open_store, caplog):
    with started() as cluster:
        replica = cluster.add_node()
        wait_until(lambda: cluster._is_ready(replica))
        replica.execute_command("CLUSTER REPLICATE", cluster.ids[0])
        limiter = FixedWindow(5, 3600, store=open_store(cluster.url))
        lost, safe = cluster.key_on(0), cluster.key_on(1)
        assert limiter.try_acquire_many([lost, safe], 2) == [True, True]
        wait_until(replica.dbsize)
        cluster.servers[0].stop()
        assert [limiter.hit(key).degraded for key in (lost, safe)] == [True, False]
        newcomer = open_store(cluster.servers[1].url.replace(":", "+cluster:", 1), on_error="raise")
        assert FixedWindow(5, 3600, store=newcomer).hit(safe)
        replica.execute_command("CLUSTER FAILOVER", "TAKEOVER")
        wait_for_recovery(limiter, lost)
        assert limiter.hit(lost).remaining == 2
        # Calls go to the replica as soon as it is known, which is before the probe's verdict.
        wait_until(lambda: len([line for line in caplog.messages if cluster.url in line]) == 2)


def test_a_cluster_that_is_down_at_first(open_store, call):
    with redis_server("cluster-enabled yes", f"cluster-port {free_port()}") as server:
        limiter = FixedWindow(5, 3600, store=open_store(server.url.replace(":", "+cluster:", 1)))
        server.stop()
        assert call(limiter.hit).degraded
        server.start()
        with server.client() as client:
            assert call(limiter.hit).degraded
            client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        wait_for_recovery(limiter)
        assert call(limiter.hit).remaining == 4


def test_the_least_permissions(open_store, cluster, call):
    rule = f"on >hunter2 {LEAST_ACL} +cluster|slots +asking".split()
    rule += ["+info"] * (redis.VERSION < (5, 1))
    for client in cluster.clients:
        client.execute_command("ACL SETUSER", "app", *rule)
    url = cluster.url.replace("//", "//app:hunter2@")
    limiter = FixedWindow(1, 60, name=repr(call), store=open_store(url, prefix="shop"))
    keys = [cluster.key_on(node) for node in range(3)]
    assert call(limiter.try_acquire_many, keys * 2) == [True] * 3 + [False] * 3
    assert limiter.stats().degraded == 0
    assert [client.acl_log() for client in cluster.clients] == [[]] * 3


def test_a_database_number(open_store):
    version = subprocess.check_output([server_program(), "--version"], text=True)
    if not re.match(r"Valkey server v=(9|\d\d)\.", version):
        pytest.skip("only Valkey 9 has databases in a cluster")
    with started("cluster-databases 2") as cluster:
        stores = [open_store(f"async+{cluster.url}/{db}", prefix="p") for db in (0, 1, 1)]
        limiters = [FixedWindow(1, 60, name="one", store=store) for store in stores]
        assert [limiter.try_acquire() for limiter in limiters] == [True, True, False]
        assert {"db0", "db1"} <= {db for it in cluster.clients for db in it.info("keyspace")}
