"""Real Redis servers on free loopback ports. TIDEGATE_REDIS_SERVER chooses the program."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.servers import free_port


def server_program():
    wanted = os.getenv("TIDEGATE_REDIS_SERVER")
    found = shutil.which(wanted or "redis-server") or (not wanted and shutil.which("valkey-server"))
    if found:
        return found
    message = f"{wanted or 'redis-server'} was not found: `make test` fetches one"
    if wanted or os.getenv("CI"):
        raise FileNotFoundError(message)
    pytest.skip(message)


def wait_until(condition, seconds=30):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {seconds} s")
        time.sleep(0.01)
    return value


class RedisServer:
    """One server process, which a test may stop, freeze and start again on the same port."""

    def __init__(self, folder, config, arguments):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = Path(folder)
        self._arguments = arguments
        self._process = None
        lines = ["bind 127.0.0.1", f"port {self.port}", 'save ""', f"dir {folder}", *config]
        (self.folder / "redis.conf").write_text("\n".join(lines) + "\n")

    @property
    def pid(self):
        return self._process.pid

    def client(self, **options):
        import redis

        return redis.Redis.from_url(self.url, **options)

    def start(self):
        command = [server_program(), self.folder / "redis.conf", *self._arguments]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._listens)

    def _listens(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"Redis did not start:\n{(self.folder / 'log').read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    @contextmanager
    def frozen(self):
        """The kernel still accepts connections and commands, but nothing answers."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


@contextmanager
def redis_server(*config, arguments=()):
    """Run a server with these extra lines of configuration."""
    with tempfile.TemporaryDirectory(prefix="redis-") as folder:
        server = RedisServer(folder, config, arguments)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def redis_url():
    with redis_server() as server:
        yield server.url
