"""Workers find each other in a sandbox, across time namespaces and after a passing failure."""

import shutil
import subprocess
import sys

import pytest

from tests.support.servers import ROOT

POOL = """
import multiprocessing, subprocess, sys
def spend(_):
    from limits import limiter
    return sum(limiter.try_acquire() for _ in range(10))
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(4, maxtasksperchild=1) as pool:
        print(sum(pool.map(spend, range(4), chunksize=1)), flush=True)
    subprocess.run([sys.executable, "-c", "import pool; print(pool.spend(0))"])
"""
GUNICORN = """
import subprocess, sys, time, urllib.request
server = subprocess.Popen(
    [sys.executable, "-m", "gunicorn", "-w4", "--max-requests=5", "-b127.0.0.1:8000", "limits:app"]
)
answers = []
while len(answers) < 40 and server.poll() is None:
    try:
        answers.append(int(urllib.request.urlopen("http://127.0.0.1:8000").read()))
    except OSError:
        time.sleep(0.1)
server.terminate()
server.wait()
print(sum(answers))
"""
LIMITS = """
import tidegate
limiter = tidegate.SlidingLog(10, 3600)
def app(environ, respond):
    respond("200 OK", [])
    return [b"%d" % limiter.try_acquire()]
"""


@pytest.fixture
def in_gvisor(tmp_path):
    sandbox = ["runsc", "--network=none", "--ignore-cgroups", "do"]

    def run(*command):
        options = {"input": "", "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run([*sandbox, *command], cwd=ROOT, **options)

    if not shutil.which("runsc") or run("true").returncode:
        pytest.skip("gVisor does not run here")

    def python(source, *arguments):
        # The sandbox has a /tmp of its own.
        script = 'cd /tmp; echo "$1" >limits.py; echo "$2" >pool.py; shift 2; exec "$@"'
        done = run("sh", "-c", script, "sh", LIMITS, source, sys.executable, "pool.py", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return python


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_under_gvisor_shares_and_a_command_does_not(in_gvisor, method):
    assert in_gvisor(POOL, method) == ["10", "10"]


def test_gunicorn_under_gvisor(in_gvisor):
    assert in_gvisor(GUNICORN) == ["10"]


def test_a_worker_with_no_descriptor_at_first_joins_later(start):
    peer = start()
    peer("""
        import logging, resource
        logging.disable()
        limiter = SlidingLog(5, 3600)
        if not os.fork():
            limiter.hit(cost=5)
            os._exit(0)
        os.wait()
        usual = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, usual[1]))
    """)
    assert peer("limiter.hit().degraded")
    peer("resource.setrlimit(resource.RLIMIT_NOFILE, usual)")
    peer("while limiter.peek().degraded: time.sleep(0.01)")
    assert not peer("limiter.hit()")


def test_forks_share_an_objects_own_limiter(start):
    peer = start()
    peer("""
        def load():
            limiter, admitted = SlidingLog(5, 3600), 0
            for _ in range(6):
                if not os.fork():
                    os._exit(sum(limiter.try_acquire() for _ in range(5)))
                admitted += os.waitstatus_to_exitcode(os.wait()[1])
            return admitted
    """)
    assert peer("load(), load()") == (5, 5)


def test_a_shared_store_from_two_time_namespaces(start, places):
    shifted = ["unshare", "--map-current-user", "--time", "--monotonic", "86400", "--fork"]
    if subprocess.run([*shifted, "true"], capture_output=True).returncode:
        pytest.skip("this system does not permit time namespaces")
    here, there = start(), start([*shifted, "--kill-child"])
    there(f"from tests.processes.peer import confine; confine({[*map(str, places)]})")
    for peer in (here, there):
        peer("limiter = SlidingLog(5, 60, name='x', store='shared://both')")
    assert [peer("sum(limiter.try_acquire_many([0] * 3))") for peer in (here, there)] == [3, 2]
    assert all(50 < peer("limiter.hit(0).retry_after") <= 60 for peer in (here, there))
