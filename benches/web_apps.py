"""The apps that benches/web.py measures: one small route, bare and under each limiter."""

import django
import flask
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.urls import path
from fastapi import Depends, FastAPI

import tidegate.asgi
import tidegate.django
import tidegate.fastapi
import tidegate.flask

PASSING = "1000000000/minute"
REFUSING = "1/hour"


def fastapi_app(*dependencies):
    app = FastAPI()

    @app.get("/", dependencies=[Depends(dependency) for dependency in dependencies])
    async def index():
        return {"ok": True}

    return app


def with_our_dependency(limit):
    return fastapi_app(tidegate.fastapi.RateLimit(limit))


def with_our_middleware(limit):
    app = fastapi_app()
    app.add_middleware(tidegate.asgi.RateLimitMiddleware, limit=limit)
    return app


def with_empty_dependency():
    async def nothing():
        pass

    return fastapi_app(nothing)


def with_fixed_headers():
    headers = [(b"x-ratelimit-" + name, b"1") for name in (b"limit", b"remaining", b"reset")]

    def middleware(app):
        async def serve(scope, receive, send):
            async def send_more(message):
                if message["type"] == "http.response.start":
                    message = {**message, "headers": [*message["headers"], *headers]}
                await send(message)

            await app(scope, receive, send_more)

        return serve

    app = fastapi_app()
    app.add_middleware(middleware)
    return app


def with_fastapi_limiter():
    from fastapi_limiter.depends import RateLimiter
    from pyrate_limiter import Duration, Limiter, Rate

    return fastapi_app(RateLimiter(Limiter(Rate(10**9, Duration.MINUTE))))


def with_slowapi(limit):
    from slowapi import Limiter, _rate_limit_exceeded_handler
    from slowapi.errors import RateLimitExceeded
    from slowapi.middleware import SlowAPIASGIMiddleware
    from slowapi.util import get_remote_address

    app = fastapi_app()
    app.state.limiter = Limiter(get_remote_address, default_limits=[limit], headers_enabled=True)
    app.add_exception_handler(RateLimitExceeded, _rate_limit_exceeded_handler)
    app.add_middleware(SlowAPIASGIMiddleware)
    return app


def flask_app(limit_for=lambda app: lambda view: view):
    app = flask.Flask(__name__)

    @app.get("/")
    @limit_for(app)
    def index():
        return "ok"

    return app


def with_our_extension():
    return flask_app(lambda app: tidegate.flask.RateLimiter(app=app).limit(PASSING))


def with_flask_limiter():
    from flask_limiter import Limiter
    from flask_limiter.util import get_remote_address

    def limit_for(app):
        limiter = Limiter(
            get_remote_address, app=app, storage_uri="memory://", headers_enabled=True
        )
        return limiter.limit(PASSING)

    return flask_app(limit_for)


def django_app(decorator=lambda view: view):
    if not settings.configured:
        cache = "django.core.cache.backends.locmem.LocMemCache"
        caches = {"default": {"BACKEND": cache, "OPTIONS": {"MAX_ENTRIES": 100_000}}}
        settings.configure(ALLOWED_HOSTS=["*"], CACHES=caches)
        django.setup()

    def index(request):
        return HttpResponse("ok")

    class Urls:
        urlpatterns = (path("", decorator(index)),)

    class Handler(WSGIHandler):
        def get_response(self, request):
            request.urlconf = Urls
            return super().get_response(request)

    settings.ROOT_URLCONF = Urls
    return Handler()


def with_our_decorator():
    return django_app(tidegate.django.rate_limit(PASSING))


def with_django_ratelimit():
    from django_ratelimit.decorators import ratelimit

    return django_app(ratelimit(key="ip", rate="1000000000/m"))


# For uvicorn's --factory.


def ours_passing():
    return with_our_middleware(PASSING)


def ours_refusing():
    return with_our_middleware(REFUSING)


def slowapi_passing():
    return with_slowapi(PASSING)


def slowapi_refusing():
    return with_slowapi(REFUSING)
