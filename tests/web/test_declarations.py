"""However a framework lets a view be declared, its limit acts, or raises where it is written."""

import asyncio
import base64
import subprocess
import sys
from textwrap import dedent

import flask
import pytest
from django.conf.urls.i18n import i18n_patterns
from django.http import HttpResponse
from django.test import override_settings
from django.urls import path
from fastapi import FastAPI
from starlette.testclient import TestClient

import tidegate
from tidegate import SlidingLog
from tidegate.django import rate_limit
from tidegate.flask import RateLimiter

from .test_transactions import codes, django_get

pytestmark = pytest.mark.usefixtures("tidegate_clock")
MIDDLEWARE = ["tidegate.django.RateLimitMiddleware"]
BY_HAND = {
    "fastapi": """
        import fastapi, starlette.testclient
        app = fastapi.FastAPI()
        app.get("/")(lambda: refuse())
        response = starlette.testclient.TestClient(app).get("/")
        print(response.status_code, response.headers["Retry-After"])
    """,
    "flask": """
        import flask
        app = flask.Flask("x")
        app.get("/")(refuse)
        response = app.test_client().get("/")
        print(response.status_code, response.headers["Retry-After"])
    """,
    "quart": """
        import quart
        app = quart.Quart("x")
        app.get("/")(refuse)
        response = asyncio.run(app.test_client().get("/"))
        print(response.status_code, response.headers["Retry-After"])
    """,
    "sanic": """
        import sanic, starlette.testclient
        app = sanic.Sanic("x", configure_logging=False)
        app.get("/", name="x")(refuse)
        with starlette.testclient.TestClient(app) as client:
            response = client.get("/")
        print(response.status_code, response.headers["Retry-After"])
    """,
    "aiohttp": """
        import fastapi
        from aiohttp import test_utils, web
        async def view(request):
            refuse()
        async def main():
            app = web.Application()
            app.router.add_get("/", view)
            async with test_utils.TestClient(test_utils.TestServer(app)) as client:
                response = await client.get("/")
                print(response.status, response.headers["Retry-After"])
        asyncio.run(main())
    """,
    **{
        f"{name}, DEBUG={debug}": f"""
        import django.conf
        django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS="*", DEBUG={debug})
        django.setup()
        import django.test, django.urls, ninja
        api = ninja.NinjaAPI()
        api.get("/")(lambda request: refuse())
        urlpatterns = [django.urls.path("", {view})]
        response = django.test.Client().get("/")
        print(response.status_code, response.headers["Retry-After"])
        """
        for name, view in (("django", "refuse"), ("ninja", "api.urls"))
        for debug in (False, True)
    },
}


@pytest.mark.parametrize("framework", BY_HAND)
def test_a_refusal_raised_by_hand_is_a_429_with_no_set_up(framework):
    prelude = """
        import asyncio, tidegate
        limiter = tidegate.SlidingLog(1, 3600)
        def refuse(*_):
            limiter.hit()
            limiter.acquire(timeout=0)
    """
    program = dedent(prelude) + dedent(BY_HAND[framework])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split()[-2:] == ["429", "3600"], done.stderr


def test_a_limit_above_any_route_decorator_raises():
    import flask_restx
    import ninja

    app, api, site = FastAPI(), ninja.Router(), flask.Flask(__name__)
    limits, restx = RateLimiter(app=site), flask_restx.Api(site)
    with pytest.raises(TypeError, match="above its route"):

        @tidegate.rate_limit("1/hour")
        @app.get("/x")
        def in_fastapi(): ...

    with pytest.raises(TypeError, match="above its route"):

        @rate_limit("1/hour")
        @api.get("/x")
        def in_ninja(request): ...

    with pytest.raises(TypeError, match="above its route"):

        @limits.limit("1/hour")
        @restx.route("/x")
        class InRestx(flask_restx.Resource):
            def get(self): ...


def test_a_limit_below_a_ninja_route():
    import ninja

    api = ninja.NinjaAPI(urls_namespace="below")

    @api.get("/x")
    @rate_limit("1/hour")
    def view(request):
        return {"a": 1}

    assert codes(django_get(path("", api.urls)), 2) == [200, 429]


@override_settings(USE_I18N=True)
def test_paths_follow_djangos_suffixes_languages_and_prefix():
    from rest_framework.urlpatterns import format_suffix_patterns

    def view(request, format=None):
        return HttpResponse()

    get = django_get(
        *format_suffix_patterns([path("login", view)]),
        *i18n_patterns(path("login", view)),
        path("login.css/x", view),
        MIDDLEWARE=["django.middleware.locale.LocaleMiddleware", *MIDDLEWARE],
        TIDEGATE={"limit": "0/hour", "paths": "/login"},
        FORCE_SCRIPT_NAME="/site",
    )
    urls = ["/login", "/login.json", "/de/login", "/login.css/x"]
    assert [get(url).status_code for url in urls] == [429, 429, 429, 200]


@pytest.mark.parametrize("options", [{"paths": "/admin/*"}, {"exempt": "/health"}])
def test_paths_under_a_litestar_mount(options):
    from litestar import Litestar, asgi
    from litestar.middleware import DefineMiddleware
    from starlette.responses import Response

    from tidegate.asgi import RateLimitMiddleware

    async def admin(scope: dict, receive: object, send: object) -> None:
        await Response()(scope, receive, send)

    limit = DefineMiddleware(RateLimitMiddleware, limit="1/hour", **options)
    app = Litestar([asgi("/admin", is_mount=True, copy_scope=True)(admin)], middleware=[limit])
    assert codes(TestClient(app).get, 2, "/admin/health") == [200, 429]


def basic(name):
    return {"HTTP_AUTHORIZATION": f"Basic {base64.b64encode(f'{name}:x'.encode()).decode()}"}


@pytest.fixture
def drf_view():
    from types import SimpleNamespace

    from rest_framework import authentication, exceptions, views

    class ByName(authentication.BasicAuthentication):
        def authenticate_credentials(self, name, password, request=None):
            if name == "wrong":
                raise exceptions.AuthenticationFailed
            return SimpleNamespace(pk=name, is_authenticated=True), None

    class Page(views.APIView):
        authentication_classes = (ByName,)

        def get(self, request):
            return HttpResponse()

    return Page


def test_a_rest_framework_class_counts_its_own_users(drf_view):
    get = django_get(path("x", rate_limit("1/hour", key="user")(drf_view).as_view()))
    names = ["ada", "bob", "ada", "wrong", "wrong"]
    assert [get("/x", **basic(it)).status_code for it in names] == [200, 200, 429, 401, 429]


def test_a_throttle_counts_failed_authentication(drf_view):
    from tidegate.rest_framework import RateLimitThrottle

    class Guesses(RateLimitThrottle, limit="2/hour", count_if=401): ...

    get = django_get(path("x", drf_view.as_view(throttle_classes=[Guesses])))
    names = ["ada", "wrong", "ada", "wrong", "wrong", "ada"]
    assert [get("/x", **basic(it)).status_code for it in names] == [200, 401, 200, 401, 429, 429]
    Guesses.reset("127.0.0.1")
    assert get("/x", **basic("ada")).status_code == 200


def test_unpause_keeps_usage_in_async_code():
    async def main():
        limiter = SlidingLog(5, 60)
        await limiter.hit_async(cost=2)
        await limiter.pause_async(seconds=600)
        paused = await limiter.usage_async()
        await limiter.unpause_async()
        return [it[2:] for it in (*paused, *await limiter.usage_async())]

    assert asyncio.run(main()) == [(2, 0, 600), (2, 3, 60)]
