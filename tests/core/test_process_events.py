"""Signals, `fork`, interpreter exit and gevent while others wait. Each runs in its own process."""

import os

import pytest

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")

PRELUDE = """
        import asyncio, os, signal, sys, threading, time
        from tidegate import Concurrency, FixedWindow, LeakyBucket, TokenBucket

        def private(kind, *arguments):
            return kind(*arguments)

        def in_background(call, *arguments):
            threading.Thread(target=call, args=arguments, daemon=True).start()
"""


@posix
@pytest.mark.parametrize("call", ["limiter.acquire()", "asyncio.run(limiter.acquire_async())"])
def test_ctrl_c_lands_promptly_and_strands_nobody(run, call):
    program = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt():
            time.sleep(0.1)
            in_background(lambda: (limiter.acquire(), served.set()))
            sent.append(time.monotonic())
            os.kill(os.getpid(), signal.SIGINT)

        for attempt in range(20):
            limiter, served, sent = private(Concurrency, 1), threading.Event(), []
            limiter.acquire()
            try:
                in_background(interrupt)
                {call}
            except KeyboardInterrupt:
                delay = time.monotonic() - sent[0]
            limiter.release()
            assert served.wait(30)
            if delay < 0.1:
                break
        print(delay)
    """
    assert float(run(PRELUDE + program)) < 0.1


@posix
def test_a_signal_handler_may_wait_behind_the_call_it_interrupted(run):
    program = """
        limiter = private(FixedWindow, 2, 0.3)
        limiter.hit(cost=2)
        signal.signal(signal.SIGALRM, lambda *_: limiter.acquire())
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        limiter.acquire()
        while limiter.stats().allowed < 3:
            time.sleep(0.01)
        print("done")
    """
    assert run(PRELUDE + program) == "done"


@posix
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_forked_child_has_neither_its_parents_waiters_nor_its_permits(run, is_shared):
    program = f"""
        permits = Concurrency(1) if {is_shared} else private(Concurrency, 1)
        bucket = private(TokenBucket, 2000, 1)
        async def spin_async():
            while True:
                await bucket.acquire_async()
        def spin():
            while True:
                bucket.acquire()
        with permits:
            in_background(permits.acquire)
            for _ in range(3):
                in_background(spin)
                in_background(asyncio.run, spin_async())
            time.sleep(0.05)
            for _ in range(20):
                if child := os.fork():
                    assert os.waitpid(child, 0)[1] == 0
                    continue
                signal.alarm(30)
                bucket.acquire()
                asyncio.run(bucket.acquire_async())
                try:
                    permits.release()
                except RuntimeError:
                    os._exit(permits.try_acquire())
                os._exit(2)
            assert not permits.peek()
        print("done")
    """
    assert run(PRELUDE + program) == "done"


@posix
def test_a_child_that_leaves_its_parents_block_frees_nothing(run):
    program = """
        permits = Concurrency(2)
        with permits, permits.hold():
            if child := os.fork():
                os.waitpid(child, 0)
                print(permits.peek().remaining)
        if not child:
            os._exit(0)
        print(permits.peek().remaining)
    """
    assert run(PRELUDE + program).split() == ["0", "2"]


@pytest.mark.parametrize("callers", ["threads", "tasks", "threads on Redis"])
def test_the_interpreter_exits_cleanly_while_others_wait(run, request, callers):
    """Exit ends a daemon thread wherever it next asks for the GIL, so this takes some tries."""
    program = """
        def spin(limiter):
            while True:
                with limiter:
                    limiter.try_acquire(cost=0)
        async def spin_async(limiter):
            while True:
                async with limiter:
                    await asyncio.sleep(0)
        def start(callers, store=None):
            for limiter in (
                Concurrency(1, name=str(os.getpid()), store=store),
                TokenBucket(5000, 1),
                LeakyBucket(20_000, 9),
                FixedWindow(1, 99),
            ):
                limiter.peek()
                for _ in range(3):
                    if callers == "tasks":
                        in_background(lambda it: asyncio.run(spin_async(it)), limiter)
                    else:
                        in_background(spin, limiter)
        start(*sys.argv[1:])
        time.sleep(0.03)
        print("done")
    """
    store = [request.getfixturevalue("redis_url")] if "Redis" in callers else []
    for _ in range(3 if store else 8):
        assert run(PRELUDE + program, callers, *store) == "done"


def test_no_thread_refills_sweeps_or_waits(run):
    if not os.path.isdir("/proc/self/task"):
        pytest.skip("reads /proc")
    program = """
        for limiter in TokenBucket(100, 1), private(FixedWindow, 1, 0.01):
            for _ in range(2):
                limiter.acquire()
                asyncio.run(limiter.acquire_async())
        print(len(os.listdir("/proc/self/task")))
    """
    assert run(PRELUDE + program) == "1"


def test_greenlets_wait_in_order_without_stopping_each_other(run):
    pytest.importorskip("gevent")
    program = """
        from gevent import monkey
        monkey.patch_all()
        import gevent
        from tidegate import Concurrency, TokenBucket

        permits, bucket, order = Concurrency(1), TokenBucket(500, 1), []
        def work(number):
            with permits, bucket:
                gevent.sleep(0.001)
                order.append(number)
        permits.acquire()
        greenlets = [gevent.spawn(work, number) for number in range(40)]
        gevent.sleep(0)
        with gevent.Timeout(0.01, False):
            permits.acquire()
        gevent.killall(greenlets[::2])
        permits.release()
        gevent.joinall(greenlets, raise_error=True)
        print(order == list(range(1, 40, 2)), permits.peek().remaining)
    """
    assert run(program) == "True 1"
