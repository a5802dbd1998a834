from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.servers import wait_until
from tests.testing.clock import clock as clock

from .clients import CLIENTS
from .providers import Provider
from .upstream import serving


@pytest.fixture
def upstream():
    with serving() as server:
        yield server


@pytest.fixture(params=CLIENTS, ids=lambda kind: kind.__name__)
def paced(request, upstream):
    """Makes a client of each kind from a transport's arguments."""
    with ExitStack() as stack:
        yield lambda *limit, **options: stack.enter_context(request.param(*limit, **options))


@pytest.fixture
def api(monkeypatch):
    with serving(Provider) as server:
        for vendor in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{vendor}_BASE_URL", server.url)
            monkeypatch.setenv(f"{vendor}_API_KEY", "unused")
        yield server


@pytest.fixture
def later(clock):
    """Runs a call on a thread, and returns its future once it sleeps on the clock."""

    def start(*call):
        future = pool.submit(*call)
        wait_until(lambda: clock._alarms or future.done(), "the call to wait")
        assert not future.done()
        return future

    with ThreadPoolExecutor() as pool:
        yield start
        clock.advance(10**6)
