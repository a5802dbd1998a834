"""Little or no /dev/shm and read-only filesystems, each in a mount namespace of its own."""

import pytest

from tests.processes.client import admitted, get, serve_app
from tidegate import StoreUnavailable

READ_ONLY_TMP = "mount --rbind /tmp /tmp && mount -o remount,bind,ro /tmp && unset TMPDIR"
READ_ONLY_SHM = "mount -t tmpfs -o ro none /dev/shm"
FULL_SHM = "mount -t tmpfs -o size=64k none /dev/shm && head -c 64k /dev/zero > /dev/shm/filler"
SMALL_SHM = "mount -t tmpfs -o size=8m none /dev/shm"
FILL = """
    with open("/dev/shm/filler", "wb", buffering=0) as filler:
        filler.write(bytes(16 << 20))
    os.statvfs("/dev/shm").f_bavail
"""
LISTEN = """
    import logging
    logged = []
    logging.getLogger("tidegate").addFilter(lambda record: logged.append(record.getMessage()))
"""


@pytest.mark.parametrize(
    ("commands", "place"),
    [
        pytest.param([FULL_SHM], "/tmp/tidegate-", id="full"),
        pytest.param([READ_ONLY_SHM], "/tmp/tidegate-", id="read-only"),
        pytest.param([READ_ONLY_SHM, READ_ONLY_TMP], "/memfd:tidegate-", id="nothing writable"),
    ],
)
def test_recycled_workers_share_without_dev_shm(mounts, commands, place):
    with serve_app("gunicorn", "--max-requests", "40", launcher=mounts(*commands)) as server:
        assert admitted(server, calls=240, workers=6) == 100
        assert get(server, "/segment")[1].startswith(place)
        assert get(server, "/degraded")[1] is False


def test_a_flood_fills_a_small_dev_shm_and_the_limit_holds(start, mounts):
    peer = start(mounts(SMALL_SHM))
    peer(LISTEN)
    peer("limiter = SlidingLog(5, 3600); limiter.hit('throttled', 5)")
    assert peer("all(limiter.try_acquire_many(range(1_000_000)))")
    assert not peer("limiter.try_acquire('throttled')")
    assert peer("limiter.stats().evicted") > 0
    (message,) = peer("logged")
    assert "is full" in message
    # One limiter's flood leaves room for the next.
    assert peer("SlidingLog(1, 60).hit().degraded") is False


def test_a_filesystem_that_fills_up_in_use_crashes_nothing(start, mounts):
    peer = start(mounts(SMALL_SHM))
    peer(LISTEN)
    peer("limiter = SlidingLog(100, 3600); limiter.hit('throttled', 100)")
    assert peer(FILL) == 0
    peer("limiter.try_acquire_many(range(100_000))")
    for key in range(-40, 0):  # Each one's entries take the place of several keys.
        assert peer(f"sum(limiter.try_acquire({key}) for _ in range(150))") == 100
        peer(f"limiter.reset({key}); limiter.try_acquire_many(range(100))")
    assert not peer("limiter.try_acquire('throttled')")

    # A limit first used now takes its room from the one that holds the most.
    late = peer("[SlidingLog(1, 60, name=str(n)).hit() for n in range(3) for _ in 'ab'][-2:]")
    assert [(one.allowed, one.degraded) for one in late] == [(True, False), (False, False)]


def test_with_nowhere_to_share_a_limit_is_degraded_and_a_named_store_raises(start, mounts):
    peer = start(mounts(READ_ONLY_SHM, READ_ONLY_TMP, "mount -t tmpfs none /proc"))
    peer(LISTEN)
    decisions = peer("limiter = SlidingLog(1, 60); limiter.hit(), limiter.hit()")
    assert [(one.allowed, one.degraded) for one in decisions] == [(True, True), (False, True)]
    (message,) = peer("logged")
    assert "/dev/shm: Read-only file system" in message
    with pytest.raises(StoreUnavailable, match="/tmp: Read-only file system"):
        peer("SlidingLog(1, 60, store=SharedStore('jobs')).hit()")


def test_containers_that_share_dev_shm_stay_apart_and_clean_up_after_each_other(
    start, mounts, places
):
    def container():
        flags = ["--pid", "--fork", "--kill-child", "--mount-proc"]
        peer = start(mounts(f"mount --bind {places[0]} /dev/shm", flags=flags))
        assert peer("os.getpid(), SlidingLog(1, 60).try_acquire()") == (1, True)
        return peer

    first = container()
    (crashed,) = places[0].iterdir()
    container()
    assert len(list(places[0].iterdir())) == 2
    first.send("os._exit(1)")
    first.process.wait()
    container()
    assert len(list(places[0].iterdir())) == 2
    assert not crashed.exists()
