"""One small site, limited in each framework's way.

Every site has "/", "/users/{id}" and "/other". They call `view`, which returns a status code, or
`STREAM` for a streamed body.
"""

import asyncio
from http import HTTPStatus
from typing import Any

import flask
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import clear_url_caches, path
from fastapi import Depends, FastAPI
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

import tidegate.asgi
import tidegate.django
import tidegate.fastapi
import tidegate.flask
import tidegate.wsgi

from .clients import Asgi, Wsgi, start_up

STREAM = "stream"
CHUNKS = [b"chunk"] * 20
METHODS = ["GET", "HEAD", "POST", "OPTIONS"]
TEMPLATES = ["/", "/users/{id}", "/other"]
DJANGO_MIDDLEWARE = "tidegate.django.RateLimitMiddleware"


class StartUpFailed(Exception):
    pass


def started(app):
    answer = start_up(app)
    if answer["type"] == "lifespan.startup.failed":
        raise StartUpFailed(answer["message"])
    return Asgi(app)


async def slow_chunks():
    for chunk in CHUNKS:
        await asyncio.sleep(0)
        yield chunk


def starlette_response(outcome):
    return StreamingResponse(slow_chunks()) if outcome is STREAM else Response("ok", outcome)


def _fastapi(view, dependencies=()):
    app = FastAPI(dependencies=dependencies)
    for template in TEMPLATES:
        app.add_api_route(template, lambda: starlette_response(view()), methods=METHODS)
    return app


def fastapi_dependency(view, **options):
    app = _fastapi(view, [Depends(tidegate.fastapi.RateLimit(**options))])
    app.add_middleware(tidegate.fastapi.RateLimitMiddleware)
    return started(app)


def fastapi_middleware(view, **options):
    app = _fastapi(view)
    app.add_middleware(tidegate.fastapi.RateLimitMiddleware, **options)
    return started(app)


def starlette_middleware(view, **options):
    routes = [Route(t, lambda _: starlette_response(view()), methods=METHODS) for t in TEMPLATES]
    middleware = [Middleware(tidegate.asgi.RateLimitMiddleware, **options)]
    return started(Starlette(routes=routes, middleware=middleware))


def litestar_middleware(view, **options):
    import litestar
    from litestar.middleware import DefineMiddleware
    from litestar.response import Stream

    def handler(template):
        def respond() -> Any:
            outcome = view()
            if outcome is STREAM:
                return Stream(slow_chunks(), status_code=200)
            return litestar.Response("ok", status_code=outcome)

        template = template.replace("{id}", "{id:str}")
        return litestar.route(template, http_method=METHODS, sync_to_thread=True)(respond)

    middleware = [DefineMiddleware(tidegate.asgi.RateLimitMiddleware, **options)]
    handlers = [handler(template) for template in TEMPLATES]
    return Asgi(litestar.Litestar(handlers, middleware=middleware, logging_config=None))


def wsgi_middleware(view, **options):
    def app(environ, start_response):
        outcome = view()
        status = HTTPStatus(200 if outcome is STREAM else outcome)
        start_response(f"{status.value} {status.phrase}", [("Content-Type", "text/plain")])
        return iter(CHUNKS) if outcome is STREAM else [b"ok"]

    return Wsgi(tidegate.wsgi.RateLimitMiddleware(app, **options))


def wsgi_generator(view, **options):
    def app(environ, start_response):
        yield from inner(environ, start_response)

    inner = wsgi_middleware(view).app.app
    return Wsgi(tidegate.wsgi.RateLimitMiddleware(app, **options))


def _flask(view, limiter, decorator=lambda view: view):
    app = flask.Flask(__name__)
    limiter.init_app(app)

    def respond(**_):
        outcome = view()
        return flask.Response(iter(CHUNKS)) if outcome is STREAM else ("ok", outcome)

    for template in TEMPLATES:
        rule = template.replace("{id}", "<id>")
        app.add_url_rule(rule, rule, decorator(respond), methods=METHODS)
    return Wsgi(app)


def flask_app(view, **options):
    return _flask(view, tidegate.flask.RateLimiter(**options))


def flask_view(view, **options):
    limiter = tidegate.flask.RateLimiter()
    return _flask(view, limiter, limiter.limit(**options))


def django_site(patterns, *, asgi=False, middleware=(), options=None):
    """The `django_settings` fixture puts the settings back."""
    from django.conf import settings

    settings.ROOT_URLCONF = type("Urls", (), {"urlpatterns": patterns})
    settings.MIDDLEWARE, settings.TIDEGATE = middleware, options or {}
    clear_url_caches()
    return Asgi(ASGIHandler()) if asgi else Wsgi(WSGIHandler())


def _django_paths(view):
    return [path(template[1:].replace("{id}", "<id>"), view) for template in TEMPLATES]


def _django_response(outcome, chunks=lambda: iter(CHUNKS)):
    return StreamingHttpResponse(chunks()) if outcome is STREAM else HttpResponse(status=outcome)


def _django_async_view(view):
    async def respond(request, **_):
        return _django_response(await asyncio.to_thread(view), slow_chunks)

    return respond


def django_middleware(view, **options):
    patterns = _django_paths(lambda request, **_: _django_response(view()))
    return django_site(patterns, middleware=[DJANGO_MIDDLEWARE], options=options)


def django_async_middleware(view, **options):
    patterns = _django_paths(_django_async_view(view))
    return django_site(patterns, asgi=True, middleware=[DJANGO_MIDDLEWARE], options=options)


def django_in_asgi_middleware(view, **options):
    inner = django_site(
        _django_paths(_django_async_view(view)), asgi=True, middleware=[DJANGO_MIDDLEWARE]
    )
    return Asgi(tidegate.asgi.RateLimitMiddleware(inner.app, **options))


def django_class_view(view, **options):
    from django.views import View

    @tidegate.django.rate_limit(**options)
    class Page(View):
        def get(self, request, **_):
            return _django_response(view())

        post = get

    return django_site(_django_paths(Page.as_view()))


def django_async_class_view(view, **options):
    from django.views import View

    @tidegate.django.rate_limit(**options)
    class Page(View):
        async def get(self, request, **_):
            return await _django_async_view(view)(request)

        post = get

    return django_site(_django_paths(Page.as_view()), asgi=True)


def django_throttle(view, **options):
    from rest_framework.views import APIView

    from tidegate.rest_framework import RateLimitThrottle

    class Throttle(RateLimitThrottle, **options):
        pass

    class Page(APIView):
        throttle_classes = (Throttle,)

        def get(self, request, **_):
            return _django_response(view())

        post = get

    return django_site(_django_paths(Page.as_view()))


BEFORE_ROUTING = [
    fastapi_middleware,
    starlette_middleware,
    litestar_middleware,
    wsgi_middleware,
    wsgi_generator,
    django_in_asgi_middleware,
]
WITH_RULES = [*BEFORE_ROUTING, flask_app, django_middleware, django_async_middleware]
ON_VIEWS = [
    fastapi_dependency,
    flask_view,
    django_class_view,
    django_async_class_view,
    django_throttle,
]
SITES = WITH_RULES + ON_VIEWS
AFTER_ROUTING = [site for site in SITES if site not in BEFORE_ROUTING]
