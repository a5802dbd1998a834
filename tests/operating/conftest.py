import json
import subprocess
import sys
from contextlib import ExitStack
from uuid import uuid4

import pytest

from tests.conformance.scratch import scratch_store
from tests.redis.test_cluster import started
from tests.support.servers import environment


@pytest.fixture(scope="session")
def cluster_url():
    with started() as cluster:
        yield cluster.url


@pytest.fixture(params=["server", "shared", "sqlite", "redis", "cluster"])
def url(request, tmp_path):
    """A fresh store's, or "" for a server's own."""
    with ExitStack() as stack:
        match request.param:
            case "server":
                yield ""
            case "shared":
                yield f"shared://{stack.enter_context(scratch_store())._name}"
            case "sqlite":
                yield f"sqlite:///{tmp_path}/limits.db"
            case kind:
                yield f"{request.getfixturevalue(f'{kind}_url')}?prefix={uuid4().hex}&timeout=10"


def tidegate(*arguments, code=0, **options):
    """Runs the command. Returns what it printed, or for a failure its error."""
    command = [sys.executable, "-W", "error", "-m", "tidegate", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, env=environment(), timeout=60, **options)
    assert (done.returncode, bool(done.stderr)) == (code, bool(code)), done.stderr
    text = (done.stderr if code else done.stdout).decode()
    return json.loads(text) if "--json" in arguments and not code else text
