"""Web frameworks

The time that a limit of "100/minute" adds to a request for one small route, called in process. Each
request comes through a trusted proxy, from an address and with an API key that are new. tidegate is
on its default shared store and sends headers. The peers use one process's memory and take the last
of `X-Forwarded-For` on trust; fastapi-limiter has one budget for all, and it and django-ratelimit
send no headers. slowapi has no rules by path, so it has its one limit beside tidegate's 21. The
floors are an empty dependency and a middleware that only adds headers. The wrk rows are one uvicorn
worker with 32 connections from one address, and their floor is the app with no limit.
"""

import io
import re
import subprocess
from contextlib import ExitStack
from ipaddress import IPv4Address
from itertools import count

from tests.support.servers import serve

from . import web_apps as apps
from .harness import FLOOR, OURS, Row, race

REQUESTS, ROUNDS = 250, 60
PROXY = "10.0.0.7"
HEADERS = {"host": "localhost", "user-agent": "bench", "accept": "*/*", "accept-encoding": "gzip"}
WRK_SECONDS = 2
WRK_ROUNDS = 2
_MILLISECONDS_IN = {"us": 0.001, "ms": 1, "s": 1000}


def rounds_of(make):
    """The requests of each round, from a function of a new address."""
    addresses = (str(IPv4Address(0x0B00_0000 + 4099 * number)) for number in count())
    return iter([[make(next(addresses)) for _ in range(REQUESTS)] for _ in range(ROUNDS + 1)])


def asgi_client(app):
    headers = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
    scope = {"type": "http", "method": "GET", "path": "/", "query_string": b""}
    scope["client"] = PROXY, 50000
    rounds = rounds_of(
        lambda it: [
            *headers,
            (b"x-api-key", f"key-{it}".encode()),
            (b"x-forwarded-for", it.encode()),
        ]
    )

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        assert message.get("status", 200) == 200

    async def run():
        for own in next(rounds):
            await app({**scope, "headers": own}, receive, send)

    return run


def wsgi_client(app):
    environ = {
        **{f"HTTP_{name.upper().replace('-', '_')}": value for name, value in HEADERS.items()},
        "REQUEST_METHOD": "GET",
        "PATH_INFO": "/",
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "80",
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(),
        "REMOTE_ADDR": PROXY,
    }
    rounds = rounds_of(str)

    def start_response(status, headers):
        assert status == "200 OK"

    def run():
        for client in next(rounds):
            body = app({**environ, "HTTP_X_FORWARDED_FOR": client}, start_response)
            b"".join(body)
            body.close()

    return run


def added(path, client, bare, limited, target):
    contenders = {name: client(app) for name, app in {**limited, "bare": bare}.items()}
    nanos = race(contenders, REQUESTS, ROUNDS)
    base = nanos.pop("bare")
    extra = {name: figure - base for name, figure in nanos.items()}
    return Row.timed(
        path, extra, unit="µs", target=target, headline=not path.startswith("The same")
    )


def wrk(url):
    """Requests a second, and the 99th percentile in milliseconds."""
    command = ["wrk", "-t1", "-c32", f"-d{WRK_SECONDS}s", "--latency", url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    latency, unit = re.search(r"99%\s+([\d.]+)(\w+)", report).groups()
    rate = re.search(r"Requests/sec:\s+([\d.]+)", report)[1]
    return float(rate), float(latency) * _MILLISECONDS_IN[unit]


def under_load():
    names = ["fastapi_app", "ours_passing", "slowapi_passing", "ours_refusing", "slowapi_refusing"]
    runs = {name: [] for name in names}
    with ExitStack() as stack:
        urls = {
            name: stack.enter_context(
                serve("uvicorn", f"benches.web_apps:{name}", workers=1, args=["--factory"])
            ).url
            for name in names
        }
        for _ in range(WRK_ROUNDS):
            for name in names:
                runs[name].append(wrk(urls[name]))
    rates = {name: max(rate for rate, _ in runs[name]) for name in names}
    p99s = {name: min(p99 for _, p99 in runs[name]) for name in names}
    for outcome in ("passing", "refusing"):
        for label, best, unit in (("requests a second", rates, "/s"), ("p99", p99s, "ms")):
            yield Row(
                f"Middleware under wrk, {outcome}: {label}",
                best[f"ours_{outcome}"],
                {"slowapi": best[f"slowapi_{outcome}"]},
                unit,
                floor=best["fastapi_app"],
                higher_is_better=best is rates,
            )


def in_process():
    dependencies = {
        OURS: apps.with_our_dependency(apps.EVERYDAY),
        "fastapi-limiter": apps.with_fastapi_limiter(),
        FLOOR: apps.with_empty_dependency(),
    }
    bare = apps.fastapi_app()
    yield added("FastAPI dependency, added to a request", asgi_client, bare, dependencies, 2.5)
    everyday, plan = apps.EVERYDAY, apps.PLANS.get
    for title, ours, theirs, target in (
        ("ASGI middleware, added to a request", apps.with_our_middleware(everyday), [everyday], 12),
        ("The same with 20 rules and exemptions", apps.with_our_rules(), [everyday], 10),
        (
            "The same with a header as the key",
            apps.with_our_middleware(everyday, key="header:x-api-key"),
            [everyday, apps.api_key],
            10,
        ),
        (
            "The same with a callable for plans",
            apps.with_our_middleware(lambda scope: plan("free")),
            [lambda: plan("free")],
            10,
        ),
    ):
        apps_by_name = {OURS: ours, "slowapi": apps.with_slowapi(*theirs)}
        yield added(
            title, asgi_client, bare, apps_by_name | {FLOOR: apps.with_fixed_headers()}, target
        )
    extensions = {OURS: apps.with_our_extension(), "Flask-Limiter": apps.with_flask_limiter()}
    yield added(
        "Flask view limit, added to a request", wsgi_client, apps.flask_app(), extensions, 10
    )
    bare = apps.django_app()
    views = {OURS: apps.with_our_decorator(), "django-ratelimit": apps.with_django_ratelimit()}
    yield added("Django view limit, added to a request", wsgi_client, bare, views, 5)
    views[OURS] = apps.with_our_decorator(headers=False)
    yield added("The same with no headers, as the peer has", wsgi_client, bare, views, 5)


def rows():
    yield from in_process()
    yield from under_load()
