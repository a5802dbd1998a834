import asyncio
import gc
from types import SimpleNamespace

import pytest
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.http import HttpResponse, StreamingHttpResponse
from django.test import RequestFactory
from django.urls import path
from django.utils.asyncio import async_unsafe
from django.utils.decorators import method_decorator
from django.views import View

from tidegate import Concurrency, SlidingLog
from tidegate.django import rate_limit

from .clients import statuses
from .sites import DJANGO_MIDDLEWARE, django_site, slow_chunks

pytestmark = pytest.mark.usefixtures("clock")
both_servers = pytest.mark.parametrize("asgi", [False, True], ids=["wsgi", "asgi"])
AUTHENTICATION = "django.contrib.auth.middleware.AuthenticationMiddleware"


def page(request):
    return HttpResponse("ok")


async def async_page(request):
    return HttpResponse("ok")


def site_of(view, **setup):
    return django_site([path("", view)], **setup)


def function_view(limit):
    return limit(page)


def async_function_view(limit):
    return limit(async_page)


def method(limit):
    class Page(View):
        @limit
        def get(self, request):
            return page(request)

    return Page.as_view()


class AsyncPage(View):
    async def get(self, request):
        return page(request)


def async_method(limit):
    return type("Page", (View,), {"get": limit(AsyncPage.get)}).as_view()


def async_dispatch(limit):
    return method_decorator(limit, "dispatch")(type("Page", (AsyncPage,), {})).as_view()


def around_as_view(limit):
    return limit(AsyncPage.as_view())


@both_servers
@pytest.mark.parametrize(
    "view",
    [function_view, async_function_view, method, async_method, async_dispatch, around_as_view],
)
def test_the_decorator_on_every_kind_of_view(view, asgi):
    site = site_of(view(rate_limit("1/minute")), asgi=asgi)
    passed, refused = site(), site()
    assert (passed.status, passed.headers["x-ratelimit-remaining"]) == (200, "0")
    assert (refused.status, refused.headers["retry-after"]) == (429, "60")


def test_a_request_dressed_as_a_preflight_cannot_run_a_function_view_for_free():
    headers = {"Origin": "https://example.com", "Access-Control-Request-Method": "GET"}
    site = site_of(rate_limit("1/minute")(page))
    assert statuses(site, 2, "/", "OPTIONS", headers=headers) == [200, 429]


@pytest.mark.parametrize("middleware", [[], [DJANGO_MIDDLEWARE]])
def test_stacked_limits_give_one_set_of_headers(middleware):
    view = rate_limit("9/minute")(rate_limit("2/minute")(rate_limit("5/minute")(page)))
    site = site_of(view, middleware=middleware, options={"limit": "4/minute"})
    assert [site().headers["x-ratelimit-limit"] for _ in range(3)] == ["2"] * 3


def sign_in(get_response):
    class User:
        def __init__(self, pk):
            self.pk = pk

        @property
        @async_unsafe  # As a query for the session is.
        def is_authenticated(self):
            return self.pk is not None

    def middleware(request):
        request.user = User(request.GET.get("user"))
        return get_response(request)

    return middleware


@both_servers
def test_the_user_as_the_key_is_read_off_the_loop(asgi):
    view = rate_limit("1/minute", key="user")(async_page)
    site = site_of(view, asgi=asgi, middleware=[f"{__name__}.sign_in"])
    assert [site(f"/?user={pk}").status for pk in (1, 1, 2)] == [200, 429, 200]
    assert [site(ip=ip).status for ip in ("1.1.1.1", "1.1.1.1", "1.1.1.2")] == [200, 429, 200]


def team(request):
    return request.GET["team"]


def is_staff(request):
    return "staff" in request.GET


def busy_page(request, decision):
    return HttpResponse("Busy", status=503)


def test_settings_take_capitals_and_dotted_paths():
    options = {
        "KEY": f"{__name__}.team",
        "Exempt": ["/health", f"{__name__}.is_staff", "10.0.0.1"],
        "RESPONSE": f"{__name__}.busy_page",
        "RULES": [{"LIMIT": "1/minute"}],
    }
    site = site_of(page, middleware=[DJANGO_MIDDLEWARE], options=options)
    queries = ["team=a", "team=a", "team=b", "team=a&staff"]
    assert [site(f"/?{query}").status for query in queries] == [200, 503, 200, 200]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("100/minute", "expected a dict"),
        ({"limit": "1/s", "key": "no.such.module"}, "No module named"),
        ({"limit": "1/s", "key": "user"}, "after AuthenticationMiddleware"),
    ],
)
def test_mistakes_in_settings(options, message):
    with pytest.raises(ImproperlyConfigured, match=rf"settings\.TIDEGATE: .*{message}"):
        site_of(page, middleware=[DJANGO_MIDDLEWARE, AUTHENTICATION], options=options)


def test_djangos_exceptions_count_as_their_status():
    @rate_limit("1/minute", count_if=403)
    def forbidden(request):
        raise PermissionDenied

    assert statuses(site_of(forbidden), 2) == [403, 429]


def test_a_refusal_raised_in_a_decorated_view_is_429():
    view = rate_limit("9/minute")(lambda request: SlidingLog(0, 60).acquire())
    assert view(RequestFactory().get("/")).status_code == 429


def test_a_streamed_response_that_is_dropped_unread_frees_its_permit():
    limit = rate_limit(Concurrency(1), key=None)

    @limit
    async def stream(request):
        return StreamingHttpResponse(slow_chunks())

    async def drop():
        response = await stream(RequestFactory().get("/"))
        assert limit.limiter.peek().remaining == 0
        del response
        gc.collect()
        await asyncio.sleep(0)

    asyncio.run(drop())
    assert limit.limiter.peek().remaining == 1


@pytest.fixture
def drf():
    from rest_framework import authentication, response, views

    from tidegate.rest_framework import RateLimitThrottle

    class ByQuery(authentication.BaseAuthentication):
        def authenticate(self, request):
            return SimpleNamespace(pk=request.GET.get("user"), is_authenticated=True), None

    def site(*throttles, decorator=lambda method: method):
        class Page(views.APIView):
            authentication_classes = (ByQuery,)
            throttle_classes = throttles

            @decorator
            def get(self, request):
                return response.Response("ok")

        return site_of(Page.as_view())

    return SimpleNamespace(Throttle=RateLimitThrottle, site=site)


def test_throttles_follow_the_rest_frameworks_user_and_stop_at_a_refusal(drf):
    class Burst(drf.Throttle, limit="1/minute", key="user"):
        pass

    class Daily(drf.Throttle, limit="9/day", key=None):
        pass

    site = drf.site(Burst, Daily)
    assert [site(f"/?user={pk}").status for pk in (1, 1, 2)] == [200, 429, 200]
    assert Daily.limiter.peek().remaining == 7
    assert drf.site(type("Same", (Burst,), {}))("/?user=2").status == 429


def test_the_decorator_on_a_rest_framework_method(drf):
    site = drf.site(decorator=rate_limit("1/minute", key="user"))
    assert [site(f"/?user={pk}").status for pk in (1, 1, 2)] == [200, 429, 200]


def test_a_throttles_own_response(drf):
    class Closed(drf.Throttle, limit="0/minute", response=busy_page):
        pass

    reply = drf.site(Closed)()
    assert (reply.status, reply.body, reply.headers["x-ratelimit-limit"]) == (503, b"Busy", "0")


def test_a_throttle_without_a_limit_in_its_class_line_is_an_error(drf):
    with pytest.raises(TypeError, match="in the class line"):
        type("Burst", (drf.Throttle,), {"rate": "1/s"})
    with pytest.raises(TypeError, match="in the class line"):
        drf.Throttle()
