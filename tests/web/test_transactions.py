"""A request is charged by all of its limits or by none, and apps can ask about it afterwards."""

import asyncio
from types import ModuleType

import flask
import httpx
import pytest
from django.http import HttpResponse
from django.test import Client, override_settings
from django.urls import path
from django.views import View
from fastapi import BackgroundTasks, Depends, FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.testclient import TestClient

import tidegate
from tidegate import AllOf, Concurrency, Limiter, SlidingLog, TokenBucket
from tidegate.django import rate_limit
from tidegate.fastapi import RateLimit, RateLimitMiddleware, Rule
from tidegate.flask import RateLimiter

pytestmark = pytest.mark.usefixtures("tidegate_clock")


def api_with(*limits, **middleware):
    app = FastAPI(dependencies=[*map(Depends, limits)])
    app.get("/{name}")(lambda: None)
    app.post("/a/b")(lambda: None)
    if middleware:
        app.add_middleware(RateLimitMiddleware, **middleware)
    return app


def django_get(*patterns, **settings):
    urls = ModuleType("urls")
    urls.urlpatterns = [*patterns]

    def get(url="/", **extra):
        with override_settings(**{"ROOT_URLCONF": urls, "MIDDLEWARE": [], **settings}):
            return Client().get(url, **extra)

    return get


def codes(get, times, url="/x", **options):
    return [get(url, **options).status_code for _ in range(times)]


def in_dependencies(site, **options):
    return TestClient(api_with(RateLimit(site, key=None, **options), RateLimit("3/minute"))).get


def in_middleware(site, **options):
    return TestClient(api_with(RateLimit("3/minute"), limit=site, key=None, **options)).get


def with_a_plain_decorator(site, **options):
    app = FastAPI()
    app.get("/x")(tidegate.rate_limit("3/minute", name="plain")(lambda: None))
    app.add_middleware(RateLimitMiddleware, limit=site, key=None, **options)
    return TestClient(app).get


def in_flask(site, **options):
    app = flask.Flask(__name__)
    app.get("/x")(RateLimiter(site, key=None, app=app, **options).limit("3/minute")(lambda: ""))
    return app.test_client().get


def in_django(site, **options):
    view = rate_limit("3/minute")(lambda request: HttpResponse())
    return django_get(path("x", rate_limit(site, key=None, **options)(view)))


def in_rest_framework(site, **options):
    from rest_framework.views import APIView

    from tidegate.rest_framework import RateLimitThrottle

    class Site(RateLimitThrottle, limit=site, key=None, **options): ...

    class One(RateLimitThrottle, limit="3/minute"): ...

    class Page(APIView):
        throttle_classes = (Site, One)

        def get(self, request):
            return HttpResponse()

    return django_get(path("x", Page.as_view()))


@pytest.mark.parametrize(
    "stack",
    [
        in_dependencies,
        in_middleware,
        with_a_plain_decorator,
        in_flask,
        in_django,
        in_rest_framework,
    ],
)
@pytest.mark.parametrize(("count_refused", "left"), [(False, 97), (True, 80)])
def test_one_clients_refused_requests_do_not_drain_the_site(stack, count_refused, left):
    site = SlidingLog(100, 60)
    assert codes(stack(site, count_refused=count_refused), 20).count(200) == 3
    assert site.peek().remaining == left


def test_a_limit_that_is_met_twice_charges_once():
    app, shared = flask.Flask(__name__), rate_limit("4/minute")
    limit = RateLimiter(app=app).limit("4/minute")
    parent, child = (limit(flask.Blueprint(name, __name__)) for name in "ab")
    child.get("/x")(limit(lambda: ""))
    parent.register_blueprint(child)
    app.register_blueprint(parent)

    @shared
    class Base(View):
        def get(self, request):
            return HttpResponse()

    @shared
    class Child(Base): ...

    for get in (app.test_client().get, django_get(path("x", Child.as_view()))):
        assert codes(get, 6).count(200) == 4


@pytest.mark.parametrize("middleware", [{}, {"headers": True}])
def test_a_stream_settles_its_true_cost(middleware):
    tokens, app = RateLimit("1000/minute", cost=100), api_with(**middleware)

    @app.get("/to/stream", dependencies=[Depends(tokens)])
    def stream(request: Request, cost: int):
        async def words():
            yield "word"
            await tokens.settle_async(request, cost)

        return StreamingResponse(words())

    @app.get("/to/usage")
    def usage(request: Request):
        return [(it.used, it.remaining) for it in tokens.usage(request)]

    get = TestClient(app).get
    for cost, usage in ((7, [7, 993]), (1200, [1207, 0])):
        get(f"/to/stream?cost={cost}")
        assert get("/to/usage").json() == [usage]
    assert get("/to/stream?cost=1").status_code == 429


def test_settle_and_usage_in_flask_and_django():
    app, in_views = flask.Flask(__name__), rate_limit("10/minute")
    limit = RateLimiter(app=app).limit("10/minute")
    app.get("/x")(limit(lambda: limit.settle(flask.request, 6) or ""))
    view = in_views(lambda request: in_views.settle(request, 6) or HttpResponse())
    for get, each in ((app.test_client().get, limit), (django_get(path("x", view)), in_views)):
        assert codes(get, 3) == [200, 200, 429]
        assert [it.used for it in each.usage("127.0.0.1")] == [12]


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"limit": "2/hour"}, {"limit": "2/hour", "per_route": True}, {"limit": lambda: "2/hour"}],
)
def test_a_key_as_an_operator_knows_it(options, is_remote, request):
    if is_remote:
        request.getfixturevalue("outside_the_sandbox")
    store = request.getfixturevalue("remote") if is_remote else None
    limit = RateLimit(store=store, **options)
    client = TestClient(api_with(limit), client=("2001:db8::1", 1))
    assert client.get("/x").status_code == 200
    limit.pause("2001:DB8::2", seconds=600)
    assert [client.get("/x").status_code, client.post("/a/b").status_code] == [429, 429]
    assert TestClient(api_with(limit), client=("192.0.2.1", 1)).get("/x").status_code == 200
    limit.unpause("2001:db8::/56")
    assert codes(client.get, 2) == [200, 429]
    assert max(it.used for it in limit.usage("2001:db8::1")) == 2
    limit.reset("2001:db8::1")
    assert codes(client.get, 3) == [200, 200, 429]
    with pytest.raises(ValueError, match="by address"):
        limit.pause("mallory", seconds=1)


@pytest.fixture
def outside_the_sandbox(monkeypatch):
    monkeypatch.setattr(tidegate._placement.settings.PROCESS, "sandbox", None)


@pytest.fixture
def remote(redis_url, request):
    store = tidegate.RedisStore(redis_url, prefix=request.node.name, timeout=20)
    yield store
    store.close()


def test_a_rule_and_a_plans_own_limiter_can_pause():
    rule, free = Rule("9/hour", key="header:HTTP_X_API_KEY"), SlidingLog(9, 60)
    get = TestClient(api_with(RateLimit(lambda: free, key="name", methods="GET"), rules=[rule])).get
    assert get("/x").status_code == 200
    rule.pause("k", seconds=9)
    free.pause("y", seconds=9)
    assert [get(it).status_code for it in ("/x", "/y")] == [200, 429]
    assert get("/x", headers={"X-API-Key": "k"}).status_code == 429


def test_an_apps_limit_by_a_parameter_leaves_fastapis_own_pages_working():
    get = TestClient(api_with(RateLimit("1/hour", key="name", methods="GET"), limit="9/hour")).get
    statuses = [get(it).status_code for it in ("/docs", "/docs", "/openapi.json", "/x", "/x")]
    assert statuses == [200, 200, 200, 200, 429]


def test_a_mapping_pauses_and_resets_only_the_members_that_it_names():
    both = AllOf(site=SlidingLog(9, 60), user=TokenBucket(1, 2, per=60))
    both.hit({"user": "ada"})
    both.pause({"user": "mallory"}, seconds=60)
    assert [bool(both.peek({"user": it})) for it in ("ada", "mallory")] == [True, False]
    both.reset({"user": "ada"})
    both.charge({"user": "ada"}, {"user": 5})
    usage = [it[:4] for it in both.usage({"user": "ada"})]
    assert usage == [("site", 9, 1, 8), ("user", 2, 5, 0)]


def test_ietf_headers_list_every_policy_and_the_next_unit():
    get = TestClient(api_with(RateLimit("5/minute; 50/day"), limit="9/s", headers="ietf")).get
    headers = get("/x").headers
    assert headers["RateLimit-Policy"] == (
        '"9-in-1s";q=9;w=1, "5-in-60s";q=5;w=60, "50-in-86400s";q=50;w=86400'
    )
    assert headers["RateLimit"].startswith('"5-in-60s";r=4;')
    assert ";r=0;t=6;" in TokenBucket(10, 10, per=60).hit(cost=10).headers("ietf")["RateLimit"]


@pytest.mark.parametrize(
    ("header", "value", "client"),
    [
        ("X-Real-IP", "203.0.113.7", "203.0.113.7"),
        ("HTTP_CF_CONNECTING_IP", "2001:db8::1", "2001:db8::/56"),
        ("CloudFront-Viewer-Address", "203.0.113.7:4711", "203.0.113.7"),
        ("CloudFront-Viewer-Address", "2001:db8:0:100:0:0:0:1:47110", "2001:db8:0:100::/56"),
        (
            "Forwarded",
            'for=1.1.1.1, For="[2001:db8::1]:80";proto=https, for=10.0.0.2',
            "2001:db8::/56",
        ),
        ("Forwarded", "for=1.1.1.1, for=_hidden", "10.0.0.1"),
    ],
)
def test_a_client_header_is_believed_only_from_a_trusted_proxy(header, value, client):
    sent = header.removeprefix("HTTP_").replace("_", "-").encode()
    options = {"trusted_proxies": "10.0.0.0/8", "client_ip_header": header}

    def seen(peer):
        headers = iter([(b"x-forwarded-for", b"9.9.9.9"), (sent, value.encode())])
        return tidegate.fastapi.client_ip({"client": (peer, 1), "headers": headers}, **options)

    assert [seen("10.0.0.1"), seen("198.51.100.1")] == [client, "198.51.100.1"]


def test_one_credential_is_one_budget():
    get = TestClient(api_with(RateLimit("2/hour", key="header:Authorization"))).get
    sent = ["Token x", "token x", "Token  x", "Token X"]
    statuses = [get("/x", headers={"Authorization": it}).status_code for it in sent]
    assert statuses == [200, 200, 429, 200]


def test_options_as_an_environment_file_has_them():
    options = {"paths": "/a, /b,/c", "exempt": "/c,10.0.0.0/8", "cost": "2", "status_code": "503"}
    get = TestClient(api_with(limit='"4 RPM"', headers="off", dry_run="False", **options)).get
    assert [get(f"/{it}").status_code for it in "abacd"] == [200, 200, 503, 200, 200]


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("0.5/s", "1/2s"),
        ("1.5/s", "3/2s"),
        ("100 requests per minute", "100/m"),
        ("100 req/s", "100/s"),
        ("60 RPM", "60/m"),
        ("100rps", "100/s"),
        ("1.5k/day", "1500/d"),
        ("1,000/h", "1000/h"),
        ("10/s,100/m", "10/s;100/m"),
        ("1000/mo", "1000/30d"),
        ("100/minute;", "100/m"),
        ("'100/minute'", "100/m"),
        (["5/s", "9 a day"], "5/s;9/d"),
    ],
)
def test_rates_as_people_type_them(text, plain):
    assert repr(Limiter.parse(text)) == repr(Limiter.parse(plain))


def test_a_browser_can_read_a_refusal_from_outside_cors():
    app = api_with()
    app.add_middleware(CORSMiddleware, allow_origins=["https://a.example"])
    app.add_middleware(RateLimitMiddleware, limit="0/hour")
    response = TestClient(app).get("/x", headers={"Origin": "https://a.example"})
    assert response.status_code == 429
    assert response.headers["Access-Control-Allow-Origin"] == "https://a.example"


def at_once(app, url, times):
    async def main():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://x") as client:
            return await asyncio.gather(*(client.get(url) for _ in range(times)))

    return asyncio.run(main())


@pytest.mark.parametrize(("status", "later"), [(200, None), (401, "3600")])
def test_logins_that_arrive_together_are_told_to_retry_soon(status, later):
    app = api_with(limit="5/hour", count_if=401)

    @app.get("/to/login")
    async def login():
        await asyncio.sleep(0.05)
        return JSONResponse(None, status)

    waits = [it.headers.get("Retry-After") for it in at_once(app, "/to/login", 12)]
    assert waits == [None] * 5 + ["1"] * 7
    assert at_once(app, "/to/login", 1)[0].headers.get("Retry-After") == later


@pytest.mark.parametrize("middleware", [{}, {"headers": True}])
def test_a_dependencys_permit_covers_background_tasks(middleware):
    app, permits, seen = api_with(**middleware), Concurrency(2), []

    @app.get("/to/work", dependencies=[Depends(RateLimit(permits, key=None))])
    def work(tasks: BackgroundTasks):
        tasks.add_task(lambda: seen.append(permits.peek().remaining))

    TestClient(app).get("/to/work")
    assert (seen, permits.peek().remaining) == ([1], 2)


@pytest.mark.parametrize("is_dependency", [False, True])
@pytest.mark.parametrize("has_gone", [False, True])
def test_a_queued_request_runs_only_if_its_client_is_there(is_dependency, has_gone, tidegate_clock):
    limiter, bodies = SlidingLog(1, 60), []
    options = {"limit": limiter, "key": None, "wait": True}
    app = api_with(RateLimit(**options)) if is_dependency else api_with(**options)

    @app.get("/to/run")
    async def run(request: Request):
        bodies.append(await request.body())

    async def main():
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": b""})
        scope = {"type": "http", "method": "GET", "path": "/to/run", "headers": []}
        sent = asyncio.Queue()
        serving = asyncio.create_task(app(scope | {"query_string": b""}, messages.get, sent.put))
        await asyncio.sleep(0.05)
        if has_gone:
            messages.put_nowait({"type": "http.disconnect"})
        tidegate_clock.advance(60)
        await serving

    limiter.hit()
    asyncio.run(main())
    assert (bodies, bool(limiter.peek())) == ([] if has_gone else [b""], has_gone)
