"""A segment's file: who can read it, what it survives, and when it goes."""

import fcntl
import os
import struct
from pathlib import Path

import pytest

from tidegate import StoreUnavailable
from tidegate._native import SEGMENT_FORMAT

NAMED = "limiter = SlidingLog(5, 3600, name='api', store=SharedStore('jobs'))"
SERVERS_OWN = "limiter = SlidingLog(5, 3600)"
SPEND = "; sum(limiter.try_acquire() for _ in range(3))"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.fixture
def left(start, places):
    """The file of a named store in which a finished command has spent 3 of 5."""
    peer = start()
    assert peer(NAMED + SPEND) == 3
    peer.exit()
    (path,) = places[0].iterdir()
    return path


def test_nothing_is_made_before_first_use(start, places):
    start()(f"{NAMED}; {SERVERS_OWN}; repr(limiter)")
    assert not any(places[0].iterdir())


def test_a_named_store_lasts_from_one_command_to_the_next(left, start):
    assert start()(NAMED + SPEND) == 2


def test_the_stored_format(left):
    """Later releases find and judge files by the name and the preamble, so neither may change."""
    digest = "5d9a17cb70b9733aadc073a44c21889d"  # Of "jobs".
    assert left.name == f"tidegate-{os.geteuid()}-store-{digest}"
    magic, version, boot, seed, *keeper = struct.unpack_from("<8sQ16sQQQQ", left.read_bytes())
    assert (magic, version, keeper) == (b"tidegate", SEGMENT_FORMAT, [0, 0, 0])
    assert boot.hex() == Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace(
        "-", ""
    )
    assert seed != 0


def test_keys_are_stored_only_as_secretly_seeded_hashes(start, places):
    start()(
        """
        for store in "ab":
            SlidingLog(5, 60, name="api", store=SharedStore(store)).hit("ada@example.com")
        """
    )
    one, other = (path.read_bytes() for path in places[0].iterdir())
    assert one[32:40] != other[32:40]
    assert b"example" not in one + other


@pytest.mark.parametrize("umask", [0, 0o777])
def test_the_mode_is_0600_whatever_the_umask(start, places, umask):
    start()(f"os.umask({umask}); {NAMED}{SPEND}; {SERVERS_OWN}{SPEND}")
    assert [path.stat().st_mode & 0o777 for path in places[0].iterdir()] == [0o600] * 2


def test_a_name_never_becomes_a_path(start, places, tmp_path):
    names = ["../escape", "/etc/escape", "a\0b", "x" * 10_000, "\udc80", ".", "Jobs", "jobs"]
    spend = "SlidingLog(1, 60, name='api', store=SharedStore(name)).try_acquire()"
    assert all(start()(f"[{spend} for name in {names!r}]"))
    made = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [(path.parent, len(path.name.split("-")[-1])) for path in made] == [(places[0], 32)] * 8


FAULTS = {
    "empty": lambda path: os.truncate(path, 0),
    "cut in the preamble": lambda path: os.truncate(path, 20),
    "cut in the header": lambda path: os.truncate(path, 2000),
    "cut in a table": lambda path: os.truncate(path, 8192),
    "not a segment": lambda path: overwrite(path, 0, b"whatever"),
    "another format": lambda path: overwrite(path, 8, struct.pack("<Q", SEGMENT_FORMAT + 1)),
    "an earlier boot": lambda path: overwrite(path, 16, b"\1" * 16),
    "readable by others": lambda path: path.chmod(0o644),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_file_that_cannot_be_trusted_is_replaced(left, start, fault):
    FAULTS[fault](left)
    peers = start(), start()
    for peer in peers:
        peer.send(NAMED + SPEND)
    assert sum(peer.receive() for peer in peers) == 5
    assert 3500 < peers[0]("limiter.peek().retry_after") <= 3600
    assert list(left.parent.iterdir()) == [left]
    assert left.stat().st_mode & 0o777 == 0o600


def test_another_format_in_use_is_an_error_until_its_users_stop(left, start):
    old, new = start(), start()
    old(NAMED + SPEND)
    FAULTS["another format"](left)
    with pytest.raises(StoreUnavailable, match=f"has format {SEGMENT_FORMAT + 1}.*have stopped"):
        new(NAMED + SPEND)
    assert not old("limiter.try_acquire()")
    old.exit()
    assert new(NAMED + SPEND) == 3


def give_away(path, _):
    path.write_bytes(b"theirs")
    os.chown(path, 65534, 65534)


@pytest.mark.parametrize(
    "squat",
    [
        pytest.param(lambda path, target: path.symlink_to(target), id="symlink"),
        pytest.param(lambda path, _: path.symlink_to("nowhere"), id="dangling symlink"),
        pytest.param(lambda path, _: os.mkfifo(path), id="pipe"),
        pytest.param(lambda path, _: path.mkdir(), id="directory"),
        pytest.param(give_away, id="another user's file", marks=needs_root),
    ],
)
def test_what_is_not_our_own_file_is_left_alone(left, start, places, tmp_path, squat):
    target = left.rename(tmp_path / "target")
    squat(left, target)

    def state():
        return left.lstat().st_ino, left.lstat().st_mtime_ns, target.read_bytes()

    before = state()
    assert [start()(NAMED + SPEND) for _ in range(2)] == [3, 2]
    assert state() == before
    assert list(places[0].iterdir()) == [left]


def test_a_name_taken_everywhere_is_a_clear_error(left, start, places):
    left.unlink()
    for place in places:
        (place / left.name).mkdir()
    with pytest.raises(StoreUnavailable, match="not a regular file of this user's"):
        start()(NAMED + SPEND)


def test_a_file_in_a_later_directory_is_found_before_another_is_made(left, start, places):
    left.rename(places[1] / left.name)
    assert start()(NAMED + SPEND) == 2


def test_a_file_deleted_while_in_use_is_still_shared(left, start):
    assert start()(NAMED + "; limiter.try_acquire()")
    left.unlink()
    assert start()(NAMED + SPEND) == 1


def test_a_stuck_turn_delays_first_use_but_does_not_prevent_it(left, start, places):
    directory = os.open(places[0], os.O_RDONLY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        assert start()(NAMED + SPEND) == 2
    finally:
        os.close(directory)


def test_threads_sweeps_and_aliases_do_not_make_a_process_look_dead(start, places):
    holder = start()
    holder(
        """
        from concurrent.futures import ThreadPoolExecutor
        from threading import Barrier
        sys.setswitchinterval(1e-6)
        def first_use(number, together=Barrier(8)):
            together.wait()
            Concurrency(1, name=str(number), store=SharedStore("jobs")).acquire()
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(first_use, range(8)))
        """
    )
    (path,) = places[0].iterdir()
    alias = holder("sys.modules['tidegate._stores.host.segment_file'].file_name('store', 'alias')")
    for name in (alias, path.name.replace("store", "server")):
        os.link(path, places[0] / name)
    holder("SlidingLog(1, 1, store=SharedStore('alias')).hit()")
    holder(SERVERS_OWN + SPEND)
    held = "Concurrency(1, name=str(number), store=SharedStore('jobs'))"
    assert start()(f"[{held}.try_acquire() for number in range(8)]") == [False] * 8


def test_a_closed_standard_stream_is_not_reused_for_the_segment(start):
    peer = start()
    peer(f"os.close(2); {NAMED}{SPEND}")
    with pytest.raises(OSError, match="Bad file descriptor"):
        peer("os.write(2, b'a log line')")


def test_a_script_removes_its_segment_and_starts_no_helper(start, places):
    peer = start()
    peer("started = []; sys.addaudithook(lambda event, _: started.append(event))")
    peer(SERVERS_OWN + SPEND)
    assert "subprocess.Popen" not in peer("started")
    assert len(list(places[0].iterdir())) == 1
    peer.exit()
    assert not any(places[0].iterdir())


def test_the_next_start_removes_what_a_crash_left_and_nothing_else(left, start, places):
    def newcomer(peer, source):
        before = set(places[0].iterdir())
        peer(source)
        (path,) = set(places[0].iterdir()) - before
        return path

    running = newcomer(start(), SERVERS_OWN + SPEND)
    between_workers = newcomer(
        start(), f"{SERVERS_OWN}\nif os.fork() == 0: limiter.hit(); os._exit(0)\nos.wait()"
    )
    crashing = start()
    crashed = newcomer(crashing, SERVERS_OWN + SPEND)
    crashing.kill()
    old_draft, new_draft = (Path(f"{crashed}.{number}.new") for number in range(2))
    for draft in (old_draft, new_draft):
        draft.touch()
    os.utime(old_draft, (0, 0))

    newest = newcomer(start(), SERVERS_OWN + SPEND)
    assert set(places[0].iterdir()) == {left, running, between_workers, new_draft, newest}
