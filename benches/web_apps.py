"""The apps that benches/web.py measures: one small route, bare and under each limiter."""

from uuid import uuid4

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
EVERYDAY = "100/minute"
PROXIES = "10.0.0.0/8"
PLANS = {"free": EVERYDAY, "paid": "1000/minute"}
REFUSING = "1/hour"


def fastapi_app(*dependencies):
    app = FastAPI()

    @app.get("/", dependencies=[Depends(dependency) for dependency in dependencies])
    async def index():
        return {"ok": True}

    return app


def with_our_dependency(limit):
    return fastapi_app(tidegate.fastapi.RateLimit(limit, trusted_proxies=PROXIES))


def with_our_middleware(limit, **options):
    app = fastapi_app()
    options |= {"name": str(uuid4()), "trusted_proxies": PROXIES}
    app.add_middleware(tidegate.asgi.RateLimitMiddleware, limit=limit, **options)
    return app


def with_our_rules():
    rules = [{"limit": "10/minute", "paths": f"/api/v1/area{it}/{{id}}"} for it in range(20)]
    exempt = ["/health", "/static/*", "192.168.0.0/16"]
    return with_our_middleware(EVERYDAY, rules=rules, exempt=exempt)


def forwarded_for(request):
    return request.headers["x-forwarded-for"].rpartition(",")[2].strip()


def api_key(request):
    return request.headers["x-api-key"]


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


def with_slowapi(limit, key=forwarded_for):
    from slowapi import Limiter, _rate_limit_exceeded_handler
    from slowapi.errors import RateLimitExceeded
    from slowapi.middleware import SlowAPIASGIMiddleware

    app = fastapi_app()
    app.state.limiter = Limiter(key, default_limits=[limit], headers_enabled=True)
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
    return flask_app(
        lambda app: tidegate.flask.RateLimiter(app=app, trusted_proxies=PROXIES).limit(EVERYDAY)
    )


def with_flask_limiter():
    from flask_limiter import Limiter

    def limit_for(app):
        limiter = Limiter(
            lambda: forwarded_for(flask.request),
            app=app,
            storage_uri="memory://",
            headers_enabled=True,
        )
        return limiter.limit(EVERYDAY)

    return flask_app(limit_for)


def django_app(decorator=lambda view: view):
    if not settings.configured:
        cache = "django.core.cache.backends.locmem.LocMemCache"
        caches = {"default": {"BACKEND": cache, "OPTIONS": {"MAX_ENTRIES": 100_000}}}
        peer = {"RATELIMIT_IP_META_KEY": "HTTP_X_FORWARDED_FOR"}
        settings.configure(ALLOWED_HOSTS=["*"], CACHES=caches, **peer)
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


def with_our_decorator(**options):
    return django_app(tidegate.django.rate_limit(EVERYDAY, trusted_proxies=PROXIES, **options))


def with_django_ratelimit():
    from django_ratelimit.decorators import ratelimit

    return django_app(ratelimit(key="ip", rate="100/m"))


# For uvicorn's --factory.


def ours_passing():
    return with_our_middleware(PASSING)


def ours_refusing():
    return with_our_middleware(REFUSING)


def slowapi_passing():
    return with_slowapi(PASSING, lambda request: request.client.host)


def slowapi_refusing():
    return with_slowapi(REFUSING, lambda request: request.client.host)
