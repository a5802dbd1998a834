import asyncio
import logging
from math import inf
from uuid import uuid4

import pytest
import redis

from tests.support.redis import redis_server
from tidegate._native import Leases, Message, Op
from tidegate.redis import RedisStore

from .proxy import Proxy


@pytest.fixture
def server():
    """A server of this test's own, to break."""
    with redis_server() as server:
        yield server


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def open_store():
    """Makes stores with a fresh prefix and a timeout that a busy machine will not reach."""
    stores = []

    def open_store(url_or_client, is_operated=False, **options):
        defaults = {"prefix": uuid4().hex[:8], "timeout": 20}
        stores.append(RedisStore(url_or_client, **defaults | options))
        if not is_operated:  # Its scripts would spoil the tests that count or hold back traffic.
            stores[-1]._liaison.close()
            stores[-1]._liaison._polled_at = inf
        return stores[-1]

    yield open_store
    # Otherwise permits that a test leaves are renewed at a port that is no longer its own.
    for store in stores:
        store.close()
        store._backend().tell = pretend_to_tell
    Leases.drop_all()
    for call in Leases.with_news():
        call.replace(Op.RESET).let_go()
    Leases.renew_all()


def pretend_to_tell(calls, quietly):
    return [bool(Message(call, True).delivered(bytes(58))) for call in calls]


@pytest.fixture
def store(open_store, redis_url):
    return open_store(redis_url, on_error="raise")


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


@pytest.fixture(params=["sync", "async"])
def call(request):
    """`call(limiter.hit, key)` makes that call, or awaits its twin on one loop for the test."""
    if request.param == "sync":
        yield lambda method, *arguments, **options: method(*arguments, **options)
        return
    with asyncio.Runner() as runner:

        def call(method, *arguments, **options):
            twin = getattr(method.__self__, f"{method.__name__}_async")
            return runner.run(twin(*arguments, **options))

        yield call


@pytest.fixture
def log(caplog):
    """`log(server)` is the messages so far that name that server."""
    caplog.set_level(logging.INFO, "tidegate")
    return lambda server: [line for line in caplog.messages if f":{server.port}" in line]
