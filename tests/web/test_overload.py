"""`LoadShedMiddleware` on real servers, and what it does with each option."""

import asyncio
import json
import subprocess
import sys
import time

import pytest
from django.http import HttpResponse
from django.test import Client, RequestFactory, override_settings
from django.urls import re_path

from tests.support.busy_apps import CAPACITY
from tests.support.servers import serve
from tests.support.traffic import STREAM, UNFINISHED_UPLOAD, arrivals, lingering, offer
from tidegate import asgi, django, wsgi
from tidegate.prometheus import LimiterCollector

urlpatterns = [re_path("", lambda request: HttpResponse())]


def command(server, *words):
    line = [sys.executable, "-m", "tidegate", *words, "--pid", str(server.pid), "--json"]
    return json.loads(subprocess.run(line, capture_output=True, check=True).stdout)


def statuses(server, seconds, load, *paths):
    fates = offer(server.port, arrivals([(seconds, load * CAPACITY)], paths or ["/"]))
    return [it.status for it in fates if it.sent > seconds - 1]


@pytest.mark.parametrize(
    ("kind", "app", "args"), [("uvicorn", "asgi", ["--factory"]), ("gunicorn", "wsgi()", [])]
)
def test_a_server_sheds_only_while_overloaded_and_switched_on(kind, app, args):
    app = f"tests.support.busy_apps:{app}"
    with serve(kind, app, workers=1, args=args, env={"GUARD": "shed"}) as server:
        assert 503 not in statuses(server, 1, 0.2)
        assert {200, 503} <= set(statuses(server, 6, 2))
        [listed] = command(server, "ls")
        assert (listed["name"], listed["refused"] > 0) == ("overload", True)
        assert listed["queue_wait"] > 0
        command(server, "mode", "overload", "dry-run")
        assert 503 not in statuses(server, 1.5, 2)
        server.process.kill()


def test_no_client_causes_refusals_by_lingering_or_with_a_header():
    app, env = "tests.support.busy_apps:asgi", {"GUARD": "shed"}
    forged = f"X-Request-Start: t={time.time() - 60}\r\n"
    with serve("granian", app, workers=1, args=["--factory"], env=env) as server:
        with lingering(server.port, [STREAM, b"", UNFINISHED_UPLOAD] * 100):
            schedule = arrivals([(3, 0.3 * CAPACITY)], ["/pool"])
            fates = offer(server.port, schedule, headers=forged)
        assert {it.status for it in fates} - {0} == {200}
        assert command(server, "ls")[0]["queue_wait"] < 30
        server.process.kill()


@pytest.fixture
def queue(monkeypatch):
    """Every request has waited as long as this says, in place of what the kernel would."""
    waits = [0.0]
    monkeypatch.setattr("tidegate._web.shedding.socket_wait", lambda _: waits[0])
    return waits


def overload(queue, get):
    """With `max_delay=0.01`, ten targets are a twentieth of a second."""
    get("/")
    for _ in range(1_000_000):
        queue[0] += 0.01
        if (answer := get("/")) != 200:
            return answer
    return 200


def through_wsgi(**options):
    def app(environ, start_response):
        start_response("200 OK", [])
        return [b""]

    guarded = wsgi.LoadShedMiddleware(app, max_delay=0.01, **options)

    def get(path, **more):
        seen = []
        guarded(RequestFactory().get(path, **more).environ, lambda status, _: seen.append(status))
        return int(seen[0][:3])

    return get


def through_asgi(**options):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})

    guarded = asgi.LoadShedMiddleware(app, max_delay=0.01, **options)

    def get(path):
        seen = []

        async def send(message):
            seen.append(message)

        scope = {"type": "http", "method": "GET", "path": path, "headers": []}
        asyncio.run(guarded(scope, None, send))
        return seen[0]["status"]

    return get


def through_django(**options):
    with override_settings(TIDEGATE_OVERLOAD={"max_delay": 0.01, **options}):
        guarded = django.LoadShedMiddleware(lambda request: HttpResponse())
    return lambda path: guarded(RequestFactory().get(path)).status_code


@pytest.fixture(params=[through_wsgi, through_asgi, through_django])
def through(request):
    with override_settings(ROOT_URLCONF=__name__):
        yield request.param


def test_a_growing_wait_is_refused_but_not_for_an_exempt_path(through, queue):
    refusals = []
    get = through(exempt=["/health"], on_refusal=refusals.append)
    assert overload(queue, get) == 503
    assert (get("/health"), len(refusals)) == (200, 1)
    queue[0] = 0
    assert get("/") == 200


def test_lower_priority_is_refused_first(through, queue):
    get = through(priority={"/pay/*": 1})
    assert overload(queue, get) == 503
    queue[0] = 0.0075
    assert (get("/pay/7"), get("/")) == (200, 503)
    queue[0] = 0.5
    assert (get("/pay/7"), get("/")) == (200, 503)
    assert overload(queue, lambda _: get("/pay/7")) == 503  # Once it alone is too much.


def test_a_slow_upload_does_not_pass_for_a_request_on_time(queue, monkeypatch):
    monkeypatch.setattr("tidegate._web.queues.Listeners.wait", lambda *_: 5.0)
    get = through_wsgi()
    assert overload(queue, get) == 503
    queue[0] = 0
    assert (get("/", CONTENT_LENGTH="9"), get("/")) == (503, 200)


def test_the_metrics_have_the_wait(queue):
    overload(queue, through_wsgi())
    families = LimiterCollector(max_names=10**6).collect()
    samples = (sample for family in families for sample in family.samples)
    found = {it.name: it.value for it in samples if it.labels.get("limiter") == "overload"}
    assert found["tidegate_queue_wait_seconds"] > 0.01 and found["tidegate_refused_total"] > 0


def test_django_does_not_log_a_refusal_as_an_error(queue, caplog):
    middleware = ["tidegate.django.LoadShedMiddleware"]
    options = {"MIDDLEWARE": middleware, "TIDEGATE_OVERLOAD": {"max_delay": 0.01}}
    with override_settings(ROOT_URLCONF=__name__, **options):
        client = Client()
        assert overload(queue, lambda path: client.get(path).status_code) == 503
    assert not [it for it in caplog.records if it.name == "django.request"]


def test_a_dry_run_reports_and_serves(through, queue):
    refusals = []
    get = through(dry_run=True, on_refusal=refusals.append)
    assert overload(queue, lambda path: get(path) + len(refusals)) == 201


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_delay": 0.001}, "at least 0.01"), ({"priority": {"/": "high"}}, "priority must be")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        asgi.LoadShedMiddleware(None, **options)


def test_a_server_with_no_sign_of_its_queue_is_warned_of(caplog):
    environ = RequestFactory().get("/").environ | {"wsgi.multithread": True}
    wsgi.LoadShedMiddleware(lambda *_: [b""])(environ, None)
    assert "cannot see this server's queue" in caplog.text
