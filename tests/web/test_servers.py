"""The examples and every framework under real servers with four workers."""

import asyncio
import subprocess
import sys
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.redis import redis_server
from tests.support.servers import ROOT, free_port, nginx, serve
from tidegate import AllOf, Concurrency, RedisStore, SlidingLog

from . import sites
from .clients import CLIENT, Asgi, call_asgi, statuses


@pytest.fixture(params=["default", "redis"])
def env(request):
    if request.param == "default":
        return {}
    return {"TIDEGATE_STORE": f"{request.getfixturevalue('redis_url')}?{fresh_prefix()}"}


def fresh_prefix():
    return f"prefix={uuid.uuid4().hex}&timeout=10"


def client_of(url, source="127.0.0.1"):
    """Opens a connection for each request, so that all the workers get some."""
    transport = httpx.HTTPTransport(local_address=source, verify=False)
    once = {"Connection": "close"}
    return httpx.Client(
        base_url=url, headers=once, transport=transport, timeout=60, trust_env=False
    )


def burst(count, send):
    with ThreadPoolExecutor(8) as pool:
        return Counter(pool.map(lambda number: send(number).status_code, range(count)))


def test_the_saas_example(env):
    with serve("uvicorn", "examples.saas:app", env=env) as server, client_of(server.url) as client:

        def get(path, plan):
            return client.get(path, headers={"X-API-Key": f"{plan}-key"})

        assert burst(60, lambda _: get("/search", "free")) == {200: 10, 429: 50}
        assert get("/usage", "pro").json() == {"remaining": 99}
        assert get("/answer?q=limits", "pro").status_code == 200
        details = get("/usage/details", "pro").json()
        assert [it["used"] for it in (*details["requests"], *details["tokens"])] == [3, 3, 4]
        assert burst(120, lambda _: get("/search", "pro")) == {200: 97, 429: 23}
        assert burst(120, lambda _: get("/search", "enterprise")) == {200: 120}
        assert [get("/export", "enterprise").status_code for _ in range(2)] == [200, 200]
        assert get("/search", "stolen").status_code == 401
        schema = client.get("/openapi.json").json()["paths"]
        assert "429" in schema["/search"]["get"]["responses"]
        assert "429" not in schema["/health"]["get"]["responses"]


def log_in(client, password, **more):
    return client.post("/login", data={"user": "Ada", "password": password}, **more)


def test_the_login_example(env):
    with (
        serve("gunicorn", "examples.login:app", env=env) as server,
        client_of(server.url) as client,
    ):
        assert [log_in(client, "correct horse").status_code for _ in range(8)] == [200] * 8
        assert burst(50, lambda number: log_in(client, f"guess {number}")) == {401: 5, 429: 45}
        locked = log_in(client, "correct horse")
        assert locked.status_code == 429
        assert 3000 < int(locked.headers["Retry-After"]) <= 3600


@pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8 on loopback")
def test_behind_nginx_clients_are_apart_and_cannot_forge_an_address(tmp_path):
    def guess(client, number):
        return log_in(client, "guess", headers={"X-Forwarded-For": f"203.0.113.{number}"})

    with (
        serve("gunicorn", "examples.login:app", env={"TRUSTED_PROXIES": "127.0.0.1"}) as server,
        nginx(tmp_path, server.url) as proxy,
        client_of(proxy.url, "127.0.0.2") as guesser,
        client_of(server.url, "127.0.0.2") as guesser_going_round,
        client_of(proxy.url, "127.0.0.3") as owner,
    ):
        assert burst(30, lambda number: guess(guesser, number)) == {401: 5, 429: 25}
        assert guess(guesser_going_round, 99).status_code == 429
        assert log_in(owner, "correct horse").status_code == 200


@pytest.mark.parametrize(
    ("server", "site"),
    [
        ("uvicorn", "starlette_middleware"),
        ("granian", "litestar_middleware"),
        ("hypercorn", "django_async_middleware"),
        ("uwsgi", "django_middleware"),
        ("gunicorn", "wsgi_generator"),
    ],
)
def test_four_workers_share_one_limit(server, site):
    with serve(server, "tests.web.deployed:app", env={"SITE": site}) as running:
        before = running.log()  # uWSGI hands the app the probe that asks whether it is up.
        with client_of(running.url) as client:
            assert burst(240, lambda number: client.get(f"/users/{number}")) == {200: 100, 429: 140}
        assert "Traceback" not in running.log().removeprefix(before)


def test_uvicorn_refuses_to_start_on_a_mistake_in_lazy_middleware(tmp_path):
    (tmp_path / "wrong.py").write_text(
        "from fastapi import FastAPI\n"
        "from tidegate.fastapi import RateLimitMiddleware\n"
        "app = FastAPI()\n"
        "app.add_middleware(RateLimitMiddleware, limit='1,5/hour')\n"
    )
    command = [sys.executable, "-m", "uvicorn", "wrong:app", "--port", str(free_port())]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "write 1.5" in done.stderr


def test_the_demo():
    command = [sys.executable, ROOT / "examples" / "demo.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.count("200 requests in") == 2
    assert done.stdout.count("." * 50) >= 4
    assert done.stderr == ""


@pytest.fixture
def store(redis_url):
    store = RedisStore(f"{redis_url}?{fresh_prefix()}")
    yield store
    store.close()


def test_outcomes_and_permits_on_redis(build, store):
    outcome = 200
    limiter = AllOf(Concurrency(1), SlidingLog(2, 3600), store=store)
    site = build(limiter, lambda: outcome, count_if=401)
    assert statuses(site, 3) == [200] * 3
    outcome = sites.STREAM
    assert site(on_chunk=lambda: not limiter.peek(CLIENT)).body == sites.CHUNKS[0]
    outcome = 401
    assert statuses(site, 3) == [401, 401, 429]


@pytest.mark.parametrize(
    "kind",
    [
        sites.fastapi_dependency,
        sites.starlette_middleware,
        sites.django_async_middleware,
        sites.django_async_class_view,
    ],
)
def test_a_stalled_redis_does_not_block_the_loop(kind):
    async def request_while_stalled(app):
        with server.frozen():
            request = asyncio.create_task(call_asgi(app))
            await asyncio.sleep(0.2)
            assert not request.done()
        return (await request).status

    with redis_server() as server:
        store = RedisStore(f"{server.url}?{fresh_prefix()}")
        site = kind(lambda: 200, limit="1/hour", store=store)
        assert isinstance(site, Asgi)
        assert [asyncio.run(request_while_stalled(site.app)) for _ in range(2)] == [200, 429]
        store.close()
