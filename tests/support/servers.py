"""Real servers with real workers, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATIENCE = 60

# The arguments that start each server, and what it logs once for each worker.
KINDS = {
    "uvicorn": ("{app} --port {port} --workers {workers} --no-access-log", "Started server"),
    "gunicorn": (
        "{app} --bind 127.0.0.1:{port} --workers {workers} --no-control-socket",
        "Booting worker",
    ),
    "granian": ("{app} --port {port} --workers {workers} --interface asgi", "Started worker"),
    "hypercorn": ("{app} --bind 127.0.0.1:{port} --workers {workers}", "Running on"),
    "uwsgi": (
        "--module {app} --http-socket 127.0.0.1:{port} --processes {workers} --home {home} "
        "--master --need-app --die-on-term --disable-logging",
        "spawned uWSGI worker",
    ),
}


NGINX = """
daemon off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass {upstream};
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        }}
    }}
}}
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, *, timeout=PATIENCE):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


@dataclass
class Running:
    process: subprocess.Popen
    log_path: Path
    port: int | None = None

    @property
    def pid(self):
        return self.process.pid

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def log(self):
        """All that it has written to stdout and stderr."""
        return self.log_path.read_text(errors="replace")

    def wait_until(self, condition, what):
        def met():
            value = condition()
            assert value or self.process.poll() is None, f"it exited before {what}"
            return value

        try:
            return wait_until(met, what)
        except AssertionError as error:
            error.add_note(self.log())
            raise


def environment(env=None):
    """This process's, with the repository importable and `env` on top."""
    merged = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})}
    merged["PYTHONPATH"] = os.pathsep.join(filter(None, [merged.get("PYTHONPATH"), str(ROOT)]))
    return merged


@contextmanager
def run(command, *, env=None, cwd=None):
    """Run a command in a process group of its own, which is gone on exit."""
    with tempfile.TemporaryDirectory() as scratch:
        log_path = Path(scratch, "log")
        with log_path.open("wb") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(env),
                cwd=cwd or ROOT,
                start_new_session=True,
            )
        try:
            yield Running(process, log_path)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def serve(kind, app, *, workers=4, env=None, cwd=None, args=(), launcher=(), unix_socket=None):
    """Serve `app` ("module:attribute"), and yield a `Running` once it answers.

    No request reaches the app meanwhile. granian serves ASGI unless `args` name another
    `--interface`. `launcher` is a command to run the server under. With `unix_socket`, it
    listens at that path.
    """
    template, announcement = KINDS[kind]
    port = free_port()
    fields = {"app": app, "port": port, "workers": workers, "home": sys.prefix}
    program = Path(sys.executable).with_name(kind)
    command = [*launcher, program, *(word.format(**fields) for word in template.split()), *args]
    if unix_socket:
        is_gunicorn = kind == "gunicorn"
        command += ["--bind", f"unix:{unix_socket}"] if is_gunicorn else ["--uds", unix_socket]
        command += ["--uds-permissions", "0o666"] * (kind == "granian")
    quiet = any("log-level" in word or word == "--no-log" for word in args)
    address = str(unix_socket) if unix_socket else ("127.0.0.1", port)
    with run(command, env=env, cwd=cwd) as server:
        server.port = port
        server.wait_until(
            lambda: (quiet or server.log().count(announcement) >= workers) and _answers(address),
            "its workers answered",
        )
        yield server


def _answers(address):
    """A worker turns away what is not HTTP without calling the app, so no limit is spent."""
    try:
        family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        with socket.socket(family) as connection:
            connection.settimeout(5)
            connection.connect(address)
            connection.sendall(b"?\r\n\r\n")
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    except OSError:
        return False
    return True


@contextmanager
def nginx(folder, upstream):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "this test needs nginx"
    port, config = free_port(), folder / "nginx.conf"
    config.write_text(NGINX.format(port=port, upstream=upstream))
    with run([program, "-p", folder, "-c", config, "-e", "stderr"]) as proxy:
        proxy.port = port
        proxy.wait_until((folder / "nginx.pid").exists, "nginx listened")
        yield proxy
