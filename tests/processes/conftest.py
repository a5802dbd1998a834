import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.processes import peer
from tests.support.servers import ROOT, environment

if sys.platform != "linux":
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def places(tmp_path):
    """Stand-ins for /dev/shm and the temporary directory."""
    directories = [tmp_path / "shm", tmp_path / "tmp"]
    for directory in directories:
        directory.mkdir()
    return directories


@pytest.fixture
def start(places):
    """Starts a `Peer`, whose segments go in `places` unless it runs under a launcher."""
    with ExitStack() as stack:
        yield lambda launcher=(): stack.enter_context(
            peer.start(None if launcher else places, launcher)
        )


@pytest.fixture
def python():
    """Runs the interpreter to its end and returns what it printed. It must print no error."""

    def run(*arguments, launcher=(), env=None, timeout=100):
        done = subprocess.run(
            [*launcher, sys.executable, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=environment(env),
            cwd=ROOT,
            timeout=timeout,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@pytest.fixture(scope="session")
def mounts():
    """Gives a launcher that runs shell commands in a mount namespace, then the program there."""

    def launcher(*commands, flags=()):
        unshare = ["unshare", "--map-root-user", "--mount", *flags]
        trial = ["env", *unshare, "mount", "-t", "tmpfs", "none", "/dev/shm"]
        if subprocess.run(trial, capture_output=True).returncode:
            pytest.skip("this system does not permit private namespaces")
        return [*unshare, "sh", "-c", " && ".join([*commands, 'exec "$@"']), "sh"]

    return launcher
