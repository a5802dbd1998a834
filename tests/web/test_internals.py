"""Each fails when a framework changes something that `tidegate._web.internals` relies on."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import httpx
import pytest
from fastapi import APIRouter, Cookie, Depends, FastAPI, Header, Request, Response
from fastapi.testclient import TestClient

from tests.support.servers import serve, wait_until
from tidegate._web.internals import fastapi, litestar, servers, starlette
from tidegate._web.queues import socket_wait
from tidegate.fastapi import RateLimit, RateLimitMiddleware


def test_starlette_is_seen_building_its_middleware():
    seen = []

    def middleware(app):
        seen.append(starlette.is_building_middleware())
        return app

    app = FastAPI()
    app.add_middleware(middleware)
    TestClient(middleware(app)).get("/")
    assert seen == [False, True]


def test_starlette_takes_a_handler_during_a_request():
    app = FastAPI()

    @app.get("/")
    async def view(request: Request):
        starlette.handle_in_this_request(request.scope, KeyError, lambda *_: Response(None, 418))
        raise KeyError

    assert TestClient(app).get("/").status_code == 418


def test_fastapi_shows_the_route_with_its_dependencies_and_parameters():
    async def outer(token: Annotated[str, Header()], visit: Annotated[int, Cookie()]): ...

    app, router = FastAPI(), APIRouter()

    @router.get("/{item}")
    async def view(request: Request, item: int, page: int):
        route = fastapi.matched_route(request.scope)
        assert outer in fastapi.dependencies_of(route)
        parsers = fastapi.parameters_of_route(route)
        return route.path, {name: parse(request) for name, parse in parsers.items()}

    app.include_router(router, prefix="/v1", dependencies=[Depends(outer)])
    answer = TestClient(app).get("/v1/07?page=02", headers={"token": "a", "cookie": "visit=3"})
    assert answer.json() == ["/v1/{item}", {"item": 7, "page": 2, "token": "a", "visit": 3}]


def test_litestar_shows_which_declaration_it_builds():
    from litestar import Litestar, get

    seen = []

    def declare():
        return lambda app: seen.append(litestar.declaration_being_built()) or app

    async def view() -> None: ...

    Litestar([get("/a")(view), get("/b")(view)], middleware=[declare(), declare()])
    assert len(set(seen)) == 2 < len(seen)
    assert None not in seen
    assert litestar.declaration_being_built() is None


@pytest.mark.parametrize("with_middleware", [False, True])
def test_fastapi_sends_one_header_when_a_dependency_has_set_its_own(with_middleware):
    async def theirs(response: Response):
        response.headers["X-RateLimit-Limit"] = "1"

    app = FastAPI(dependencies=[Depends(theirs), Depends(RateLimit("7/minute"))])
    app.get("/")(lambda: None)
    if with_middleware:
        app.add_middleware(RateLimitMiddleware)
    assert TestClient(app).get("/").headers.get_list("X-RateLimit-Limit") == ["7"]


async def asgi_showing_its_socket(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        body = str(socket_wait(servers.asgi_socket(receive, send)))
        await send({"type": "http.response.body", "body": body.encode()})


def wsgi_showing_its_socket(environ, start_response):
    start_response("200 OK", [])
    return [str(socket_wait(servers.wsgi_socket(environ))).encode()]


@pytest.mark.parametrize(
    ("kind", "interface"), [("uvicorn", "asgi"), ("gunicorn", "wsgi"), ("uwsgi", "wsgi")]
)
def test_a_server_shows_a_requests_socket(kind, interface):
    with serve(kind, f"{__name__}:{interface}_showing_its_socket", workers=1) as server:
        assert 0 <= float(httpx.get(server.url).text) < 30


def wsgi_showing_its_queue(environ, start_response):
    is_first = environ["PATH_INFO"] == "/first"
    queued = wait_until(lambda: not is_first or servers.requests_without_a_thread(environ), "one")
    start_response("200 OK", [])
    return [str(queued).encode()]


def test_gunicorn_shows_the_queue_for_its_threads():
    app, args = f"{__name__}:wsgi_showing_its_queue", ["--worker-class", "gthread"]
    with serve("gunicorn", app, workers=1, args=args) as server, ThreadPoolExecutor() as pool:
        first = pool.submit(httpx.get, f"{server.url}/first", timeout=60)
        wait_until(lambda: httpx.get(server.url, timeout=60) and first.done(), "the first")
    assert first.result().text == "1"
