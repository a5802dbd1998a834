"""One limit across the workers of each real server, with no setting."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.processes.client import admitted, from_workers, get, serve_app
from tests.support.servers import run, wait_until
from tidegate import SlidingLog


def wait_until_gone(segment):
    wait_until(lambda: not os.path.exists(segment), "the segment to be removed", timeout=20)


def wait_until_ended(pids):
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids), "workers to end")


@pytest.mark.parametrize(
    "command",
    [
        "uvicorn",
        "gunicorn",
        "gunicorn --preload",
        "gunicorn --threads 4",
        "gunicorn --worker-class gevent",
        "granian",
        "hypercorn",
        "uwsgi",
        "uwsgi --lazy-apps",
    ],
)
def test_four_workers_admit_exactly_the_limit(command):
    with serve_app(*command.split()) as server:
        answers = from_workers(server, "/hourly", calls=1000, workers=4)
        assert sum(answers) == 100
        stats = get(server, "/stats")[1]
        assert (stats["allowed"], stats["refused"]) == (100, len(answers) - 100)
        assert (stats["degraded"], stats["keys"]) == (0, 1)

        # Two declarations on one line are two limits, and one in a function is private.
        assert admitted(server, "/first", calls=40) == admitted(server, "/second", calls=40) == 3
        assert set(from_workers(server, "/per-connection", calls=40, workers=4)) == {2}

        segment = get(server, "/segment")[1]
        assert os.stat(segment).st_mode & 0o777 == 0o600
    wait_until_gone(segment)


@pytest.mark.parametrize(
    ("workers", "args"), [(4, ()), (4, ("--preload",)), (1, ()), (1, ("--preload",))]
)
def test_the_limit_outlives_recycled_workers(workers, args):
    with serve_app("gunicorn", "--max-requests", "40", *args, workers=workers) as server:
        assert admitted(server, calls=240, workers=workers + 3) == 100
        assert get(server, "/stats")[1]["allowed"] == 100


def test_the_limit_outlives_killed_workers_and_a_deleted_file():
    with serve_app("gunicorn", workers=2) as server:
        assert admitted(server, calls=120, workers=2) == 100
        victims = set(from_workers(server, "/pid", calls=1, workers=2))
        os.unlink(get(server, "/segment")[1])
        for pid in victims:
            os.kill(pid, signal.SIGKILL)
        wait_until_ended(victims)
        assert admitted(server, calls=40, workers=2) == 0


@pytest.mark.parametrize("kind", ["uvicorn", "gunicorn"])
def test_two_servers_started_apart_do_not_share(kind):
    SlidingLog(1, 1, name="whatever this process hands down, they must not take it up")
    with serve_app(kind, workers=2) as one, serve_app(kind, workers=2) as other:
        assert admitted(one, calls=120, workers=2) == admitted(other, calls=120, workers=2) == 100


@pytest.mark.parametrize("kind", ["gunicorn", "uwsgi"])
def test_the_limit_outlives_a_reload(kind):
    with serve_app(kind, workers=2) as server:
        assert admitted(server, calls=120, workers=2) == 100
        old = set(from_workers(server, "/pid", calls=1, workers=2))
        os.kill(server.pid, signal.SIGHUP)
        wait_until_ended(old)
        assert admitted(server, calls=40, workers=2) == 0


def test_a_pool_in_a_worker_belongs_to_the_server():
    with serve_app("gunicorn", workers=2) as server:
        assert get(server, "/pool")[1] == 30
        assert admitted(server, calls=120, workers=2) == 70


def test_the_segment_goes_when_the_server_is_killed():
    with serve_app("gunicorn", workers=1) as server:
        segment = get(server, "/segment")[1]
        os.killpg(server.pid, signal.SIGKILL)
    wait_until_gone(segment)


def test_a_server_with_one_process_leaves_nothing():
    with serve_app("uvicorn", workers=1) as server:
        segment = get(server, "/segment")[1]
    wait_until_gone(segment)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_workers_that_drop_privileges_share():
    # Everything is loaded first, because that user may be unable to read this installation.
    env = {"GUNICORN_CMD_ARGS": "--config python:tests.processes.apps.preloading"}
    with serve_app("gunicorn", "--user", "nobody", "--max-requests", "40", env=env) as server:
        assert admitted(server, workers=6) == 100
        segment = get(server, "/segment")[1]
        assert os.stat(segment).st_uid != 0
    wait_until_gone(segment)


@pytest.mark.parametrize("command", ["uvicorn", "gunicorn", "gunicorn --preload", "uwsgi"])
def test_workers_share_on_a_system_with_no_proc(command, mounts):
    launcher = mounts("mount -t tmpfs none /proc")
    with serve_app(*command.split(), workers=2, launcher=launcher) as server:
        spent = get(server, "/pool")[1] if command.startswith("gunicorn") else 0
        assert spent + admitted(server, calls=200, workers=2) == 100


def test_celery_prefork(redis_url, tmp_path):
    results = tmp_path / "results"
    results.touch()
    env = {"CELERY_BROKER_URL": redis_url, "RESULTS": str(results), "C_FORCE_ROOT": "1"}
    options = "--concurrency 4 --max-tasks-per-child 5 --without-mingle --without-gossip"
    command = [sys.executable, "-m", "celery", "-A", "tests.processes.apps.tasks", "worker"]
    with run([*command, *options.split()], env=env) as worker:
        worker.wait_until(lambda: results.read_text().count("\n") == 30, "the tasks ran")
    pids, counts, segments = zip(*map(str.split, results.read_text().splitlines()), strict=True)
    assert len(set(pids)) > 4
    assert sum(map(int, counts)) == 100
    wait_until_gone(segments[0])
