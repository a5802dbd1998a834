"""Two processes send ten times the keys that a limit holds. Run with a directory and a count."""

import multiprocessing
import sys
import time
from pathlib import Path

from tests.processes.peer import confine
from tidegate import SharedStore, SlidingLog

BATCH = 10_000
directory, keys = Path(sys.argv[1]), int(sys.argv[2])
max_keys = keys // 10
confine([str(directory)])
limiter = SlidingLog(100, 3600, store=SharedStore("flood", max_keys=max_keys))


def flood(first):
    began = time.process_time()
    assert all(limiter.try_acquire_many(range(first, first + BATCH)))
    spent = time.process_time() - began
    assert not limiter.try_acquire("throttled")
    assert not limiter.try_acquire("paused")
    return spent


if __name__ == "__main__":
    import logging

    logging.disable()
    assert limiter.try_acquire("throttled", 100)
    limiter.pause("paused", seconds=3600)
    (segment,) = directory.iterdir()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for first in range(0, keys, max_keys):
            seconds = sum(pool.map(flood, range(first, first + max_keys, BATCH), chunksize=1))
            size = segment.stat().st_blocks * 512
            print(
                f"{first + max_keys:>12,} keys: {seconds / max_keys * 1e9:4.0f} ns of CPU a key, "
                f"{size / 1e6:.1f} MB"
            )
            assert size < 48 * max_keys + 2_000_000
    stats = limiter.stats()
    assert (stats.keys, stats.evicted, stats.degraded) == (max_keys, keys + 2 - max_keys, 0)
    segment.unlink()
