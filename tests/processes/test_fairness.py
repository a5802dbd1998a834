"""Waiters in different processes are served in order, and one that has gone holds nobody up."""

import os
import signal
import time

import pytest

SET_UP = """
    import threading
    limiter = Concurrency(1, name="c", store="shared://fair")
    order = SlidingLog(1000, 3600, name="order", store="shared://fair")
    places = []
    def wait(level):
        with priority(level), limiter.hold(timeout=30):
            places.append(1000 - order.hit().remaining)
    threads = []
    def arrive(level=0):
        threads.append(threading.Thread(target=wait, args=[level]))
        threads[-1].start()
        time.sleep(0.1)
    def served():
        for thread in threads:
            thread.join()
        return places
"""


@pytest.fixture
def peers(start):
    peers = [start() for _ in range(3)]
    for peer in peers:
        peer(SET_UP)
    peers[0]("limiter.acquire()")
    return peers


def test_in_order_of_priority_and_then_of_arrival(peers):
    holder, one, other = peers
    for peer, level in ((one, 0), (other, 0), (one, 0), (one, -1), (other, 5)):
        peer(f"arrive({level})")
    holder("limiter.release()")
    assert [one("served()"), other("served()")] == [[2, 4, 5], [1, 3]]


def test_a_newcomer_does_not_go_ahead_of_another_process(peers):
    holder, waiter, _ = peers
    waiter("arrive()")
    holder("limiter.release(); wait(0)")
    assert [waiter("served()"), holder("served()")] == [[1], [2]]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_waiter_that_has_gone_is_passed(peers, fate):
    holder, first, second = peers
    first("arrive()")
    second("arrive()")
    os.kill(first.pid, fate)
    os.waitid(os.P_PID, first.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    holder("limiter.release()")
    assert second("served()") == [1]


def test_a_large_request_is_not_starved_by_another_process(start):
    small, large = start(), start()
    for peer in (small, large):
        peer("limiter = TokenBucket(1000, 500, name='b', store='shared://fair')")
    small.send("for _ in range(50): limiter.acquire(cost=50)")
    time.sleep(0.3)
    large("limiter.acquire(cost=400, timeout=1.5)")
    small.receive()
    assert large("limiter.stats().allowed") == 51


def test_a_large_request_that_has_gone_holds_no_small_one_up(start):
    large, small = start(), start()
    for peer in (large, small):
        peer("limiter = TokenBucket(10, 500, name='b', store='shared://fair')")
    small("limiter.acquire(cost=500)")
    large.send("limiter.acquire(cost=400)")
    time.sleep(0.2)
    os.kill(large.pid, signal.SIGKILL)
    small("limiter.acquire(timeout=0.6)")
    assert small("limiter.stats().allowed") == 2
