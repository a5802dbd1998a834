"""FastAPI's own ways. `make test` also runs this on a FastAPI from before 0.137."""

from __future__ import annotations

import asyncio
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request, Security, WebSocket
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.middleware.base import BaseHTTPMiddleware

from tidegate import (
    AllOf,
    Concurrency,
    Decision,
    RateLimitExceeded,
    SlidingLog,
    TokenBucket,
    rate_limit,
)
from tidegate.fastapi import RateLimit, RateLimitMiddleware, Rule, client_ip, describe_limits

from .clients import CLIENT, Asgi, asgi_scope, statuses
from .sites import CHUNKS, StartUpFailed, slow_chunks, started

pytestmark = pytest.mark.usefixtures("clock")


def ok():
    return {"ok": True}


def app_with(*limits, endpoint=ok, path="/", middleware=None):
    app = FastAPI()
    app.add_api_route(path, endpoint, dependencies=[Depends(limit) for limit in limits])
    if middleware is not None:
        app.add_middleware(RateLimitMiddleware, **middleware)
    return app


async def user_of(x_user: Annotated[str, Header()]):
    return x_user


async def plan_of(user: Annotated[str, Depends(user_of)]):
    return None if user == "root" else TokenBucket(1, 2, per=60)


def as_user(name):
    return {"headers": {"X-User": name}}


def test_the_dependency_alone_sends_headers_and_refuses():
    site = Asgi(app_with(RateLimit(rate=15, capacity=1)))
    passed, refused = site(), site()
    assert (passed.json(), passed.headers["x-ratelimit-remaining"]) == ({"ok": True}, "0")
    assert (refused.status, refused.headers["retry-after"]) == (429, "1")
    assert refused.json() == {"detail": "Too Many Requests"}


def test_the_dependencys_value_is_the_decision():
    seen, limit = [], RateLimit("5/minute", exempt="/free")

    def endpoint(decision: Decision | None = Depends(limit)):  # noqa: B008
        seen.append(decision and decision.remaining)

    site = Asgi(app_with(limit, endpoint=endpoint, path="/{page}"))
    assert [site(path).status for path in ("/a", "/a", "/free")] == [200] * 3
    assert seen == [4, 3, None]


@pytest.mark.parametrize("middleware", [None, {}, {"limit": "4/minute"}])
def test_several_limits_give_the_tightest_headers(middleware):
    limits = RateLimit("9/minute"), RateLimit("2/hour"), RateLimit("5/minute")
    site = Asgi(app_with(*limits, middleware=middleware))
    assert [site().headers["x-ratelimit-limit"] for _ in range(3)] == ["2"] * 3


def test_limit_and_key_follow_the_signed_in_user():
    site = Asgi(app_with(RateLimit(Depends(plan_of), key=Security(user_of))))
    assert statuses(site, 3, **as_user("ada")) == [200, 200, 429]
    assert site(ip="198.51.100.1", **as_user("ada")).status == 429
    assert site(**as_user("bob")).status == 200
    assert statuses(site, 3, **as_user("root")) == [200] * 3


def test_cost_and_exempt_from_dependencies_which_tests_can_override():
    def rows(rows: int = 1):
        return rows

    def is_staff():
        return False

    app = app_with(RateLimit("5/minute", cost=Depends(rows), exempt=["/x", Depends(is_staff)]))
    assert [Asgi(app)(f"/?rows={n}").status for n in (4, 2, 1)] == [200, 429, 200]
    app.dependency_overrides[is_staff] = lambda: True
    assert Asgi(app)().status == 200


def test_keys_by_member_split_per_route():
    limit = RateLimit(
        AllOf(user="1/minute", site="2/minute"),
        key=lambda request: {"user": client_ip(request)},
        per_route=True,
    )
    app = FastAPI(dependencies=[Depends(limit)])
    app.add_api_route("/a", ok)
    app.add_api_route("/b", ok)
    site = Asgi(app)
    assert [site("/a", ip=f"1.1.1.{n}").status for n in (1, 1, 2, 3)] == [200, 429, 200, 429]
    assert site("/b", ip="1.1.1.3").status == 200


def test_a_parameter_as_the_key_is_read_as_the_endpoint_reads_it():
    def endpoint(user_id: int):
        return user_id

    for path, targets in [
        ("/{user_id}", ["/7", "/07", "/8", "/x"]),
        ("/", ["/?user_id=7", "/?user_id=1&user_id=07", "/?user_id=8", "/"]),
    ]:
        site = Asgi(app_with(RateLimit("1/minute", key="user_id"), endpoint=endpoint, path=path))
        assert [site(target).status for target in targets] == [200, 429, 200, 422]


def test_a_key_that_names_no_parameter_is_an_error():
    with pytest.raises(StartUpFailed, match="key='user' is not a parameter"):
        started(app_with(RateLimit("1/s", key="user"), middleware={}))
    with pytest.raises(LookupError, match="key='user' is not a parameter"):
        Asgi(app_with(RateLimit("1/s", key="user")))()


@pytest.mark.parametrize("per_route", [False, True])
def test_nested_prefixed_and_mounted_routers(per_route):
    inner = APIRouter(prefix="/items")
    inner.add_api_route("/{id}", ok)
    outer = APIRouter(dependencies=[Depends(RateLimit("1/minute", per_route=per_route))])
    outer.include_router(inner)
    app, mounted = FastAPI(), FastAPI()
    mounted.include_router(outer, prefix="/v1")
    for prefix in ("/v1", "/v2"):
        app.include_router(outer, prefix=prefix)
    for prefix in ("/old", "/older", "/tenants/{tenant}"):
        app.mount(prefix, mounted)
    site = Asgi(app)
    assert site("/v1/items/1").status == 200
    assert site("/v1/items/2").status == 429
    for prefix in ("/v2", "/old/v1", "/older/v1", "/tenants/a/v1"):
        assert site(f"{prefix}/items/1").status == (200 if per_route else 429)
        assert site(f"{prefix}/items/2").status == 429
    assert site("/tenants/b/v1/items/1").status == 429


def test_paths_are_those_of_the_routes_under_a_root_path():
    site = Asgi(app_with(path="/a", middleware={"limit": "1/minute", "paths": "/a"}))
    assert statuses(site, 2, "/api/a", root_path="/api") == [200, 429]
    assert site("/a%0A").status == 429


@pytest.mark.parametrize("limited_by", ["dependency", "decorator"])
def test_postponed_annotations_no_request_and_a_dict_result(limited_by):
    def endpoint(item: int, q: Annotated[str, Header()] = "") -> dict[str, int]:
        return {"item": item}

    bare = app_with(endpoint=endpoint, path="/{item}")
    if limited_by == "dependency":
        app = app_with(RateLimit("1/minute"), endpoint=endpoint, path="/{item}")
    else:
        app = app_with(endpoint=rate_limit("1/minute")(endpoint), path="/{item}")
    assert app.openapi() == bare.openapi()
    assert (Asgi(app)("/3").json(), Asgi(app)("/3").status) == ({"item": 3}, 429)


def refusals_in(app):
    return {
        (method, path): sorted(code for code in operation["responses"] if code in ("429", "503"))
        for path, operations in app.openapi()["paths"].items()
        for method, operation in operations.items()
    }


def test_the_schema_lists_the_refusal_where_there_is_a_limit():
    app, router = FastAPI(), APIRouter(dependencies=[Depends(RateLimit("1/s", methods="POST"))])
    router.add_api_route("/x/{id}", ok)
    router.add_api_route("/x/{id}", ok, methods=["POST"], name="post")
    app.include_router(router, prefix="/v1")
    app.add_api_route("/decorated", rate_limit("1/s")(ok))
    app.add_api_route("/trial", ok, dependencies=[Depends(RateLimit("1/s", dry_run=True))])
    app.add_api_route("/busy", ok)
    app.add_middleware(RateLimitMiddleware, rules=[Rule("1/s", paths="/busy", status_code=503)])
    expected = {
        ("get", "/v1/x/{id}"): [],
        ("post", "/v1/x/{id}"): ["429"],
        ("get", "/decorated"): ["429"],
        ("get", "/trial"): [],
        ("get", "/busy"): [],
    }
    describe_limits(app)
    assert refusals_in(app) == expected
    started(app)
    assert refusals_in(app) == {**expected, ("get", "/busy"): ["503"]}
    assert (
        "Retry-After" in app.openapi()["paths"]["/decorated"]["get"]["responses"]["429"]["headers"]
    )


def test_with_the_middleware_headers_reach_every_response():
    shared = PlainTextResponse("ok")

    def endpoint(kind: int):
        if kind:
            raise HTTPException(kind)
        return shared

    site = Asgi(app_with(RateLimit("9/minute"), endpoint=endpoint, middleware={}))
    replies = [site(f"/?kind={kind}") for kind in (0, 0, 404, "x")]
    assert [reply.status for reply in replies] == [200, 200, 404, 422]
    assert [reply.headers["x-ratelimit-remaining"] for reply in replies] == ["8", "7", "6", "5"]


def test_the_middlewares_settings_are_the_dependencys_defaults():
    settings = {"headers": "ietf", "detail": "Slow down", "trusted_proxies": 1}
    site = Asgi(app_with(RateLimit("1/minute", status_code=420), middleware=settings))
    replies = [site(headers={"X-Forwarded-For": f"1.1.1.{n}"}) for n in (1, 2, 1)]
    assert [reply.status for reply in replies] == [200, 200, 420]
    assert replies[2].json() == {"detail": "Slow down"}
    assert "ratelimit" in replies[2].headers
    assert "x-ratelimit-limit" not in replies[2].headers


@pytest.mark.parametrize("where", ["dependency", "both", "middleware"])
def test_a_response_replaces_the_refusal(where):
    page = PlainTextResponse("Later", 503, {"Retry-After": "7"})

    async def respond(request, decision):
        assert isinstance(request, Request)
        return page

    options = {"limit": "0/minute", "response": respond}
    limits = [] if where == "middleware" else [RateLimit(**options)]
    middleware = {"dependency": None, "both": {}, "middleware": options}[where]
    site = Asgi(app_with(*limits, middleware=middleware))
    for reply in (site(), site()):
        assert (reply.status, reply.body, reply.headers["retry-after"]) == (503, b"Later", "7")
        assert reply.headers["x-ratelimit-limit"] == "0"


@pytest.mark.parametrize("handled", [RateLimitExceeded, HTTPException, StarletteHTTPException, 429])
@pytest.mark.parametrize("middleware", [None, {}])
def test_the_apps_exception_handlers_see_refusals(handled, middleware):
    app = app_with(RateLimit("1/minute"), middleware=middleware)
    app.add_api_route("/decorated", rate_limit("1/minute")(ok))
    app.add_exception_handler(handled, lambda _, error: JSONResponse(error.retry_after, 429))
    for path in ("/", "/decorated"):
        assert [Asgi(app)(path).json() for _ in range(2)] == [{"ok": True}, 60]


def spend_nothing_available():
    SlidingLog(0, 60).acquire(timeout=0)


async def in_a_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(SlidingLog(0, 60).acquire_async())


@pytest.mark.parametrize("endpoint", [spend_nothing_available, in_a_task_group])
@pytest.mark.parametrize("layout", ["added", "around", "mounted", "behind another"])
def test_a_refusal_raised_anywhere_is_429(endpoint, layout):
    app = app_with(endpoint=endpoint)
    if layout == "mounted":
        inner, app = app, FastAPI()
        app.mount("/", inner)
    if layout == "behind another":
        app.add_middleware(BaseHTTPMiddleware, lambda request, call_next: call_next(request))
    if layout == "around":
        app = RateLimitMiddleware(app)
    else:
        app.add_middleware(RateLimitMiddleware)
    reply = Asgi(app)()
    assert (reply.status, reply.json()) == (429, {"detail": "Too Many Requests"})


def test_without_the_middleware_a_permit_lasts_the_streamed_body():
    limit, free = RateLimit(Concurrency(1)), []
    site = Asgi(app_with(limit, endpoint=lambda: StreamingResponse(slow_chunks())))
    site(on_chunk=lambda: free.append(limit.limiter.peek(CLIENT).remaining))
    assert free == [0] * len(CHUNKS)
    assert site(on_chunk=lambda: True).status == 200
    assert limit.limiter.peek(CLIENT).remaining == 1


def test_count_if_without_the_middleware_names_the_fix():
    with pytest.raises(RuntimeError, match="add_middleware"):
        Asgi(app_with(RateLimit("1/s", count_if=401)))()


def test_a_forgotten_depends_is_an_error():
    with pytest.raises(TypeError, match=r"wrap RateLimit\(...\) in Depends|must be Depends"):
        FastAPI().add_api_route("/", ok, dependencies=[RateLimit("1/s")])
    with pytest.raises(TypeError, match=r"pass key=Depends"):
        RateLimit("1/s", key=lambda user=Depends(user_of): user)  # noqa: B008
    with pytest.raises(StartUpFailed, match="a middleware runs before dependencies"):
        started(app_with(middleware={"limit": Depends(plan_of)}))


def test_a_mistake_in_a_mounted_app_fails_the_start_up():
    app = app_with(middleware={})
    app.mount("/inner", app_with(middleware={"limit": "1/fortnight"}))
    with pytest.raises(StartUpFailed, match="not a unit of time"):
        started(app)


def test_with_no_lifespan_a_mistake_fails_every_request():
    site = Asgi(app_with(middleware={"limit": "1/fortnight"}))
    for _ in range(2):
        with pytest.raises(ValueError, match="not a unit of time"):
            site()


@pytest.mark.parametrize("on_router", [False, True])
def test_a_limit_above_a_route_that_the_source_does_not_show_fails_the_start_up(on_router):
    app = app_with(middleware={})
    router = APIRouter() if on_router else app
    route = router.get("/unguarded")

    @rate_limit("1/minute")
    @route
    async def unguarded():
        pass

    if on_router:
        app.include_router(router, prefix="/v1")
    with pytest.raises(StartUpFailed, match=r"unguarded is written above its route.*Move it below"):
        started(app)


def test_a_function_can_be_routed_both_bare_and_limited():
    app = app_with(middleware={})

    @app.get("/below")
    @rate_limit("1/minute")
    def below():
        pass

    app.add_api_route("/limited", rate_limit("1/minute")(ok))
    site = started(app)
    assert statuses(site, 2, "/below") == statuses(site, 2, "/limited") == [200, 429]
    assert statuses(site, 2) == [200, 200]


def talk(app, messages=(), *, can_deny=True):
    """What a WebSocket app sends to a client that connects, sends `messages` and leaves."""
    events = [{"type": "websocket.connect"}]
    events += [{"type": "websocket.receive", "text": text} for text in messages]
    events.append({"type": "websocket.disconnect", "code": 1000})
    sent = []

    async def receive():
        return events.pop(0)

    async def send(message):
        sent.append(message.get("text") or message.get("status") or message.get("code") or "open")

    extensions = {"websocket.http.response": {}} if can_deny else {}
    scope = asgi_scope(type="websocket", scheme="ws", extensions=extensions, **as_user("ada"))
    del scope["method"]
    asyncio.run(app(scope, receive, send))
    return sent[:1] if sent[0] == 429 else sent


def echo_app(where, on_message=lambda: None, **options):
    app = FastAPI()
    limits = [] if where == "middleware" else [Depends(RateLimit(**options))]
    if where != "dependency":
        app.add_middleware(RateLimitMiddleware, **(options if where == "middleware" else {}))

    @app.websocket("/", dependencies=limits)
    async def echo(websocket: WebSocket):
        await websocket.accept()
        async for text in websocket.iter_text():
            await websocket.send_text(on_message() or text)

    return app


everywhere = pytest.mark.parametrize("where", ["dependency", "both", "middleware"])


@everywhere
def test_websocket_connections(where):
    app = echo_app(where, limit="1/minute")
    assert talk(app, "abc") == ["open", "a", "b", "c"]
    assert talk(app) == [429]
    assert talk(app, can_deny=False) == [1008]


@everywhere
def test_websocket_messages_share_one_budget_between_connections(where):
    app = echo_app(where, limit="3/minute", per_message=True)
    assert talk(app, "ab") == ["open", "a", "b"]
    assert talk(app, "cde") == ["open", "c", 1008]


def test_websocket_messages_by_user():
    app = echo_app("dependency", limit=Depends(plan_of), key=Depends(user_of), per_message=True)
    assert talk(app, "abc") == ["open", "a", "b", 1008]


@everywhere
def test_a_websocket_holds_its_permit_until_it_closes(where):
    permits = Concurrency(1)
    app = echo_app(where, lambda: f"{permits.peek(CLIENT).remaining} free", limit=permits)
    assert talk(app, "a") == talk(app, "a") == ["open", "0 free"]


@pytest.mark.parametrize("refuse", [spend_nothing_available, rate_limit("0/s")(ok)])
def test_a_refusal_raised_on_an_open_websocket_closes_it(refuse):
    assert talk(echo_app("middleware", refuse), "a") == ["open", 1008]
