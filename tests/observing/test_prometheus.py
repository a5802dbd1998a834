import multiprocessing
from uuid import uuid4

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tidegate import RedisStore, SlidingLog, rate_limit
from tidegate.prometheus import LimiterCollector


def scrape(limiters):
    registry = CollectorRegistry()
    registry.register(LimiterCollector(limiters))
    families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = (sample for family in families for sample in family.samples)
    return {(name, *labels.items()): value for name, labels, value, *_ in samples}


def test_counts_are_labelled_by_limiter_alone(clock):
    limited = rate_limit("2/minute", key="user", dry_run=True)(lambda user: None)
    for user in ("ann", "ann", "ann", "bob"):
        limited(user)
    label = ("limiter", 'a "name"\nof two lines')
    assert scrape({label[1]: limited}) == {
        ("tidegate_allowed_total", label): 3,
        ("tidegate_refused_total", label): 1,
        ("tidegate_waited_total", label): 0,
        ("tidegate_degraded_total", label): 0,
        ("tidegate_evicted_total", label): 0,
        ("tidegate_keys", label): 2,
    }


def test_any_worker_reports_the_calls_of_all():
    limiter = SlidingLog(5, 3600, name=str(uuid4()))
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(limiter.try_acquire, ["key"] * 8, chunksize=1)
        there = pool.apply(scrape, [{"shared": limiter}])
    assert there == scrape({"shared": limiter})
    assert there["tidegate_allowed_total", ("limiter", "shared")] == 5
    assert there["tidegate_refused_total", ("limiter", "shared")] == 3


def test_redis_has_no_count_of_keys(redis_url):
    limiter = SlidingLog(5, 1, name=str(uuid4()), store=RedisStore(redis_url, timeout=10))
    limiter.acquire()
    samples = scrape({"remote": limiter})
    assert samples["tidegate_allowed_total", ("limiter", "remote")] == 1
    assert ("tidegate_keys", ("limiter", "remote")) not in samples


@pytest.mark.parametrize(
    ("limiters", "message"),
    [([], "mapping"), ({"search": "1/s"}, "'search' must be a Limiter"), ({1: None}, "name")],
)
def test_mistakes_fail_at_once(limiters, message):
    with pytest.raises(TypeError, match=message):
        LimiterCollector(limiters)
