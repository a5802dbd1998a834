"""What a store's file survives, and what is never done to one."""

import asyncio
import os
import random
import sqlite3
import time
from contextlib import closing

import pytest

from tests.redis.tools import output_of
from tests.support.redis import wait_until
from tidegate import (
    AllOf,
    FixedWindow,
    Quota,
    SlidingLog,
    SQLiteStore,
    StoreUnavailable,
)
from tidegate._stores.urls import as_store

KILLS = 1000 if os.getenv("TIDEGATE_LONG_TESTS") else 100


@pytest.fixture
def path(tmp_path):
    return tmp_path / "limits.db"


def quota_in(path, limit=5, **options):
    return Quota(limit, "year", name="q", store=SQLiteStore(path, **options))


def test_kills_lose_no_acknowledged_spend(path):
    program = """
        import os, random, signal, sys, time, warnings
        from tidegate import Quota, SQLiteStore
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        store = SQLiteStore(sys.argv[1], timeout=30, on_error="raise")
        quota, kills = Quota(10**9, "year", name="q", store=store), int(sys.argv[2])
        quota.peek()
        acknowledgements = os.open(sys.argv[1] + ".told", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
        def worker():
            if not (pid := os.fork()):
                while quota.try_acquire():
                    os.write(acknowledgements, b".")
            return pid
        workers = [worker() for _ in range(3)]
        for kill in range(kills + 3):
            time.sleep(random.uniform(0, 0.01))
            os.kill(pid := workers.pop(0), signal.SIGKILL)
            assert os.waitpid(pid, 0)[1] == signal.SIGKILL
            workers += [worker()] if kill < kills else []
        os._exit(0)
    """
    output_of(program, path, KILLS)
    told, used = os.path.getsize(f"{path}.told"), quota_in(path, 10**9).usage()[0].used
    assert KILLS < told <= used <= told + KILLS + 3
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_another_boot_finds_every_kind_of_state(path, start, mounts, tmp_path):
    store = f"SQLiteStore({str(path)!r})"
    limits = f"limits = [SlidingLog(5, 3600, name='l', store={store}),"
    limits += f"Quota(5, 'year', name='q', store={store})]"
    before = start()
    before(f"{limits}; [it.hit(cost=3) for it in limits]; limits[0].pause('b', seconds=3600)")
    before.kill()
    (tmp_path / "boot_id").write_text("00000000-0000-4000-8000-000000000001\n")
    commands = (
        f"mount --bind {tmp_path}/boot_id /proc/sys/kernel/random/boot_id",
        "mount -t tmpfs none /dev/shm",
    )
    after = start(mounts(*commands))
    assert after(f"{limits}; [it.peek().remaining for it in limits]") == [2, 2]
    assert 3500 < after("limits[0].peek('b').retry_after") <= 3600


def test_separate_programs_share_counts_and_permits_and_leave_no_segment(path, start, places):
    peers = [start() for _ in range(3)]
    for peer in peers:
        peer(f"quota = Quota(500, 'year', name='q', store='sqlite:///{path}?timeout=30')")
        peer(f"pool = Concurrency(1, name='p', store='sqlite:///{path}')")
        peer.send("sum(quota.try_acquire() for _ in range(400))")
    assert sum(peer.receive() for peer in peers) == 500
    assert [peer("pool.try_acquire()") for peer in peers] == [True, False, False]
    for peer in peers:
        peer.exit()
    assert [*places[0].iterdir()] == []


@pytest.mark.parametrize("on_error", ["local", "allow", "deny", "raise"])
def test_a_locked_file_follows_on_error(path, on_error):
    quota = quota_in(path, timeout=0.05, on_error=on_error)
    quota.hit(cost=3)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        if on_error == "raise":
            with pytest.raises(StoreUnavailable, match=r"limits\.db is unavailable.*locked"):
                quota.hit()
            passed = 0
        else:
            passed = sum(quota.try_acquire_many([None] * 4))
            assert passed == {"local": 2, "allow": 4, "deny": 0}[on_error]
    wait_until(lambda: quota_in(path).usage()[0].used == 3 + passed)


def test_a_locked_file_does_not_block_the_loop(path):
    quota = quota_in(path, timeout=20)
    quota.hit()

    async def main(other):
        hit = asyncio.create_task(quota.hit_async())
        await asyncio.sleep(0.1)
        other.rollback()
        return await hit

    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        decision = asyncio.run(main(other))
    assert (decision.remaining, decision.degraded) == (3, False)


def test_a_full_disk_is_an_outage_and_then_charged(start, mounts, tmp_path):
    peer = start(mounts(f"mount -t tmpfs -o size=1m none {tmp_path}"))
    peer(f"quota = Quota(50, 'year', name='q', store='sqlite:///{tmp_path}/q.db'); quota.hit()")
    peer("import logging; logging.disable()")
    peer(f"with open('{tmp_path}/filler', 'wb', buffering=0) as it: it.write(bytes(2 << 20))")
    decisions = peer("[quota.hit() for _ in range(60)]")
    assert sum(map(bool, decisions)) == 49 and decisions[-1].degraded
    peer(f"os.unlink('{tmp_path}/filler')")
    wait_until(lambda: not peer("quota.peek().degraded"))
    assert peer("quota.usage()[0].used") == 50


def test_a_read_only_file_is_an_outage(start, mounts, path):
    with closing(SQLiteStore(path)) as store:
        Quota(5, "year", name="q", store=store).hit()
    folder = path.parent
    peer = start(mounts(f"mount --bind {folder} {folder}", f"mount -o remount,bind,ro {folder}"))
    peer("import logging; logging.disable()")
    decision = peer(f"Quota(5, 'year', name='q', store='sqlite:///{path}?on_error=deny').hit()")
    assert (decision.allowed, decision.degraded) == (False, True)


def change(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        for statement in statements:
            connection.execute(statement)


def ours(path):
    with closing(SQLiteStore(path)) as store:
        Quota(5, "year", name="q", store=store).try_acquire_many([None, *range(500)])
    return path


UNFIT = {
    "text": lambda path: path.write_text("notes\n" * 100),
    "foreign": lambda path: change(path, "CREATE TABLE users (name)"),
    "newer": lambda path: change(ours(path), "PRAGMA user_version = 99"),
    "cut short": lambda path: path.write_bytes(ours(path).read_bytes()[:5000]),
    "overwritten": lambda path: path.write_bytes(
        ours(path).read_bytes()[:1024] + random.Random(1).randbytes(60_000)
    ),
    "bad state": lambda path: change(
        ours(path), "UPDATE keys SET state = x'01' WHERE name > x'00'"
    ),
}


@pytest.mark.parametrize("kind", UNFIT)
def test_an_unfit_file_is_named_and_left_as_it_is(path, kind):
    UNFIT[kind](path)
    before = path.read_bytes()
    with (
        closing(SQLiteStore(path, on_error="allow")) as store,
        pytest.raises(StoreUnavailable, match=f"{path} cannot be used"),
    ):
        Quota(5, "year", name="q", store=store).hit()
    assert path.read_bytes() == before


def test_a_missing_folder_is_a_mistake(tmp_path):
    with pytest.raises(StoreUnavailable, match="No such file"):
        quota_in(tmp_path / "absent" / "q.db").hit()


def test_a_file_that_is_deleted_is_not_written_to_for_ever(path):
    quota = quota_in(path)
    quota.hit()
    for file in path.parent.iterdir():
        file.unlink()
    wait_until(lambda: quota.peek().remaining == 5 and path.exists())


def test_what_has_recovered_is_deleted(path):
    store = SQLiteStore(path)
    FixedWindow(1, 0.001, name="brief", store=store).try_acquire_many(range(3000))
    time.sleep(2)
    FixedWindow(10**6, 3600, name="steady", store=store).try_acquire_many([None] * 2000)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT count(*) FROM keys").fetchone()[0] <= 2


def test_a_burst_that_is_refused_never_touches_the_file(path):
    store = SQLiteStore(path)
    both = AllOf(SlidingLog(2, 3600), Quota(5, "year", name="q", store=store))
    assert both.try_acquire() and both.try_acquire()
    store._backend()._database.transact = None
    store._liaison.close()
    assert 3500 < both.hit().retry_after <= 3600


def test_secrets_are_not_in_the_file_which_is_private(path):
    with closing(SQLiteStore(path)) as store:
        Quota(5, "year", name="q", store=store).hit("sk-live-0123456789-abcd")
        store._liaison._notice_calls(), store._liaison._report(0)
    assert b"sk-live" not in path.read_bytes() and b"abcd" in path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0


def test_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        repr(as_store(" SQLite:///a%20b.db?on_error=Deny"))
        == f"SQLiteStore('{tmp_path}/a b.db', on_error='deny')"
    )
    for url, said in {
        "sqlite://a.db": "sqlite:///relative",
        "sqlite:///a?prefix=x": "prefix",
        "sqlite:///:memory:": "needs a file",
    }.items():
        with pytest.raises(ValueError, match=said):
            as_store(url)
