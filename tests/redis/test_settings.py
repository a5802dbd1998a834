"""URLs, clients, TLS and logins; and that a mistake in them is raised, not ridden out."""

import http.server
import os
import pickle
import subprocess
import threading
from datetime import timedelta

import pytest
import redis
import redis.asyncio

from tests.support.redis import redis_server, wait_until
from tests.support.servers import free_port
from tidegate import AllOf, Concurrency, FixedWindow, SlidingLog, StoreUnavailable, TokenBucket
from tidegate._native import Policy
from tidegate._stores.redis import backend, scripts
from tidegate.redis import RedisStore

from .tools import output_of

# The rule that docs/redis.md gives.
LEAST_ACL = (
    "~shop:* +eval +evalsha +time +get +set +del +unlink +pexpire +zadd +zrem +zscore "
    "+zrangebyscore +scan"
)


def assert_works(store, call):
    limiter = FixedWindow(2, 3600, store=store)
    decisions = [call(limiter.hit) for _ in range(3)]
    assert [(it.allowed, it.degraded) for it in decisions] == [(True, False)] * 2 + [(False, False)]


def assert_mistake(store, call, match):
    limiter = TokenBucket(1, 5, store=store)
    for _ in range(2):
        with pytest.raises(StoreUnavailable, match=match) as raised:
            call(limiter.hit)
        assert "as it is set up" in str(raised.value)
        assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://", "redis://localhost:6379/0"),
        ("  REDIS://LocalHost/ \n", "redis://localhost:6379/0"),
        ("valkey://me:hunter@2@localhost:7000/3", "redis://localhost:7000/3"),
        ("redis://[::1]:7000?db=2&password=hunter@2", "redis://[::1]:7000/2"),
        ("rediss://:hunter2@localhost?ssl_cert_reqs=CERT_NONE", "rediss://localhost:6379/0"),
        ("redis://localhost?decode_responses=True&protocol=3", "redis://localhost:6379/0"),
        ("redis+unix://:hunter2@/run/a%20b.sock?db=1", "unix:///run/a%20b.sock?db=1"),
        ("redis+cluster://b:2, a:1", "redis+cluster://a:1,b:2"),
        ("rediss+sentinel://a,b:1/main/2", "rediss+sentinel://a:26379,b:1/main/2"),
    ],
)
def test_urls(url, shown):
    assert repr(RedisStore(url)) == f"RedisStore({shown!r})"


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("localhost:6379", "must start with redis://"),
        ("http://:hunter2@localhost", "must start with redis://"),
        ("redis://:hunter/2@localhost", "%2F"),
        ("redis://:hunter#2@localhost", "%23"),
        ("redis://:hunter?2@localhost", "%3F"),
        ("redis://:hunter?hunter=2@localhost", "port"),
        ("redis://:hunter[2@localhost", "percent-encode"),
        ("redis://localhost:99999", "port"),
        ("redis://localhost/shop", "database must be a number"),
        ("redis://localhost?db=one", "['`]db['`]"),
        ("redis://localhost?prefx=shop", "'prefx' is not an option"),
        ("redis://localhost?ssl_ca_certs=ca.pem", "needs rediss://"),
        ("rediss://localhost?ssl_cert_reqs=maybe", "required, optional or none"),
        ("redis://a,b", "several hosts"),
        ("redis+sentinel://a", "name the service"),
        ("unix://redis.sock", "absolute"),
        ("redis://localhost?prefix=", "prefix"),
        ("redis://localhost?timeout=soon", "timeout"),
        ("redis://localhost?lease=nan", "lease"),
        ("redis://localhost?on_error=ignore", "on_error"),
    ],
)
def test_bad_urls(url, why):
    with pytest.raises(ValueError, match=why) as raised:
        RedisStore(url)
    assert "hunter" not in str(raised.value)
    assert raised.value.__context__ is None or raised.value.__suppress_context__


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("timeout", 0, ValueError),
        ("timeout", -1, ValueError),
        ("timeout", float("inf"), ValueError),
        ("timeout", "1", TypeError),
        ("lease", 0.01, ValueError),
        ("prefix", b"shop", TypeError),
        ("prefix", "a\nb", ValueError),
        ("on_error", True, TypeError),
    ],
)
def test_bad_arguments(name, value, error):
    with pytest.raises(error, match=name):
        RedisStore("redis://localhost", **{name: value})


def test_what_is_not_a_primarys_client():
    sentinel = redis.Sentinel([("localhost", 26379)])
    with pytest.raises(TypeError, match="master_for"):
        RedisStore(sentinel)
    with pytest.raises(ValueError, match="primary"):
        RedisStore(sentinel.slave_for("main"))
    with pytest.raises(TypeError, match="not NoneType"):
        RedisStore(None)


def test_an_argument_overrides_the_url():
    url = "redis://localhost?prefix=shop&timeout=2&ON_ERROR=Deny&lease=5"
    assert RedisStore(url)._settings == ("shop", 2, "deny", 5, True)
    assert RedisStore(url, prefix="a", lease=timedelta(minutes=1))._settings == (
        "a",
        2,
        "deny",
        60,
        True,
    )
    assert RedisStore("redis://localhost")._settings == ("tidegate", 0.25, "local", 30, True)


def test_an_automatic_name_needs_a_given_prefix():
    with pytest.raises(ValueError, match=r"\?prefix="):
        TokenBucket(1, 1, store=RedisStore("redis://localhost"))
    TokenBucket(1, 1, store=RedisStore("redis://localhost"), name="named")
    TokenBucket(1, 1, store=RedisStore("redis://localhost", prefix="tidegate"))


def test_the_variable_moves_an_unchanged_program(server):
    code = """
        from tidegate import Limiter
        limiter = Limiter.parse("3/hour")
        print(limiter.try_acquire(), limiter.try_acquire())
    """
    env = os.environ | {"TIDEGATE_STORE": f"{server.url}/2?prefix=shop&timeout=20"}
    assert [output_of(code, env=env) for _ in range(2)] == ["True True", "True False"]
    with server.client(db=2) as client:
        assert len(client.keys("shop:*}:*")) == 1


@pytest.mark.parametrize("package", ["redis", "hiredis"])
def test_a_missing_package_names_the_extra(package):
    code = """
        import sys
        sys.modules[sys.argv[1]] = None
        try:
            import tidegate.redis
        except ImportError as error:
            print(error)
    """
    assert "pip install 'tidegate[redis]'" in output_of(code, package)


def test_a_limiter_pickles_to_the_same_budget(open_store, server):
    for source in (server.url, redis.Redis("127.0.0.1", server.port)):
        store = open_store(source)
        limiter = AllOf(SlidingLog(5, 3600, store=store), Concurrency(5, store=store))
        limiter.acquire(cost=2)
        copy, again = (pickle.loads(pickle.dumps(limiter)) for _ in range(2))
        assert copy.peek().remaining == 3
        assert copy._binding().budgets[0].store is again._binding().budgets[0].store
        copy.release(cost=2)


@pytest.mark.parametrize("package", [redis, redis.asyncio])
def test_a_client_lends_its_settings(open_store, call, package):
    with redis_server("requirepass hunter2") as server:
        options = {"password": "hunter2", "db": 4, "client_name": "mine", "decode_responses": True}
        store = open_store(package.Redis(host="127.0.0.1", port=server.port, **options))
        assert_works(store, call)
        assert "hunter2" not in repr(store)
        with server.client(password="hunter2") as client:
            assert [it["db"] for it in client.client_list() if it["name"] == "mine"] == ["4"]


def test_a_clients_retries_are_not_inherited(open_store, proxy):
    store = open_store(redis.Redis("127.0.0.1", proxy.port), on_error="raise")
    limiter = FixedWindow(10, 3600, store=store)
    limiter.peek()
    proxy.requests.clear()
    proxy.lose_reply = True
    with pytest.raises(StoreUnavailable):
        limiter.hit()
    assert sum(b"EVALSHA" in request for request in proxy.requests) == 1


def test_a_unix_socket(open_store, call):
    with redis_server("unixsocket redis.sock") as server:
        path = server.folder / "redis.sock"
        wait_until(path.exists)
        for source in (
            f"unix://{path}?db=1",
            redis.Redis(unix_socket_path=str(path)),
            redis.asyncio.Redis(unix_socket_path=str(path)),
        ):
            assert_works(open_store(source), call)
        assert call(TokenBucket(1, 1, store=open_store(f"unix://{path}.gone")).hit).degraded


class TestLogins:
    @pytest.fixture(scope="class")
    @staticmethod
    def server():
        users = [
            f"user app on >hunter/2 {LEAST_ACL}",
            "user plain on >hunter2 ~* +@all -@scripting",
        ]
        with redis_server("requirepass hunter2", *users) as server:
            yield server

    def test_the_least_permissions(self, open_store, server, call):
        url = server.url.replace("//", "//app:hunter%2F2@")
        store = open_store(url, prefix="shop", on_error="raise")
        limiter = AllOf(Concurrency(5, store=store), TokenBucket(1, 5, store=store))
        assert call(limiter.try_acquire_many, [1, 2]) == [True, True]
        call(limiter.pause, 1, seconds=5)
        call(limiter.reset, 1)
        call(limiter.release, 2)
        with server.client(password="hunter2") as client:
            assert [it for it in client.acl_log() if it["username"] == "app"] == []

    def test_a_credential_provider(self, open_store, server, call):
        provider = redis.UsernamePasswordCredentialProvider("default", "hunter2")
        client = redis.Redis("127.0.0.1", server.port, credential_provider=provider)
        assert_works(open_store(client), call)

    @pytest.mark.parametrize(
        ("login", "path", "why"),
        [
            ("", "", "NOAUTH|unauthenticated"),
            (":hunter3@", "", "invalid username-password"),
            ("plain:hunter2@", "", "NOPERM"),
            (":hunter2@", "/99", "DB index"),
        ],
    )
    @pytest.mark.parametrize("on_error", ["local", "allow"])
    def test_mistakes(self, open_store, server, call, log, login, path, why, on_error):
        url = server.url.replace("//", f"//{login}") + path
        assert_mistake(open_store(url, on_error=on_error), call, why)
        assert not log(server)


def test_a_server_without_scripts(open_store, call):
    with redis_server('rename-command EVAL ""') as server:
        assert_mistake(open_store(server.url), call, "unknown command|NOSCRIPT")


def test_a_password_that_the_server_does_not_want(open_store, server, call):
    assert_mistake(
        open_store(server.url.replace("//", "//:hunter2@")), call, "without any password"
    )


def test_a_server_that_comes_back_with_another_password(open_store, server):
    limiter = TokenBucket(1, 10**6, store=open_store(server.url))
    server.stop()
    assert limiter.hit().degraded
    with (server.folder / "redis.conf").open("a") as config:
        config.write("requirepass hunter2\n")
    server.start()
    with pytest.raises(StoreUnavailable, match="as it is set up"):
        wait_until(lambda: not limiter.hit().degraded)


def test_a_web_server_is_not_redis(open_store, call):
    class Refuses(http.server.BaseHTTPRequestHandler):
        def handle(self):
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            while self.request.recv(65536):
                pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refuses) as web:
        web.handle_error = lambda *_: None
        threading.Thread(target=web.serve_forever, args=[0.01]).start()
        try:
            assert_mistake(open_store(f"redis://127.0.0.1:{web.server_port}"), call, "not Redis")
        finally:
            web.shutdown()


class TestTls:
    @pytest.fixture(scope="class")
    @staticmethod
    def tls(tmp_path_factory):
        """A port that wants a client certificate, and the options that satisfy it."""
        folder, port = tmp_path_factory.mktemp("tls"), free_port()
        key, cert = str(folder / "key.pem"), str(folder / "cert.pem")
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        )
        subject = "-subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
        command = [*request.split(), *subject.split(), "-keyout", key, "-out", cert]
        subprocess.run(command, check=True, capture_output=True)
        files = [f"tls-cert-file {cert}", f"tls-key-file {key}", f"tls-ca-cert-file {cert}"]
        with redis_server(f"tls-port {port}", *files) as server, server.client() as client:
            client.ping()
            yield port, {"ssl_ca_certs": cert, "ssl_certfile": cert, "ssl_keyfile": key}

    @staticmethod
    def url(port, options):
        return f"rediss://127.0.0.1:{port}?" + "&".join(map("=".join, options.items()))

    def test_from_a_url_or_a_client(self, open_store, tls, call):
        port, options = tls
        assert_works(open_store(self.url(port, options)), call)
        for package in (redis, redis.asyncio):
            client = package.Redis(host="127.0.0.1", port=port, ssl=True, **options)
            assert_works(open_store(client), call)

    def test_many_records_each_way(self, open_store, tls, call):
        limiter = FixedWindow(4000, 3600, store=open_store(self.url(*tls), on_error="raise"))
        assert call(limiter.try_acquire_many, [None] * 5000) == [True] * 4000 + [False] * 1000

    def test_certificate_mistakes(self, open_store, tls, call):
        port, options = tls
        untrusted = {name: path for name, path in options.items() if name != "ssl_ca_certs"}
        assert_mistake(open_store(self.url(port, untrusted)), call, "CERTIFICATE_VERIFY_FAILED")
        missing = options | {"ssl_ca_certs": options["ssl_ca_certs"] + ".gone"}
        assert_mistake(open_store(self.url(port, missing)), call, "No such file")


def test_a_connection_class_of_the_users_own_is_used(open_store, server, call):
    opened = []

    class Noted(redis.Connection):
        def connect(self):
            opened.append(self.port)
            super().connect()

    pool = redis.ConnectionPool(Noted, host="127.0.0.1", port=server.port)
    assert_works(open_store(redis.Redis(connection_pool=pool)), call)
    assert opened == [server.port]


def test_an_algorithm_that_a_script_does_not_have_is_an_error(store, monkeypatch):
    limiter = FixedWindow(5, 60, store=store)
    monkeypatch.setattr(backend, "script_for", lambda *_: scripts.script_for(b"\3", False))
    with pytest.raises(StoreUnavailable, match="no algorithm has the number"):
        limiter.hit()
    with pytest.raises(ValueError, match="no algorithm"):
        Policy("sliding", (5, 60))
