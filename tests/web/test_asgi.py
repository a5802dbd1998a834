"""The shapes that ASGI allows a scope and a message, and Litestar's own ways."""

import asyncio
from copy import deepcopy

import pytest

from tidegate import rate_limit
from tidegate.asgi import RateLimitMiddleware

from .clients import Asgi, asgi_scope

pytestmark = pytest.mark.usefixtures("clock")
SHAPES = {
    "tuples": list,
    "lists": lambda pairs: [list(pair) for pair in pairs],
    "a tuple": tuple,
}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def app_sending(start):
    async def app(scope, receive, send):
        await send(start)
        await send({"type": "http.response.body"})

    return app


def start_with(**more):
    return {"type": "http.response.start", "status": 200, **more}


def status_for(app, scope):
    sent = []

    async def send(message):
        sent.append(message)

    asyncio.run(app(scope, None, send))
    return sent[0]["status"]


@every_shape
@pytest.mark.parametrize("name", [b"x-other", b"x-ratelimit-limit", b"X-RateLimit-Limit"])
def test_a_response_gets_one_set_of_headers_and_its_message_is_left_alone(shape, name):
    start = start_with(headers=shape([(b"etag", b"1"), (name, b"99")]))
    before = deepcopy(start)
    headers = Asgi(RateLimitMiddleware(app_sending(start), "5/minute"))().headers
    assert (headers["etag"], headers["x-ratelimit-limit"]) == ("1", "5")
    assert start == before


def test_a_response_may_have_no_headers():
    site = Asgi(RateLimitMiddleware(app_sending(start_with()), "5/minute"))
    assert site().headers["x-ratelimit-remaining"] == "4"


@every_shape
@pytest.mark.parametrize("pair", [tuple, list])
def test_a_client_is_one_client_directly_and_through_a_proxy(shape, pair):
    app = RateLimitMiddleware(app_sending(start_with()), "1/minute", trusted_proxies="10.0.0.1")

    def status(peer, *headers):
        scope = asgi_scope(client=pair((peer, 1)))
        return status_for(app, {**scope, "headers": shape(headers)})

    assert status("10.0.0.1", (b"x-forwarded-for", b"1.2.3.4")) == 200
    assert [status(peer) for peer in ("1.2.3.4", "::ffff:1.2.3.4", "10.0.0.1")] == [429, 429, 200]


def test_litestars_exception_handlers_see_a_refusal():
    from litestar import Litestar, Response, get
    from litestar.exceptions import HTTPException

    @get("/")
    @rate_limit("0/minute")
    async def index() -> str:
        return "ok"

    handlers = {HTTPException: lambda _, error: Response("wait", status_code=error.status_code)}
    reply = Asgi(Litestar([index], exception_handlers=handlers, logging_config=None))()
    assert (reply.status, reply.body) == (429, b"wait")
