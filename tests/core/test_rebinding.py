"""What is in progress, and what is left behind, when limiters look up their state again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from tidegate import AllOf, Concurrency, MemoryStore, configure
from tidegate.testing import disabled, isolated


@pytest.fixture(params=["alone", "in AllOf"])
def permit(request):
    limiter = Concurrency(1, name=uuid4().hex)
    yield limiter if request.param == "alone" else AllOf(limiter, "99/s")
    configure(store=None)


def test_a_block_gives_its_permit_back_to_the_store_that_it_came_from(permit):
    with permit:
        configure(store=MemoryStore())
        permit.acquire()
    assert not permit.peek()
    configure(store=None)
    assert permit.peek()


@pytest.mark.parametrize("setting", [disabled, isolated])
def test_a_block_that_ends_inside_another_setting(permit, setting):
    permit.__enter__()
    with setting():
        permit.__exit__(None, None, None)
    assert permit.peek()


@pytest.mark.parametrize("setting", [disabled, isolated])
def test_a_block_within_a_block(permit, setting):
    with permit:
        with setting():
            with permit:
                pass
            assert permit.peek()
        assert not permit.peek()
    assert permit.peek()


def test_threads_on_either_side_of_a_change_each_end_their_own_block(permit):
    with ThreadPoolExecutor(1) as other:
        with permit:
            configure(store=MemoryStore())
            other.submit(permit.__enter__).result()
        assert not permit.peek()
        other.submit(permit.__exit__, None, None, None).result()
    assert permit.peek()
    configure(store=None)
    assert permit.peek()


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_tasks_on_either_side_of_a_change_each_end_their_own_block(permit, first_to_end):
    async def hold(until):
        async with permit:
            await until.wait()

    async def main():
        ends, tasks = [asyncio.Event(), asyncio.Event()], []
        for end in ends:
            tasks.append(asyncio.create_task(hold(end)))
            await asyncio.sleep(0)
            configure(store=store)
        ends[first_to_end].set()
        await tasks[first_to_end]
        is_free = permit.peek().allowed
        ends[1 - first_to_end].set()
        await asyncio.wait(tasks)
        return is_free

    store = MemoryStore()
    assert asyncio.run(main()) == (first_to_end == 1)
    configure(store=None)
    assert permit.peek()


def test_isolated_blocks_leave_no_memory_behind(run):
    program = """
        import resource
        from tidegate import SlidingLog
        from tidegate.testing import isolated

        limiter, peaks = SlidingLog(5, 60), []
        for block in range(2000):
            with isolated():
                limiter.try_acquire_many(range(1000))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        print(peaks[-1] - peaks[100])
    """
    assert int(run(program)) < 2000  # Kilobytes.


@pytest.mark.parametrize("key", ["None", "uuid.uuid4()", "10**30"])
def test_a_fork_during_the_first_decision(run, key):
    program = f"""
        import os, signal, threading, uuid
        from tidegate import SlidingLog

        limiter = SlidingLog(100, 60)
        for _ in range(3):
            threading.Thread(target=limiter.hit, args=[{key}]).start()
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(not limiter.hit({key}).headers())
        print(os.waitpid(child, 0)[1])
    """
    assert [run(program) for _ in range(4)] == ["0"] * 4
