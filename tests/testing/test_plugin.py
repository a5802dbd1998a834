"""The pytest plugin and `tidegate.testing`, as a user's suite meets them."""

import asyncio
import socket

import pytest

from tests.support.servers import ROOT
from tidegate import Concurrency, RateLimitExceeded, SlidingLog, rate_limit
from tidegate.testing import disabled, isolated

SAAS_SUITE = ROOT / "examples/test_saas.py"


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    """Runs pytest with the plugin, whether or not its entry point is installed."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    plugins = ("-p", "_tidegate_pytest", "-p", "xdist", "-p", "no:cacheprovider")
    return lambda *arguments: pytester.runpytest_subprocess(*plugins, "-Werror", *arguments)


def test_a_suite_that_does_not_ask_is_left_alone(pytester, run_pytest):
    pytester.makepyfile("""
        import sys

        def test_nothing_is_loaded_or_used(request):
            assert [name for name in sys.modules if "tidegate" in name] == ["_tidegate_pytest"]
            assert request.fixturenames == ["request"]
    """)
    run_pytest().assert_outcomes(passed=1)


def test_the_fixture_ends_with_its_test(pytester, run_pytest):
    pytester.makepyfile("""
        from tidegate import Limiter

        limiter = Limiter.parse("2/hour")

        def test_before():
            limiter.acquire()

        def test_during(tidegate_clock):
            assert limiter.try_acquire(cost=2)
            tidegate_clock.advance(7200)
            assert limiter.try_acquire(cost=2)

        def test_after():
            assert limiter.peek().remaining == 1
    """)
    run_pytest().assert_outcomes(passed=3)


def test_xdist_workers_never_share(pytester, run_pytest):
    pytester.makeconftest("import tidegate; limiter = tidegate.SlidingLog(1, 3600, name='one')")
    pytester.makepyfile("from conftest import limiter\ndef test(): assert limiter.try_acquire()")
    run_pytest("-n2", "--dist=each").assert_outcomes(passed=2)


@pytest.mark.parametrize("way", ["forwards", "backwards", "xdist"])
def test_the_saas_suite_passes_any_way_and_never_calls_the_store(
    pytester, run_pytest, monkeypatch, way
):
    pytester.makepyfile(test_saas=SAAS_SUITE.read_text())
    if way == "backwards":
        pytester.makeconftest("def pytest_collection_modifyitems(items): items.reverse()")
    with socket.create_server(("127.0.0.1", 0)) as store:
        monkeypatch.setenv("TIDEGATE_STORE", f"redis://127.0.0.1:{store.getsockname()[1]}?prefix=t")
        result = run_pytest(*["-n2"] * (way == "xdist"))
        result.assert_outcomes(passed=SAAS_SUITE.read_text().count("def test_"))
        store.setblocking(False)
        with pytest.raises(BlockingIOError):
            store.accept()


def test_disabled_passes_everything_and_spends_nothing(clock):
    limited, permit = rate_limit("1/hour")(asyncio.sleep), Concurrency(1)
    with disabled(), permit, permit:
        for _ in range(3):
            asyncio.run(limited(0))
        assert SlidingLog(0, 1).try_acquire()
    asyncio.run(limited(0))
    with pytest.raises(RateLimitExceeded):
        asyncio.run(limited(0))
    assert permit.peek()


def test_isolation_nests(clock):
    limiter = SlidingLog(1, 60)
    limiter.acquire()
    with isolated() as inner:
        limiter.acquire(timeout=0)
        inner.advance(60)
    assert limiter.peek().retry_after == 60
