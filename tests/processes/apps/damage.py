"""Opens and uses damaged copies of a segment. Run with a directory and a range of seeds."""

import faulthandler
import logging
import multiprocessing
import random
import resource
import sys
from contextlib import suppress
from pathlib import Path

from tests.processes.peer import confine
from tidegate import (
    Concurrency,
    FixedWindow,
    SharedStore,
    SlidingLog,
    SlidingWindow,
    StoreUnavailable,
    TokenBucket,
)
from tidegate._native import SEGMENT_PREAMBLE_BYTES

MOST_BYTES = 64 << 20
FORK = multiprocessing.get_context("fork")


def use(keys):
    store = SharedStore("damage", max_keys=60)
    for limiter in (
        TokenBucket(1, 20, per=3600, name="bucket", store=store),
        FixedWindow(20, 3600, name="fixed", store=store),
        SlidingWindow(20, 3600, name="window", store=store),
        SlidingLog(20, 3600, name="log", store=store),
        Concurrency(20, name="permits", store=store),
    ):
        # These are how a store that cannot do its work says so.
        with suppress(StoreUnavailable):
            for key in keys:
                for _ in range(key % 7 + 1):
                    limiter.hit(key).headers()
                limiter.peek(key)
                if key % 5 == 0:
                    limiter.pause(key, seconds=60)
                if key % 11 == 0:
                    limiter.reset(key)
                if key % 3 == 0 and not isinstance(limiter, Concurrency):
                    limiter.charge(key, 2)
                    limiter.refund(key)
            limiter.stats()


def damaged(original, seed):
    chance = random.Random(seed)
    data = bytearray(original)
    words = memoryview(data).cast("I")
    first = SEGMENT_PREAMBLE_BYTES // 4
    used = [index for index in range(first, len(words)) if words[index]]
    # Headers are few, and damage there does the most harm.
    small = [index for index in used if words[index] < len(data)]
    for _ in range(chance.choice([1, 4, 32, 256])):
        index = min(chance.choice(chance.choice([used, small])) + chance.randrange(2), used[-1])
        words[index] = chance.choice(
            [
                0,
                0xFFFF_FFFF,
                chance.getrandbits(chance.randint(1, 32)),
                words[index] ^ 1 << chance.randrange(32),
                words[chance.choice(small)],
            ]
        )
    return data[: chance.randrange(len(data))] if seed % 10 == 0 else data


def in_child(keys):
    child = FORK.Process(target=use, args=(keys,))
    child.start()
    child.join(20)
    child.kill()
    return child.exitcode


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    confine([str(directory)])
    logging.disable()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MOST_BYTES, 2 * MOST_BYTES))
    import tidegate._stores.host.segments  # noqa: F401  (once, not in each child)

    assert in_child(range(40)) == 0
    (segment,) = directory.iterdir()
    original = segment.read_bytes()
    for seed in range(*map(int, sys.argv[2:])):
        segment.write_bytes(damaged(original, seed))
        if (code := in_child(range(20, 100))) != 0:
            print(f"seed {seed}:", "a hang" if code is None else f"exit code {code}")
        elif segment.stat().st_blocks * 512 > MOST_BYTES:
            print(f"seed {seed}: the file grew out of all proportion")
