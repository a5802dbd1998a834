"""Room follows live keys across all limits, in a /dev/shm of 8 MB."""

import pytest

USED = "(lambda it: 1 - it.f_bavail / it.f_blocks)(os.statvfs('/dev/shm'))"


@pytest.fixture
def peer(start, mounts):
    peer = start(mounts("mount -t tmpfs -o size=8m none /dev/shm"))
    peer("import logging; logging.disable()")
    return peer


@pytest.mark.parametrize("flood_lasts", [0.2, 3600])
def test_one_limits_flood_does_not_loosen_another(peer, flood_lasts):
    peer(f"api, login = SlidingLog(100, {flood_lasts}), SlidingLog(5, 3600, name='login')")
    peer("api.try_acquire_many(range(400_000)); time.sleep(0.2)")
    assert peer("sum(login.try_acquire(user) for _ in range(20) for user in range(2000))") == 10_000
    assert peer(USED) <= 0.9


def test_a_shortage_refuses_nobody(peer):
    peer("api, polite = SlidingLog(100, 3600), SlidingLog(10, 0.2)")
    peer("for _ in range(70): api.try_acquire_many(range(8000))")
    assert peer("api.stats().evicted")
    for _ in range(20):
        assert peer("time.sleep(0.04); all(polite.try_acquire_many(range(2000)))")


def test_short_lived_names_cost_flat_memory(peer):
    peer(f"""
        def use(names):
            assert all(not TokenBucket(1000, 1, name=f"t{{n}}").hit().degraded for n in names)
            return {USED}, int(open("/proc/self/statm").read().split()[1])
    """)
    (shared, pages), (shared_later, pages_later) = map(
        peer, ["use(range(30_000))", "use(range(30_000, 130_000))"]
    )
    assert shared_later - shared < 0.05
    assert pages_later - pages < 256


def test_refused_keys_outlast_a_flood(peer):
    peer("limiter = SlidingLog(1, 3600, store=SharedStore('small', max_keys=10_000))")
    peer("limiter.try_acquire_many([*range(100)] * 2)")
    peer("limiter.try_acquire_many(range(100, 12_100))")
    assert not any(peer("limiter.try_acquire_many(range(100))"))


def test_the_catalogue_lists_named_limits(peer):
    peer("login = SlidingLog(1, 60); login.try_acquire_many([0, 0, 0])")
    peer("(lambda: SlidingLog(1, 9))().hit()")
    peer("from tidegate._stores.host.segments import attach")
    [(name, counts)] = peer("[(it.name, it.counts) for it in attach(None).pool.catalogue(False)]")
    assert (name, counts) == ("peer:login", [1, 2, 0, 0, 0, 0])
