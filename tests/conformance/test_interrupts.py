"""An exception lands at each step of each call, as one from a signal handler can."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
from functools import partial
from itertools import count
from textwrap import dedent
from uuid import uuid4

import pytest

from tidegate import (
    AllOf,
    Concurrency,
    MemoryStore,
    RateLimitExceeded,
    RedisStore,
    StoreUnavailable,
    TokenBucket,
    rate_limit,
)

# A coroutine that is interrupted before its first step is reported as never awaited.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@pytest.fixture(autouse=True)
def _collected():
    """So that those reports come during this test, and not a later one."""
    yield
    gc.collect()


class Interrupt(BaseException):
    pass


class Interrupter:
    """Raises where CPython runs signal handlers: entering a function, and after a native call."""

    def __init__(self, step):
        self.left, self.where = step, None

    def __call__(self, frame, event, _):
        inside = frame
        while inside and not inside.f_globals["__name__"].startswith("tidegate"):
            inside = inside.f_back
        # asyncio itself loses a callback if it is interrupted in queueing or starting it.
        is_asyncio = frame.f_globals["__name__"].startswith("asyncio") or (
            event == "call" and frame.f_back.f_code.co_qualname == "Handle._run"
        )
        if inside and not is_asyncio and event in ("call", "c_return"):
            self.left -= 1
            if self.left < 0:
                self.where = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                raise Interrupt

    def run(self, work):
        """The traceback stays alive, as in a notebook, so that no finalizer does the work."""
        hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
        sys.setprofile(self)
        try:
            work()
        # An event loop logs an exception in a callback, and the calls under way lose their replies.
        except (Interrupt, StoreUnavailable) as error:
            assert self.where
            self.error = error
        finally:
            sys.setprofile(None)
            sys.unraisablehook = hook


def hold(limiter, key):
    with limiter.hold(key, timeout=10):
        pass


def block(limiter, key):
    with limiter:
        pass


def acquire(limiter, key):
    limiter.acquire(key, timeout=10)
    limiter.release(key)


def try_acquire(limiter, key):
    if limiter.try_acquire(key):
        limiter.release(key)


def batch(limiter, key):
    if limiter.try_acquire_many([key, key])[0]:
        limiter.release(key)


def decorated(limiter, key):
    if limiter not in _decorated:
        _decorated[limiter] = rate_limit(limiter, key="key", wait=10)(lambda key: None)
    _decorated[limiter](key)


async def hold_async(limiter, key):
    async with limiter.hold(key, timeout=10):
        pass


async def block_async(limiter, key):
    async with limiter:
        pass


_decorated = {}
CALLS = [hold, block, acquire, try_acquire, batch, decorated, hold_async, block_async]
SET_UPS = [("alone", True), ("all_of", False)]
if os.getenv("TIDEGATE_LONG_TESTS"):
    SET_UPS += [("alone", False), ("all_of", True)]


@pytest.mark.parametrize(("shape", "is_contended"), SET_UPS)
@pytest.mark.parametrize("call", CALLS, ids=lambda it: it.__name__)
def test_no_permit_is_lost_and_the_next_call_is_normal(store, call, shape, is_contended):
    permits = Concurrency(1, name=uuid4().hex, store=store or MemoryStore())
    other = Concurrency(1, store=MemoryStore())
    rate = TokenBucket(1e6, 1e6, name=uuid4().hex, store=store)
    limiter = permits if shape == "alone" else AllOf(permits, other, rate)
    key = None if call in (block, block_async) else "key"
    loop = asyncio.new_event_loop()

    def work():
        if coroutine := call(limiter, key):
            loop.run_until_complete(coroutine)

    work()
    for step in count():
        if is_contended:
            permits.acquire(key)
            (rival := threading.Timer(0.002, permits.release, [key])).start()
        (interrupter := Interrupter(step)).run(work)
        if is_contended:
            rival.join()
        if not interrupter.where:
            break
        try:
            limiter.acquire(key, timeout=2)
        except RateLimitExceeded:
            pytest.fail(f"lost by an interrupt at {interrupter.where}")
        assert not limiter.peek(key).degraded
        limiter.release(key)
        work()
    loop.close()
    assert limiter.peek(key)


@pytest.mark.parametrize("call", [hold, hold_async], ids=lambda it: it.__name__)
def test_while_connecting(redis_url, call):
    for step in count():
        store = RedisStore(redis_url, prefix=uuid4().hex, timeout=2)
        limiter, loop = Concurrency(1, name="c", store=store), asyncio.new_event_loop()
        limiter._binding()

        def work(limiter=limiter, loop=loop):
            if coroutine := call(limiter, None):
                loop.run_until_complete(coroutine)

        (interrupter := Interrupter(step * 7)).run(work)
        work()
        assert not limiter.peek().degraded, interrupter.where
        store.close()
        loop.run_until_complete(asyncio.sleep(0))
        loop.close()
        if not interrupter.where:
            break
    assert step > 20


def test_while_buying_ahead(redis_url):
    store = RedisStore(redis_url, prefix=uuid4().hex, timeout=2)
    limiter = TokenBucket(1, 10_000, per=3600, name="hot", store=store)
    for step in count():
        assert all(limiter.try_acquire(step) for _ in range(7))
        (interrupter := Interrupter(step)).run(partial(limiter.try_acquire, step))
        decisions = [limiter.hit(step) for _ in range(30)]
        assert all(decisions) and not decisions[-1].degraded, interrupter.where
        assert 10_000 - 60 <= decisions[-1].remaining <= 10_000 - 37, interrupter.where
        if not interrupter.where:
            break
    store.close()
    assert step > 50


def test_real_signals_also_land_inside_native_code(redis_url):
    program = """
        import random, signal, sys, time
        from tidegate import Concurrency, RedisStore
        limiter = Concurrency(1, name="c", store=RedisStore(sys.argv[1], prefix=sys.argv[2]))
        limiter.peek()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: None
        for key in range(2000):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
                for _ in range(50):
                    with limiter.hold(key):
                        pass
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
        for key in range(2000):
            limiter.acquire(key, timeout=5)
        print("none lost")
    """
    command = [sys.executable, "-c", dedent(program), redis_url, uuid4().hex]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "none lost\n"
