"""One suite for every store and for both twins of each call. A new store joins `store`."""

import asyncio
from contextlib import closing
from uuid import uuid4

import pytest

import tidegate
from tidegate._stores.host.store import SERVER_STORE
from tidegate.testing import ManualClock

from .crowd import Crowd
from .scratch import scratch_store
from .twins import Awaited


@pytest.fixture(scope="session", params=["private", "server", "shared", "redis", "sqlite"])
def store(request, tmp_path_factory):
    match request.param:
        case "private":
            yield None
        case "server":
            # The default, which a limiter with a clock uses only if told to.
            yield SERVER_STORE
        case "shared":
            with scratch_store() as store:
                yield store
        case "sqlite":
            path = tmp_path_factory.mktemp("conformance") / "limits.db"
            with closing(tidegate.SQLiteStore(path, timeout=30, on_error="raise")) as store:
                yield store
        case "redis":
            url = request.getfixturevalue("redis_url")
            store = tidegate.RedisStore(url, prefix="conformance", timeout=30, on_error="raise")
            with closing(store):
                yield store


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def build(store, clock):
    """Makes a limiter with fresh state on the store, and by default on the manual clock."""

    def build(kind, *arguments, **options):
        scope = {"store": store, "clock": clock, "name": store and uuid4().hex}
        return kind(*arguments, **scope | options)

    return build


@pytest.fixture(params=["sync", "async"])
def make(request, build):
    """`build`, but for "async" each call on the limiter goes to its coroutine twin."""
    if request.param == "sync":
        yield build
        return
    with asyncio.Runner() as runner:

        def make(kind, *arguments, **options):
            arguments = map(Awaited.unwrap, arguments)
            options = {name: Awaited.unwrap(value) for name, value in options.items()}
            return Awaited(build(kind, *arguments, **options), runner.get_loop())

        yield make


@pytest.fixture(params=["threads", "tasks"])
def crowd(request, monkeypatch):
    with closing(Crowd(request.param, monkeypatch)) as crowd:
        yield crowd
