"""State in each released format is read whole."""

import gzip
import json
from contextlib import closing

import pytest
import redis

from tests.processes import peer
from tidegate import RedisStore, SQLiteStore
from tidegate._native import SEGMENT_FORMAT

from . import samples


def each_sample(pattern):
    return pytest.mark.parametrize(
        "sample", sorted(samples.FOLDER.glob(pattern)), ids=lambda it: it.name
    )


@each_sample("segment-*.gz")
def test_a_segment_opens(sample, tmp_path):
    store = f"SharedStore({samples.STORE_NAME!r})"
    with peer.start([tmp_path]) as process:
        process(f"SlidingLog(1, 1, name='any', store={store}).hit()")
    (path,) = tmp_path.iterdir()
    data = bytearray(gzip.decompress(sample.read_bytes()))
    data[16:32] = path.read_bytes()[16:32]  # This boot's identity.
    path.write_bytes(data)
    with peer.start([tmp_path]) as process:
        process(f"from {samples.__name__} import check; check({store})")


@each_sample("redis-*.json")
def test_redis_keys_open(sample, redis_url):
    with redis.Redis.from_url(redis_url) as client:
        for name, value in json.loads(sample.read_text()).items():
            if isinstance(value, str):
                client.set(name, bytes.fromhex(value))
            else:
                client.zadd(name, {bytes.fromhex(member): at for member, at in value.items()})
    with closing(RedisStore(redis_url, prefix=samples.STORE_NAME, timeout=20)) as store:
        samples.check(store)
        if sample.stem != "redis-1":
            samples.check_quota(store)


@each_sample("sqlite-*.gz")
def test_a_file_opens(sample, tmp_path):
    (path := tmp_path / "sample.db").write_bytes(gzip.decompress(sample.read_bytes()))
    with closing(SQLiteStore(path)) as store:
        samples.check_quota(store)
        samples.check(store)


def test_the_current_formats_have_samples(redis_url):
    with closing(RedisStore(redis_url, prefix="current", timeout=20)) as store:
        samples.write(store)
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        (version,) = {name.split(":")[1] for name in client.keys("current:*")}
    assert (samples.FOLDER / f"redis-{version}.json").exists()
    assert (samples.FOLDER / f"segment-{SEGMENT_FORMAT}.gz").exists()
    assert (samples.FOLDER / f"sqlite-{samples.SQLITE_FORMAT}.gz").exists()
