"""State that a real build of the first release wrote is read whole, and then removed."""

import json
import os
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest

from tests.redis.test_cluster import started
from tests.redis.test_settings import LEAST_ACL
from tests.support.redis import redis_server
from tests.support.servers import ROOT

FIRST_RELEASE = Path(ROOT, ".tools", "format-1")
pytestmark = pytest.mark.skipif(not FIRST_RELEASE.exists(), reason="run `make first-release`")


def run(store, calls, *, old=False):
    """What each limit admitted and whether it was paused, as sets, and the log."""
    env = os.environ | {"TIDEGATE_STORE": store, "PYTHONPATH": str(FIRST_RELEASE) if old else ""}
    program = str(Path(__file__).with_name("program.py"))
    start = "import runpy; "
    if store.startswith("shared://"):  # The first release had no such URL.
        start += f"import tidegate as t; t.configure(store=t.SharedStore({store[9:]!r})); "
        env["TIDEGATE_STORE"] = ""
    start += f"runpy.run_path({program!r}, run_name='__main__')"
    command = [sys.executable, "-W", "ignore", "-c", start, str(calls)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return *json.loads(done.stdout), done.stderr


def upgrade(store):
    assert run(store, 3, old=True) == ([3], [False], "")
    *seen, log = run(store, 1)
    assert seen == [[1], [True]]
    assert run(store, 9)[:2] == ([1], [True])
    return log


def test_a_shared_store():
    before = set(Path("/dev/shm").glob("tidegate-*-store-*"))
    try:
        assert upgrade(f"shared://{uuid4()}") == ""
    finally:
        made = set(Path("/dev/shm").glob("tidegate-*-store-*")) - before
        for path in made:
            path.unlink()
    assert [path.suffix for path in made] == [""]


@pytest.mark.parametrize("may_scan", [True, False])
def test_redis_within_the_first_releases_acl(may_scan):
    rights = [it for it in LEAST_ACL.split() if may_scan or it != "+scan"]
    with redis_server(f"user app on >pw {' '.join(rights)}") as server, server.client() as client:
        log = upgrade(f"redis://app:pw@127.0.0.1:{server.port}?prefix=shop&timeout=20")
        assert ("+scan" in log) == (not may_scan)
        assert not client.keys("shop:1:*")
        assert not any(b"secret" in name for name in client.keys("*"))
        lives = [client.ttl(name) for name in client.keys("shop:2:*}:*")]
        assert min(lives) > 3500
        assert max(lives) < 86_500
        assert not client.acl_log()


def test_a_cluster():
    with started() as cluster:
        assert upgrade(f"{cluster.url}?prefix=shop&timeout=20") == ""
        assert not any(client.keys("shop:1:*") for client in cluster.clients)


def test_side_by_side_each_release_holds_the_limit_and_neither_resets_the_other(redis_url):
    store = f"{redis_url}?prefix={uuid4().hex}&timeout=20"
    turns = [run(store, 9, old=old)[0] for old in (True, False, True, False, True)]
    assert turns == [[5], [0], [5], [0], [0]]
