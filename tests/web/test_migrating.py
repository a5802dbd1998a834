"""The same traffic through each other library, and through the migration page's translation."""

import logging
import sys
from itertools import count
from pathlib import Path

import fastapi
import flask
import flask_limiter
import pytest
import slowapi.util
from django.http import HttpResponse
from django.urls import path
from starlette.testclient import TestClient

from tidegate.django import rate_limit
from tidegate.fastapi import RateLimit, RateLimitMiddleware
from tidegate.flask import RateLimiter

from .test_transactions import django_get

pytestmark = [pytest.mark.usefixtures("tidegate_clock"), pytest.mark.filterwarnings("ignore")]
PAGE = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
RATE = "3/day"
#: Method, path and query, from each of these addresses in turn, four times over.
REQUESTS = [("GET", "/a", ""), ("POST", "/a", "q=1"), ("GET", "/b", "q=2"), ("GET", "/b", "bad=1")]
CLIENTS = ["192.0.2.1", "192.0.2.2"]
_serial = count()


def traffic(send):
    codes = [send(*it, client) for _ in range(4) for client in CLIENTS for it in REQUESTS]
    return [429 if code == 403 else code for code in codes]


def query():
    return flask.request.args.get("q", "none")


def flask_site(limits, on_a=None, on_b=None, on_blueprint=None, after=lambda: None):
    app, pages = flask.Flask(__name__), flask.Blueprint("pages", __name__)
    for name, decorate in (("a", on_a), ("b", on_b)):

        def view():
            after()
            return "", 401 if "bad" in flask.request.args else 200

        view.__name__ = view.__qualname__ = name
        pages.route(f"/{name}", methods=["GET", "POST"])(decorate(view) if decorate else view)
    if on_blueprint:
        on_blueprint(pages)
    app.register_blueprint(pages)
    limits.init_app(app)
    send = app.test_client().open
    return lambda method, url, text, client: (
        send(f"{url}?{text}", method=method, environ_base={"REMOTE_ADDR": client}).status_code
    )


def theirs(**options):
    return flask_limiter.Limiter(flask_limiter.util.get_remote_address, **options)


def on_a(limits, *rate, **options):
    return flask_site(limits, limits.limit(*rate or [RATE], **options))


def on_both(limits, limit):
    return flask_site(limits, limit, limit)


def settled():
    limit = (limits := RateLimiter()).limit(RATE)
    return flask_site(limits, limit, after=lambda: limit.settle(flask.request, 3))


FLASK_LIMITER = {
    "`@limiter.limit` stays": lambda: (on_a(theirs()), on_a(RateLimiter())),
    "`default_limits`": lambda: (
        flask_site(theirs(default_limits=[RATE])),
        flask_site(RateLimiter([RATE], per_route="path")),
    ),
    "`application_limits`": lambda: (
        flask_site(theirs(application_limits=[RATE])),
        flask_site(RateLimiter([RATE])),
    ),
    "A limit on a blueprint": lambda: (
        flask_site(it := theirs(), on_blueprint=it.limit(RATE)),
        flask_site(it := RateLimiter(), on_blueprint=it.limit(RATE, per_route="path")),
    ),
    "`shared_limit`": lambda: (
        on_both(it := theirs(), it.shared_limit(RATE, scope="both")),
        on_both(it := RateLimiter(), it.limit(RATE)),
    ),
    "`key_func`": lambda: (on_a(theirs(), key_func=query), on_a(RateLimiter(), key=query)),
    "`per_method`": lambda: (on_a(theirs(), per_method=True), on_a(RateLimiter(), per_route=True)),
    "`methods`": lambda: (on_a(theirs(), methods=["POST"]), on_a(RateLimiter(), methods=["POST"])),
    "`cost`": lambda: (on_a(theirs(), cost=2), on_a(RateLimiter(), cost=2)),
    "a callable limit": lambda: (on_a(theirs(), lambda: RATE), on_a(RateLimiter(), lambda: RATE)),
    "`exempt_when`": lambda: (
        on_a(theirs(), exempt_when=lambda: query() == "1"),
        on_a(RateLimiter(), exempt=lambda: query() == "1"),
    ),
    "`@limiter.exempt`": lambda: (
        flask_site(it := theirs(default_limits=[RATE]), it.exempt),
        flask_site(it := RateLimiter(RATE, per_route="path"), it.exempt),
    ),
    "`override_defaults=True`": lambda: (
        flask_site(it := theirs(default_limits=[RATE]), it.limit("5/day")),
        flask_site(
            it := RateLimiter(RATE, per_route="path"), lambda f: it.exempt(it.limit("5/day")(f))
        ),
    ),
    "`deduct_when`": lambda: (
        flask_site(it := theirs(), on_b=it.limit(RATE, deduct_when=lambda r: r.status_code == 401)),
        flask_site(it := RateLimiter(), on_b=it.limit(RATE, count_if=401)),
    ),
    "A `cost` that is read after the view": lambda: (
        on_a(
            theirs(),
            cost=lambda: 3 if flask.g.get("done") else 1,
            deduct_when=lambda _: setattr(flask.g, "done", True) or True,
        ),
        settled(),
    ),
}


def fastapi_site(app, on_a=lambda view: view, dependencies=()):
    def a(request: fastapi.Request): ...

    def b(request: fastapi.Request): ...

    app.api_route("/a", methods=["GET", "POST"], dependencies=dependencies)(on_a(a))
    app.get("/b")(b)
    return lambda method, url, text, client: (
        TestClient(app, client=(client, 1)).request(method, f"{url}?{text}").status_code
    )


def with_slowapi(rate=None, **options):
    from slowapi.middleware import SlowAPIMiddleware

    app = fastapi.FastAPI()
    limits = app.state.limiter = slowapi.Limiter(slowapi.util.get_remote_address, **options)
    app.add_exception_handler(
        slowapi.errors.RateLimitExceeded, slowapi._rate_limit_exceeded_handler
    )
    app.add_middleware(SlowAPIMiddleware)
    return fastapi_site(app, limits.limit(rate)) if rate else fastapi_site(app)


def with_middleware():
    app = fastapi.FastAPI()
    app.add_middleware(RateLimitMiddleware, limit=RATE)
    return fastapi_site(app)


SLOWAPI = {
    "slowapi's `@limiter.limit": lambda: (
        with_slowapi(RATE),
        fastapi_site(fastapi.FastAPI(), dependencies=[fastapi.Depends(RateLimit(RATE))]),
    ),
    "`FastAPI(dependencies=[...])`": lambda: (
        with_slowapi(default_limits=[RATE]),
        fastapi_site(
            fastapi.FastAPI(dependencies=[fastapi.Depends(RateLimit(RATE, per_route="path"))])
        ),
    ),
    "The limit of `RateLimitMiddleware`": lambda: (
        with_slowapi(application_limits=[RATE]),
        with_middleware(),
    ),
}


def django_site(limit, on_both=False, **settings):
    def a(request):
        return HttpResponse()

    def b(request):
        return HttpResponse()

    get = django_get(path("a", limit(a)), path("b", limit(b) if on_both else b), **settings)
    return lambda method, url, text, client: (
        get(
            f"{url}?{text}", REQUEST_METHOD=method, REMOTE_ADDR=client, HTTP_X_KEY=text or "none"
        ).status_code
    )


def by_query(*given):
    return given[-1].GET.get("q", "")


def pair(their_options, our_options, on_both=False, **settings):
    from django_ratelimit.decorators import ratelimit

    options = {"key": "ip", "rate": "3/d", "group": str(next(_serial))} | their_options
    return lambda: (
        django_site(ratelimit(**options), on_both, **settings),
        django_site(rate_limit(**{"limit": "3/d"} | our_options), on_both),
    )


def django_ratelimit_rows():
    unsafe = ["POST", "PUT", "PATCH", "DELETE"]
    return {
        '`@ratelimit(key="ip"': pair({}, {}),
        '`"header:x-key"`': pair({"key": "header:x-key"}, {"key": "header:x-key"}),
        '`key="get:q"`': pair({"key": "get:q"}, {"key": "query:q"}, True),
        "A callable of `(group, request)`": pair({"key": by_query}, {"key": by_query}),
        "a dotted path": pair({"key": f"{__name__}.by_query"}, {"key": f"{__name__}.by_query"}),
        "`method=ratelimit.UNSAFE`": pair({"method": unsafe}, {"methods": unsafe}),
        "`group`": pair({}, {}, True),
        "`block=False`": pair({"block": False}, {"dry_run": True}),
        "`rate=None`": pair({"rate": None}, {"limit": lambda: None}),
        "`RATELIMIT_IPV4_MASK`": pair({}, {"ipv4_prefix": 24}, RATELIMIT_IPV4_MASK=24),
    }


def test_each_translation_gives_the_same_status_codes():
    differing = {}
    for row, make in (FLASK_LIMITER | SLOWAPI | django_ratelimit_rows()).items():
        assert row in PAGE
        old, new = map(traffic, make())
        assert 429 in old or row in ("`block=False`", "`rate=None`"), row
        if old != new:
            differing[row] = old.count(429), new.count(429)
    # As the page says: they give every request without the value one budget, and we each address.
    assert [*differing] == ['`key="get:q"`']


def test_a_leftover_setting_is_named(caplog, monkeypatch):
    monkeypatch.delitem(sys.modules, "flask_limiter")
    app = flask.Flask(__name__)
    app.config["RATELIMIT_STORAGE_URI"] = "redis://secret"
    with caplog.at_level(logging.WARNING):
        RateLimiter(app=app)
    assert "RATELIMIT_STORAGE_URI" in caplog.text
    assert "secret" not in caplog.text
