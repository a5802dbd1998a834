"""`on_refusal`, `dry_run` and the log."""

import asyncio
import logging
import subprocess
import sys

import pytest

from tests.decorator.kinds import KINDS, coroutine, run
from tests.support.servers import free_port
from tidegate import (
    AllOf,
    Concurrency,
    LeakyBucket,
    RateLimitExceeded,
    RedisStore,
    SlidingLog,
    rate_limit,
)

every_kind = pytest.mark.parametrize("kind", KINDS)
SECRET = "sk-" + "secret"


def done():
    return "done"


@every_kind
@pytest.mark.parametrize("wait", [False, 5])
def test_on_refusal_hears_each_refusal_once(kind, wait, clock):
    heard = []
    limited = rate_limit("1/minute", key="user", wait=wait, on_refusal=heard.append)(kind(done))
    run(limited, SECRET)
    with pytest.raises(RateLimitExceeded) as caught:
        run(limited, SECRET)
    assert heard == [(limited.limiter, SECRET, caught.value.decision, False, None)]
    assert SECRET not in repr(heard)


def test_a_refusal_from_inside_is_not_this_limits(clock):
    heard = []
    with pytest.raises(RateLimitExceeded):
        rate_limit(Concurrency(1), on_refusal=heard.append)(SlidingLog(0, 1).acquire)()
    assert not heard


@pytest.mark.parametrize("dry_run", [False, True])
def test_an_async_callback_is_awaited(dry_run, clock):
    heard = []

    async def on_refusal(refusal):
        await asyncio.sleep(0)
        heard.append(refusal.dry_run)

    async def main():
        limited = rate_limit("0/s", on_refusal=on_refusal, dry_run=dry_run)(coroutine(done))
        await asyncio.gather(limited(), return_exceptions=True)

    asyncio.run(main())
    assert heard == [dry_run]


@every_kind
@pytest.mark.parametrize("wait", [False, True])
@pytest.mark.parametrize(
    "limit",
    [lambda: "2/s", lambda: LeakyBucket(1, 2), lambda: AllOf(LeakyBucket(1, 2), Concurrency(1))],
)
def test_a_dry_run_counts_but_neither_refuses_nor_waits(kind, wait, limit, clock):
    heard = []
    limited = rate_limit(limit(), wait=wait, dry_run=True, on_refusal=heard.append)(kind(done))
    assert [run(limited) for _ in range(5)] == ["done"] * 5
    assert [refusal.dry_run for refusal in heard] == [True] * 3
    assert limited.limiter.stats()[:3] == (2, 3, 0)


def test_a_dry_run_gives_back_only_the_permits_it_took(clock):
    @rate_limit(Concurrency(1), dry_run=True)
    def nested(depth):
        return [*(nested(depth - 1) if depth else []), nested.limiter.peek().allowed]

    assert nested(2) == [False] * 3
    assert nested.limiter.stats()[:2] == (1, 2) and nested.limiter.peek()


def test_a_dry_run_outlives_its_store():
    store = RedisStore(f"redis://127.0.0.1:{free_port()}", on_error="raise")
    limited = rate_limit("1/s", name="nowhere", store=store, dry_run=True)(done)
    assert limited() == "done"
    assert limited.limiter.stats().degraded == 1


def broken(refusal):
    raise KeyError(refusal.key)


async def broken_async(refusal):
    broken(refusal)


@pytest.mark.parametrize("on_refusal", [broken, broken_async])
def test_a_broken_callback_is_logged_and_changes_nothing(on_refusal, clock, caplog):
    with pytest.raises(RateLimitExceeded):
        run(rate_limit("0/s", key="user", on_refusal=on_refusal)(coroutine(done)), SECRET)
    assert "on_refusal raised KeyError" in caplog.text and "in broken" in caplog.text
    assert SECRET not in caplog.text


def test_refusals_are_logged_without_their_keys(clock, caplog):
    caplog.set_level(logging.DEBUG, "tidegate")
    run(rate_limit("0/s", key="user", name="new\nline", dry_run=True)(coroutine(done)), SECRET)
    with pytest.raises(RateLimitExceeded):
        run(rate_limit("0/s", key="user")(coroutine(done)), SECRET)
    assert [record.levelname for record in caplog.records] == ["INFO", "DEBUG"]
    assert "'new\\nline'" in caplog.messages[0] and "would have refused" in caplog.messages[0]
    assert SECRET not in caplog.text


def test_nothing_is_printed_by_default():
    program = "import tidegate; tidegate.rate_limit('0/s', dry_run=True)(abs)(1)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
