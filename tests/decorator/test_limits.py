"""What a limit does to calls, on every kind of callable."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import uuid4

import pytest

from tests.support.redis import redis_server
from tests.support.servers import wait_until
from tidegate import (
    AllOf,
    Concurrency,
    LeakyBucket,
    RateLimitExceeded,
    RedisStore,
    SharedStore,
    SlidingLog,
    rate_limit,
)

from .kinds import KINDS, run

every_kind = pytest.mark.parametrize("kind", KINDS)


def done():
    return "done"


def refusal(limited, *args, **kwargs):
    with pytest.raises(RateLimitExceeded) as caught:
        run(limited, *args, **kwargs)
    return caught.value


@every_kind
def test_refuses_over_the_limit_and_counts_each_call_once(kind, clock):
    original = kind(done)
    limited = rate_limit(rate=1, capacity=2, per=10)(original)
    for is_kind in (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    ):
        assert is_kind(limited) == is_kind(original)
    assert [run(limited), run(limited)] == ["done", "done"]
    assert refusal(limited).retry_after == 10
    clock.advance(10)
    assert run(limited) == "done"
    assert limited.limiter.stats()[:3] == (3, 1, 0)


@every_kind
@pytest.mark.parametrize("key", ["user", " user ", lambda user="ann": user])
def test_a_key_is_the_same_however_it_is_passed(kind, key, clock):
    limited = rate_limit("2/hour", key=key)(kind(done))
    run(limited)
    run(limited, "ann")
    refusal(limited, user="ann")
    assert run(limited, "bob") == "done"


@every_kind
def test_key_and_cost_callables_run_once_a_call(kind, clock):
    calls = []
    limited = rate_limit(
        AllOf(calls=SlidingLog(9, 60), letters=SlidingLog(5, 60)),
        key=lambda user: calls.append("key"),
        cost=lambda user: calls.append("cost") or {"letters": len(user)},
    )(kind(done))
    run(limited, "ann")
    assert refusal(limited, "bob").decision.remaining == 2
    assert calls == ["key", "cost"] * 2


@every_kind
@pytest.mark.parametrize(
    ("limit", "wait"),
    [
        (lambda: "1/s", True),
        (lambda: "1/s", timedelta(minutes=1)),
        (lambda: LeakyBucket(1, 2), False),
        (lambda: AllOf(LeakyBucket(1, 2), Concurrency(1)), False),
    ],
)
def test_waits_for_its_turn(kind, limit, wait, clock):
    limited = rate_limit(limit(), wait=wait)(kind(clock.now))
    assert run(limited) == 0
    with ThreadPoolExecutor() as pool:
        second = pool.submit(run, limited)
        wait_until(lambda: clock._alarms or second.done(), "the wait")
        clock.advance(1)
        assert second.result() == 1
    assert limited.limiter.stats()[:3] == (2, 0, 1)


@every_kind
def test_a_wait_known_to_be_too_long_fails_at_once(kind, clock):
    limited = rate_limit("1/hour", wait=3599)(kind(done))
    run(limited)
    assert refusal(limited).retry_after == 3600


@every_kind
def test_a_full_leaky_bucket_refuses_at_once(kind, clock):
    heard = []
    limited = rate_limit(LeakyBucket(1, 2), on_refusal=heard.append)(kind(done))
    assert limited.limiter.try_acquire(cost=2)
    assert refusal(limited).retry_after == 1
    assert (len(heard), limited.limiter.stats().refused) == (1, 1)


@every_kind
def test_a_permit_covers_the_body_however_it_ends(kind, clock):
    permit = Concurrency(1)
    assert not run(rate_limit(permit)(kind(permit.peek)))
    with pytest.raises(ZeroDivisionError):
        run(rate_limit(permit)(kind(lambda: 1 / 0)))
    with permit.hold(timeout=0):
        refusal(rate_limit(permit)(kind(done)))
        assert not permit.peek()


def test_a_cancelled_call_gives_back_its_permit(clock):
    limited = rate_limit(Concurrency(1), wait=True)(asyncio.sleep)

    async def main():
        calls = [asyncio.create_task(limited(3600)) for _ in range(2)]
        await asyncio.sleep(0)
        assert not limited.limiter.peek()
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)

    asyncio.run(main())
    assert limited.limiter.peek().remaining == 1


@every_kind
@pytest.mark.parametrize("wait", [False, 1])
def test_redis_is_asked_once_a_call(kind, wait, redis_url):
    import redis

    store = RedisStore(redis_url, timeout=10)
    limited = rate_limit("2/hour", name=str(uuid4()), store=store, wait=wait)(kind(done))
    run(limited)
    with redis.Redis.from_url(redis_url) as server:
        server.config_resetstat()
        run(limited)
        refusal(limited)
        commands = server.info("commandstats")
    assert sum(commands[name]["calls"] for name in commands if "eval" in name) == 2
    assert limited.limiter.stats()[:2] == (2, 1)


@pytest.mark.parametrize(("algorithm", "arguments"), [(SlidingLog, (1, 1)), (Concurrency, (1,))])
def test_the_loop_runs_while_redis_is_slow(algorithm, arguments):
    async def main(server, limited):
        with server.frozen():
            call = asyncio.create_task(limited(0, "done"))
            await asyncio.sleep(0.05)
            assert not call.done()
        assert await call == "done"

    with redis_server() as server:
        store = RedisStore(server.url, timeout=20, on_error="raise")
        limiter = algorithm(*arguments, name="slow", store=store)
        asyncio.run(main(server, rate_limit(limiter)(asyncio.sleep)))


@rate_limit("1/hour")
def at_module_level():
    pass


def test_scope_follows_the_declaration(clock):
    def factory(**scope):
        @rate_limit("1/hour; 2/day", **scope)
        def route():
            pass

        return repr(route.limiter)

    assert f"shared as '{__name__}:at_module_level'" in repr(at_module_level.limiter)
    assert factory().count("shared") == 2
    assert factory().count("private") == 2
    assert factory(name="named").count("shared as 'named'") == 2
    assert factory(store=SharedStore("decorator-tests")).count("by SharedStore") == 2


def test_a_limiter_in_use_keeps_what_it_has_spent(clock):
    limiter = SlidingLog(1, 60)
    limiter.acquire()
    refusal(rate_limit(limiter)(lambda: None))


def test_one_decorator_is_one_budget_and_two_are_two(clock):
    once = rate_limit("1/hour")
    first, second, third = once(done), once(lambda: None), rate_limit("1/hour")(done)
    first()
    refusal(second)
    assert third() == "done"
