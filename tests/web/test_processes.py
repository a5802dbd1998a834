"""What needs a process of its own: imports, and the names that workers must agree on."""

from functools import partial

import pytest

from tests.redis import tools
from tests.support.servers import ROOT

output_of = partial(tools.output_of, cwd=ROOT)

VIEW = """
import sys
from tests.web.clients import Asgi, Wsgi
from tidegate import rate_limit
limited = rate_limit("1/minute")
{setup}
site(); reply = site()
print(reply.status, reply.headers["retry-after"], b"Too Many Requests" in reply.body)
print(*sorted({{"flask", "litestar", "starlette", "django"}} & set(sys.modules)))
"""
SETUPS = {
    "fastapi": """
from fastapi import FastAPI
app = FastAPI(); app.get("/")(limited(lambda: "ok")); site = Asgi(app)""",
    "starlette": """
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
site = Asgi(Starlette(routes=[Route("/", limited(lambda request: Response()))]))""",
    "flask": """
from flask import Flask
app = Flask("app"); app.get("/")(limited(lambda: "ok")); site = Wsgi(app)""",
    "litestar": """
from litestar import Litestar, get
@get("/")
@limited
async def index() -> str: return "ok"
site = Asgi(Litestar([index], logging_config=None))""",
}


@pytest.mark.parametrize("framework", SETUPS)
def test_the_decorator_answers_429_with_no_set_up_and_loads_no_other_framework(framework):
    answer, loaded = output_of(VIEW.format(setup=SETUPS[framework])).splitlines()
    assert answer == "429 60 True"
    loaded_by_itself = {"fastapi": "starlette", "litestar": "litestar starlette"}
    assert loaded == loaded_by_itself.get(framework, framework)


def test_the_raw_middleware_needs_no_framework():
    program = "import sys, tidegate.asgi, tidegate.wsgi; print(*sys.modules)"
    assert not {"starlette", "werkzeug", "django"} & set(output_of(program).split())


MOUNTED = """
import sys
from fastapi import FastAPI
from tests.web.clients import Asgi
from tidegate.fastapi import RateLimitMiddleware

app = FastAPI()
for prefix in ("/a", "/b"):
    inner = FastAPI()
    report = lambda refusal, prefix=prefix: print(prefix, refusal.limiter)
    inner.add_middleware(RateLimitMiddleware, limit="0/minute", on_refusal=report)
    app.mount(prefix, inner)
    app.mount(prefix + "gain/{tenant}", inner)
for path in sys.argv[1:]:
    Asgi(app)(path)
"""


def test_fastapi_names_lazy_middleware_the_same_whatever_request_comes_first():
    first = sorted(output_of(MOUNTED, "/a/", "/b/").splitlines())
    assert first == sorted(output_of(MOUNTED, "/bgain/7/", "/a/").splitlines())
    assert "middleware > /a'" in first[0]
    assert "middleware > /b'" in first[1]


def test_a_framework_loaded_after_a_refusal_still_answers_429():
    setup = "import contextlib\nwith contextlib.suppress(Exception): rate_limit('0/s')(print)()"
    assert output_of(VIEW.format(setup=setup + SETUPS["flask"])).startswith("429 60 True")
