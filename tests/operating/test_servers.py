"""An operator at a shell, beside a real server with two workers."""

import os
import pty
import signal
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.servers import environment, serve, wait_until
from tidegate import admin as api

from .conftest import tidegate

SECRET = "sk-live-0123456789-abcd"


class Site:
    def __init__(self, server, url):
        self.server, self.url = server, url
        self.target = ["--store", url] if url else ["--pid", server.pid]

    def get(self, path, **headers):
        connection = HTTPConnection("127.0.0.1", self.server.port, timeout=30)
        connection.request(
            "GET", path, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def passed(self, count, path="/login", **headers):
        return sum(self.get(path, **headers).status == 200 for _ in range(count))

    @property
    def admin(self):
        return api.connect(self.url) if self.url else api.connect(pid=self.server.pid)

    def change(self, *arguments):
        said = tidegate(*arguments, *self.target)
        time.sleep(
            self.url.startswith(("redis", "sqlite"))
        )  # A change reaches every host within a second.
        return said

    def wait_for(self, **calls):
        def counted():
            return {it.name: it.allowed + it.refused for it in self.admin.ls()} == calls

        wait_until(counted, "the counts", timeout=10)


@pytest.fixture
def site(url):
    with serve("uvicorn", "tests.operating.app:app", workers=2, env={"TIDEGATE_STORE": url}) as it:
        yield Site(it, url)


def test_an_address_is_found_reset_banned_and_given_more(site):
    home = {"X_Forwarded_For": "2001:db8::7"}
    assert (site.passed(8, **home), site.passed(1)) == (3, 1)
    site.wait_for(login=9)
    [login] = tidegate("ls", "--json", *site.target)
    assert [*login.values()][:5] == ["login", "3/hour; 10/day", "enforce", 4, 5]
    worst = {"limit": "login", "key": "2001:db8::/56", "refused": 5, "allowed": 3}
    assert tidegate("top", "--json", *site.target)[0] == worst
    usage = tidegate("show", "LOG", "2001:db8::7", "--json", *site.target)["usage"]
    assert [(it["limit"], it["used"]) for it in usage] == [(3, 3), (10, 3)]

    said = site.change("set", "login", "5/hour", "--key", worst["key"], "--for", "1d")
    assert "5/hour for 2001:db8::/56, for 1d" in said
    assert ("forgets" in said) != site.url.startswith(("redis", "sqlite"))
    assert (site.passed(8, **home), site.passed(8)) == (2, 2)
    site.admin.unset("login", key="2001:db8::1")
    site.change("reset", "login", "2001:db8::1")
    assert site.passed(8, **home) == 3

    site.admin.reset("login", all_keys=True)
    site.change("ban", "login", "127.0.0.1", "--for", "1h")
    assert (site.passed(4), site.passed(4, **home)) == (0, 3)
    assert 3590 < site.admin.show("login", "127.0.0.1").paused_for <= 3600
    site.change("unban", "login", "127.0.0.1")
    assert site.passed(4) == 3


def test_secrets_plans_routes_and_modes(site):
    assert site.passed(5, "/api?plan=pro", X_Api_Key=SECRET) == 4
    assert site.passed(3, "/api", X_Api_Key="short") == 2
    assert site.passed(2, "/own", X_Token="hunter2") + site.passed(1, "/own") == 2
    assert site.passed(2, "/a") + site.passed(2, "/b") + site.passed(3, "/trial") == 5
    site.wait_for(api=8, own=3, each=4, trial=3)
    shown = tidegate("top", *site.target)
    assert not any(it in shown for it in ("sk-live", "short", "hunter2")) and " ada " in shown
    [long] = [it.key for it in site.admin.top("api") if it.key.endswith(":abcd")]
    site.admin.ban("api", long, "5m")
    site.admin.set("api", "3/hour", key="short")
    wait_until(lambda: len(site.admin.show("each", "127.0.0.1").usage) == 2, "both routes")
    site.admin.reset("each", "127.0.0.1")
    site.admin.set("each", "2/hour", key="127.0.0.1")
    assert "It was dry-run" in site.change("mode", "trial", "enforce")
    assert site.get("/api", X_Api_Key=SECRET).getheader("Retry-After") in (
        "300",
        "299",
        "298",
        "297",
    )
    assert site.passed(3, "/api", X_Api_Key="short") == 1
    assert (site.passed(3, "/a"), site.passed(3, "/b"), site.passed(2, "/trial")) == (2, 2, 0)
    assert "short" not in tidegate("show", "api", *site.target)

    site.admin.mode("each", "off")
    site.change("mode", "api", "Dry Run")
    assert site.passed(3, "/api", X_Api_Key=SECRET) + site.passed(3, "/a") == 6
    assert site.get("/api", X_Api_Key="short").getheader("X-RateLimit-Limit") is None
    metrics = site.get("/metrics").text
    assert 'tidegate_allowed_total{limiter="each"} 9.0' in metrics
    assert 'tidegate_refused_total{limiter="api"} 9.0' in metrics
    site.change("mode", "each", "enforce")
    assert site.passed(1, "/a") == 0


@pytest.mark.parametrize("url", ["server"], indirect=True)
class TestOneServer:
    def test_mistakes_change_nothing(self, site):
        site.passed(3), site.passed(1, "/trial")
        for arguments, said in {
            ("reset", "lgoin", "--all"): "Did you mean:\n  login",
            ("reset", "l", "--all"): "could be any of",
            ("reset", "login"): "give a key, or --all",
            ("reset", "login", "ada"): "counts by address",
            ("set", "login", "5/minute"): "not a period",
            ("set", "login", "5"): "give a period too",
            ("ban", "login", "127.0.0.1", "--for", "10"): "with its unit",
            ("mode", "login", "on"): "enforce, dry-run or off",
        }.items():
            assert said in tidegate(*arguments, *site.target, code=2)
        assert site.passed(1) == 0 and not any(it.overrides for it in site.admin.ls())

    def test_two_servers_are_a_choice(self, site):
        with serve("uvicorn", "tests.operating.app:app", workers=1) as other:
            site.passed(1), Site(other, "").passed(2)
            choices = tidegate("ls", code=2)
            assert f"--pid {other.pid} " in choices and f"--pid {site.server.pid} " in choices
            children = Path(f"/proc/{site.server.pid}/task/{site.server.pid}/children").read_text()
            assert tidegate("ls", "--json", "--pid", children.split()[-1])[0]["allowed"] == 1

    @pytest.mark.skipif(os.geteuid() != 0, reason="needs to become another user")
    def test_another_user_cannot_attach(self, site):
        site.passed(1)
        program = "import os, sys; from tidegate._cli.main import main; import gettext, locale"
        program += "; import shutil; os.setuid(65534); sys.exit(main())"
        command = [sys.executable, "-c", program, "ls", *map(str, site.target)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment())
        assert done.returncode == 1 and "only they and root" in done.stderr

    def test_a_live_top_lets_the_segment_go(self, site):
        site.passed(5)
        [found] = api.connect(pid=site.server.pid)._target.args[0]()
        terminal, its_end = pty.openpty()
        command = [sys.executable, "-m", "tidegate", "top", *map(str, site.target)]
        with subprocess.Popen(command, stdout=its_end, stderr=its_end, env=environment()) as top:
            try:
                seen = b""
                while b"127.0.0.1" not in seen:
                    seen += os.read(terminal, 4096)
                top.send_signal(signal.SIGSTOP)
                assert str(found.inode[1]) not in Path(f"/proc/{top.pid}/maps").read_text()
                site.server.process.terminate()
                site.server.process.wait()
                wait_until(lambda: not os.path.exists(found.path), "the file to go")
                top.send_signal(signal.SIGCONT)
                assert top.wait(30) == 1
            finally:
                top.kill()
        os.close(terminal), os.close(its_end)


@pytest.mark.parametrize("url", ["redis"], indirect=True)
def test_a_server_only_counts_what_lives_in_redis(site):
    site.passed(4)
    assert "redis://" in tidegate("ls", "--pid", site.server.pid)
    assert "pass --store 'redis://" in tidegate(
        "reset", "login", "--all", "--pid", site.server.pid, code=2
    )


@pytest.mark.parametrize(
    "command", ["ls", "top", "show", "reset", "ban", "unban", "set", "unset", "mode", "replay"]
)
def test_help_has_an_example(command):
    assert f"example:\n  tidegate {command} " in tidegate(command, "--help")


def test_what_cannot_be_reached_is_a_failure():
    assert "no shared store" in tidegate("ls", "--store", "shared://never-made", code=1)
