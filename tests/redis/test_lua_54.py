"""The scripts on Lua 5.4, which Dragonfly embeds. Their commands go to a real Redis."""

import pytest
import redis
from lupa.lua54 import LuaRuntime

from tidegate import Concurrency, TokenBucket

from .test_traces import KINDS, replay
from .tools import STRUCT


@pytest.fixture
def store(open_store, redis_url):
    store, lua = open_store(redis_url, on_error="raise"), LuaRuntime(encoding=None)
    store._backend()._mover.is_needed = False  # Its scripts need Redis's `cmsgpack`.
    client, compiled = redis.Redis.from_url(redis_url, protocol=2), {}
    client.response_callbacks.clear()

    def call(*words):
        reply = client.execute_command(*words)
        return lua.table_from(reply) if isinstance(reply, list) else reply is not None and reply

    def ask_node(node, commands, quietly=False):
        for command in commands:
            if command.script not in compiled:
                source = b"return function(KEYS, ARGV) %b\nend" % command.script.by_source[1]
                compiled[command.script] = lua.execute(source)
            tables = lua.table_from(command.names), lua.table_from(command.arguments)
            command.reply = compiled[command.script](*tables)

    lua.execute(STRUCT)
    lua.globals()[b"redis"] = lua.table_from({b"call": call, b"pcall": call})
    store._backend()._transport.ask_node = ask_node
    yield store
    client.close()


def test_a_bucket_with_a_fractional_interval(store):
    assert TokenBucket(15, 100, name="bucket", store=store).hit().remaining == 99


def test_a_waiter_that_claims_its_turn(store):
    permits = Concurrency(1, name="permits", store=store)
    with permits, pytest.raises(Exception, match="rate limit exceeded"):
        permits.acquire(timeout=0.15)


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_answers_as_in_memory(store, kind):
    assert set().union(*(replay(store, seed, [kind], steps=100) for seed in range(8)))
