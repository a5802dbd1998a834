"""Behind Twemproxy, which sends a script to the shard of its first key."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.redis import redis_server, wait_until
from tests.support.servers import free_port
from tidegate import AllOf, Concurrency, SlidingLog

pytestmark = pytest.mark.skipif(not shutil.which("nutcracker"), reason="needs nutcracker")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def twemproxy(folder, shards, options):
    port = free_port()
    lines = [f"listen: 127.0.0.1:{port}", "redis: true", "hash: murmur", *options, "servers:"]
    lines += [f"  - 127.0.0.1:{shard.port}:1" for shard in shards]
    (folder / "proxy.yml").write_text("pool:\n" + "".join(f"  {line}\n" for line in lines))
    stats = ["-a", "127.0.0.1", "-s", str(free_port())]
    command = ["nutcracker", "-c", folder / "proxy.yml", "-o", folder / "log", *stats]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: listens(port))
            yield f"redis://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(params=[[], ['hash_tag: "{}"']], ids=["whole keys", "hash tags"])
def sharded(request, tmp_path):
    with (
        redis_server() as one,
        redis_server() as other,
        twemproxy(tmp_path, [one, other], request.param) as url,
    ):
        yield url, (one, other)


def test_a_member_is_counted_in_one_place(open_store, sharded, call):
    store = open_store(sharded[0], on_error="raise")
    user = SlidingLog(100, 3600, name="user", store=store)
    site = SlidingLog(10, 3600, name="site", store=store)
    both = AllOf(user=user, site=site)
    assert sum(call(both.try_acquire, {"user": n}) for n in range(60)) == 10
    assert not site.peek()
    assert all(shard.client().dbsize() for shard in sharded[1])


def test_members_with_one_key_agree_with_themselves_alone(open_store, sharded, call):
    store = open_store(sharded[0], on_error="raise")
    rate = SlidingLog(5, 3600, name="rate", store=store)
    pool = Concurrency(3, name="pool", store=store)
    keys = [*range(20)]
    assert call(AllOf(rate, pool).try_acquire_many, keys) == [True] * 20
    assert {(rate.peek(key).remaining, pool.peek(key).remaining) for key in keys} == {(4, 2)}


def test_a_shard_that_is_down_is_an_outage(open_store, sharded):
    limiter = SlidingLog(1, 3600, name="rate", store=open_store(sharded[0]))
    assert all(limiter.try_acquire_many(range(40)))
    sharded[1][0].stop()
    decisions = [limiter.hit(key) for key in range(40)]
    assert not any(decisions)
    assert any(decision.degraded for decision in decisions)
