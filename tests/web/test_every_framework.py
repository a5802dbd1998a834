"""What holds in every framework."""

import asyncio
import gc
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_network

import pytest
from django.core.exceptions import ImproperlyConfigured

import tidegate
from tidegate import AllOf, Concurrency, LeakyBucket, RateLimitExceeded, SlidingLog, TokenBucket
from tidegate.asgi import Rule, client_ip

from .clients import CLIENT, statuses
from .sites import CHUNKS, STREAM, StartUpFailed

pytestmark = pytest.mark.usefixtures("clock")

PROXY = "10.0.0.1"
PREFLIGHT = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
SETUP_ERRORS = (TypeError, ValueError, StartUpFailed, ImproperlyConfigured)


def forwarded(value, ip=PROXY):
    return {"ip": ip, "headers": {"X-Forwarded-For": value}}


def fails(site, *args, **request):
    """Whether the request ends in an error, be it a 500 or an exception for the server."""
    try:
        return site(*args, **request).status == 500
    except ZeroDivisionError:
        return True


def hints(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "tidegate"]


def test_a_refusal_is_429_with_retry_after_and_a_detail(build, clock):
    site = build("2/minute")
    first = site()
    clock.advance(10.2)
    second, refused = site(), site()
    assert (first.status, second.status, refused.status) == (200, 200, 429)
    assert first.headers["x-ratelimit-limit"] == "2"
    assert [r.headers["x-ratelimit-remaining"] for r in (first, second, refused)] == ["1", "0", "0"]
    assert abs(int(first.headers["x-ratelimit-reset"]) - time.time() - 60) < 30
    assert "retry-after" not in first.headers
    assert refused.headers["retry-after"] == "50"
    assert refused.headers["content-type"].startswith("application/json")
    assert isinstance(refused.json()["detail"], str)
    clock.advance(50)
    assert site().status == 200


def test_a_token_bucket_from_rate_and_capacity(build, clock):
    site = build(rate=2, capacity=3)
    assert statuses(site, 4) == [200, 200, 200, 429]
    clock.advance(1)
    assert statuses(site, 3) == [200, 200, 429]


def test_one_budget_covers_every_path_and_route(build):
    site = build("1/minute")
    assert [site(path).status for path in ("/users/1", "/users/2", "/other")] == [200, 429, 429]
    assert site(ip="203.0.113.8").status == 200


def test_no_key_is_one_budget_for_everybody(build):
    site = build("1/minute", key=None)
    assert [site(ip=ip).status for ip in (CLIENT, "198.51.100.1")] == [200, 429]


def test_a_second_app_from_one_factory_starts_fresh(build):
    for _ in range(2):
        assert statuses(build("1/minute"), 2) == [200, 429]


def test_a_name_is_one_budget_between_apps(build):
    assert [build("1/minute", name="api")().status for _ in range(2)] == [200, 429]


def test_per_route_splits_by_method_and_template(build_after_routing):
    site = build_after_routing("1/minute", per_route=True)
    requests = [("/users/1",), ("/users/2",), ("/other",), ("/other", "HEAD"), ("/other", "POST")]
    assert [site(*request).status for request in requests] == [200, 429, 200, 429, 200]


def test_before_routing_per_route_splits_by_the_paths_given(build_before_routing):
    site = build_before_routing("1/minute", per_route=True, paths=["/users/{id}", "/other"])
    assert [site(path).status for path in ("/users/1", "/users/2", "/other")] == [200, 429, 200]
    with pytest.raises(SETUP_ERRORS, match="per_route needs paths"):
        build_before_routing("1/minute", per_route=True)


def test_forwarded_addresses_from_an_untrusted_peer_are_ignored(build, caplog):
    site = build("1/minute", trusted_proxies="10.0.0.0/8")
    assert [site(**forwarded(f"1.2.3.{n}", CLIENT)).status for n in range(2)] == [200, 429]
    assert hints(caplog) == []


def test_with_no_trusted_proxies_a_private_peer_gets_one_hint(build, caplog):
    site = build("1/minute")
    assert [site(**forwarded(f"1.2.3.{n}")).status for n in range(3)] == [200, 429, 429]
    (hint,) = hints(caplog)
    assert "trusted_proxies" in hint
    assert "1.2.3" not in hint


@pytest.mark.parametrize("proxies", [["10.0.0.0/8"], 1])
def test_behind_a_trusted_proxy_ports_and_forgeries_make_no_new_client(build, proxies):
    site = build("1/minute", trusted_proxies=proxies)
    chains = ["1.2.3.4:5001", "1.2.3.4:5002", "9.9.9.9, 1.2.3.4", "::ffff:102:304", "1.2.3.5"]
    assert [site(**forwarded(chain)).status for chain in chains] == [200, 429, 429, 429, 200]
    two_lines = [("X-Forwarded-For", "8.8.8.8"), ("X-Forwarded-For", "1.2.3.4")]
    assert site(ip=PROXY, headers=two_lines).status == 429


def test_configure_sets_the_proxies_of_limits_already_made(build):
    site = build("1/minute")
    tidegate.configure(trusted_proxies="10.0.0.0/8")
    assert [site(**forwarded(f"1.2.3.{n}")).status for n in (1, 2, 1)] == [200, 200, 429]


def test_client_ip_in_a_key_follows_the_limits_own_proxies(build):
    site = build("1/minute", key=lambda request: ("a", client_ip(request)), trusted_proxies=1)
    assert [site(**forwarded(f"1.2.3.{n}")).status for n in (1, 2, 1)] == [200, 200, 429]


def test_an_ipv6_network_is_one_client(build):
    site = build("1/minute")
    peers = ["2001:db8:0:100::1", "2001:db8:0:1ff::2", "2001:db8:0:200::1"]
    assert [site(ip=ip).status for ip in peers] == [200, 429, 200]


def test_no_client_address_is_one_key_and_one_hint(build, caplog):
    assert statuses(build("1/minute"), 3, ip=None) == [200, 429, 429]
    (hint,) = hints(caplog)
    assert '"unix"' in hint


def test_a_proxy_on_a_unix_socket(build):
    site = build("1/minute", trusted_proxies="unix")
    assert [site(**forwarded(f"1.2.3.{n}", None)).status for n in (1, 2, 1)] == [200, 200, 429]


@pytest.mark.parametrize("key", ["ip", "header:X-API-Key", "query:token"])
def test_odd_bytes_cause_no_error_and_reach_no_header(build, key):
    site = build("100/minute", key=key, trusted_proxies=1, name="a\r\nInjected: 1", headers="ietf")
    for odd in ["\xff\xfe", "a\r\nInjected: 1", "\x00", ",,,", "[", "[::", ":" * 5000, "%ff%00"]:
        headers = {"X-Forwarded-For": odd, "X-API-Key": odd}
        reply = site("/?token=%ff%00%0d%0a", ip=PROXY, headers=headers)
        assert reply.status == 200
        assert "Injected" not in str(reply.lines)


def test_a_header_as_the_key_falls_back_to_the_address(build):
    site = build("1/minute", key=" Header: X-API-Key ")
    keys = ["a", "a", "b", CLIENT]
    assert [site(headers={"X-API-Key": key}).status for key in keys] == [200, 429, 200, 200]
    assert [site().status, site().status, site(ip="198.51.100.1").status] == [200, 429, 200]


def test_a_query_parameter_as_the_key(build):
    site = build("1/minute", key="query:token")
    assert [site(f"/?token={token}").status for token in ("a", "%61", "b")] == [200, 429, 200]


def test_a_route_parameter_as_the_key(build_after_routing):
    site = build_after_routing("1/minute", key="id", paths="/users/*")
    assert [site(f"/users/{n}").status for n in (1, 1, 2)] == [200, 429, 200]


@pytest.mark.parametrize("is_async", [False, True])
def test_limit_key_cost_and_exempt_can_be_callables(build, is_async):
    now = {"limit": "10/minute", "key": "ada", "cost": 4, "exempt": False}

    def reader(name):
        async def read_async(request):
            await asyncio.sleep(0)
            return now[name]

        return read_async if is_async else lambda request: now[name]

    site = build(**{name: reader(name) for name in now})
    assert statuses(site, 3) == [200, 200, 429]
    for change in ({"exempt": True}, {"limit": None}, {"key": "bob"}, {"cost": 2}):
        before = dict(now)
        now.update(change)
        assert site().status == 200
        now.update(before)
        assert site().status == 429


@pytest.mark.parametrize(
    "limit", [lambda: TokenBucket(1, 2, per=60), lambda: AllOf("2/minute", day="5/day")]
)
def test_a_new_limiter_for_each_request_is_one_budget(build, limit):
    site = build(limit)
    assert statuses(site, 3) == [200, 200, 429]
    assert site(ip="198.51.100.1").status == 200


FREE, PRO = SlidingLog(2, 60), SlidingLog(3, 60)


@pytest.mark.parametrize("plans", [("2/minute", "3/minute"), (FREE, PRO), ("2/minute", PRO)])
def test_a_plan_upgrade_keeps_usage(build, plans):
    plan, upgrade = plans
    site = build(lambda: plan)
    assert statuses(site, 3) == [200, 200, 429]
    plan = upgrade
    assert statuses(site, 2) == [200, 429]


def test_a_returned_limiter_with_a_name_keeps_its_own_state(build):
    named = SlidingLog(2, 60, name="elsewhere")
    named.hit(CLIENT)
    assert statuses(build(lambda: named), 2) == [200, 429]


@pytest.mark.parametrize("option", ["limit", "key", "cost", "exempt"])
def test_a_callback_that_raises_lets_nothing_through(build, option):
    calls = []
    options = {"limit": "9/minute", option: lambda request: 1 / 0}
    assert fails(build(view=lambda: calls.append(1) or 200, **options))
    assert calls == []


def test_exempt_paths_and_networks(build):
    site = build("1/minute", exempt=["/users/*", "198.51.100.0/24", ip_network("192.0.2.1")])
    assert statuses(site, 2, "/other") == [200, 429]
    assert statuses(site, 2, "/users/1") == [200, 200]
    assert "x-ratelimit-limit" not in site("/users/1").headers
    assert statuses(site, 2, ip="198.51.100.9") + statuses(site, 2, ip="192.0.2.1") == [200] * 4
    assert site(**forwarded("198.51.100.9", CLIENT)).status == 429


def test_methods_and_paths_select_requests(build):
    site = build("1/minute", methods="get", paths="/other")
    assert statuses(site, 2, "/other", "POST") + statuses(site, 2, "/") == [200] * 4
    assert [site("/other", method).status for method in ("GET", "HEAD")] == [200, 429]


def test_cors_preflights_are_free_and_other_options_requests_are_not(build):
    site = build("1/minute")
    assert 429 not in statuses(site, 3, "/", "OPTIONS", headers=PREFLIGHT)
    assert site().status == 200
    assert site("/", "OPTIONS", headers=PREFLIGHT).status != 429
    assert site("/", "OPTIONS").status == 429
    assert site("/", "OPTIONS", headers={**PREFLIGHT, "Content-Length": "5"}).status == 429


def test_header_styles(build):
    site = build("1/minute", headers="IETF")
    passed, refused = site().headers, site().headers
    assert passed["ratelimit-policy"] == '"default";q=1;w=60'
    assert refused["ratelimit"].startswith('"default";r=0;t=60')
    assert not any(name.startswith("x-ratelimit") for name in {**passed, **refused})
    site = build("1/minute", headers=False)
    passed, refused = site().headers, site().headers
    assert not any("ratelimit" in name for name in {**passed, **refused})
    assert refused["retry-after"] == "60"


def test_a_cost_that_never_fits_has_no_retry_after(build):
    refused = build("1/minute", cost=2)()
    assert refused.status == 429
    assert "retry-after" not in refused.headers


@pytest.mark.parametrize("detail", [{"left": 0}, lambda request, d: {"left": d.remaining}])
def test_status_and_detail_are_replaceable(build, detail):
    refused = build("0/minute", status_code=503, detail=detail)()
    assert (refused.status, refused.json()) == (503, {"detail": {"left": 0}})


def test_only_some_outcomes_count(build):
    outcome = 200
    site = build("2/minute", lambda: outcome, count_if=[401, 403])
    assert [site().headers["x-ratelimit-remaining"] for _ in range(3)] == ["2"] * 3
    outcome = 401
    assert [site().headers["x-ratelimit-remaining"] for _ in range(2)] == ["1", "0"]
    outcome = 200
    assert site().status == 429


@pytest.mark.parametrize(("count_if", "second"), [(401, True), (lambda code: code >= 500, False)])
def test_an_exception_is_the_outcome_500(build, count_if, second):
    site = build("1/minute", lambda: 1 / 0, count_if=count_if)
    assert [fails(site), fails(site)] == [True, second]


def test_guesses_in_parallel_cannot_outrun_the_count(build):
    checked, refused = [], threading.Semaphore(0)
    all_refused = threading.Event()

    def check_password():
        checked.append(1)
        assert all_refused.wait(60)
        return 401

    def guess(_):
        status = site().status
        refused.release()
        return status

    site = build("3/hour", check_password, count_if=401)
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(guess, range(12))
        assert all(refused.acquire(timeout=30) for _ in range(9))
        all_refused.set()
        assert sorted(results) == [401] * 3 + [429] * 9
    assert len(checked) == 3


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_permit_is_held_to_the_end_of_a_streamed_body_and_released_once(build, hangs_up):
    permits = Concurrency(2)
    site = build(permits, lambda: STREAM)
    permits.acquire(CLIENT)
    free = []

    def on_chunk():
        free.append(permits.peek(CLIENT).remaining)
        return hangs_up

    assert site(on_chunk=on_chunk).status == 200
    assert free == [0] * (1 if hangs_up else len(CHUNKS))
    assert permits.peek(CLIENT).remaining == 1


def test_a_permit_comes_back_after_a_plain_response_and_after_an_error(build):
    divisor = 1
    site = build(Concurrency(1), lambda: 200 // divisor)
    assert statuses(site, 2) == [200, 200]
    divisor = 0
    assert fails(site)
    assert fails(site)


# Django leaves its request's file open when a middleware around it raises.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_permit_comes_back_when_count_if_raises(build):
    limiter = AllOf(Concurrency(1), "9/minute")
    site = build(limiter, count_if=lambda status: 1 / 0)
    with suppress(Exception):
        site()
    gc.collect(1)
    assert limiter.peek(CLIENT, 0).remaining == 1


@pytest.mark.parametrize(
    ("limit", "options"),
    [(lambda: "1/minute", {"wait": True}), (lambda: LeakyBucket(1, 5, per=60), {})],
    ids=["wait", "leaky"],
)
def test_waiting_instead_of_refusing(build, clock, limit, options):
    site = build(limit(), **options)
    assert site().status == 200
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(site)
        while not clock._alarms:
            assert not waiting.done()
            time.sleep(0.001)
        clock.advance(60)
        assert waiting.result().status == 200


def test_a_wait_that_is_too_long_is_refused_at_once(build):
    assert statuses(build("1/minute", wait=30), 2) == [200, 429]


def test_on_refusal_hears_of_each_refusal(build):
    heard = []
    assert statuses(build("1/minute", on_refusal=heard.append), 2) == [200, 429]
    (refusal,) = heard
    assert (refusal.key, refusal.dry_run, refusal.decision.retry_after) == (CLIENT, False, 60)
    assert client_ip(refusal.request) == CLIENT


@pytest.mark.parametrize("options", [{}, {"wait": True}, {"count_if": 200}])
def test_a_dry_run_reports_and_clients_cannot_tell(build, caplog, options):
    heard = []
    caplog.set_level(logging.INFO, "tidegate")
    site = build("1/minute", dry_run=True, on_refusal=heard.append, **options)
    replies = [site() for _ in range(3)]
    assert [reply.status for reply in replies] == [200] * 3
    assert not any("retry" in name or "ratelimit" in name for r in replies for name in r.headers)
    assert [refusal.dry_run for refusal in heard] == [True, True]
    assert len(hints(caplog)) == 2
    assert CLIENT not in str(hints(caplog))


def test_a_refusal_by_the_decorator_is_the_one_reported(build_with_rules):
    site = build_with_rules("100/minute", tidegate.rate_limit("1/hour")(lambda: 200))
    passed, refused = site(), site()
    assert (passed.status, refused.status) == (200, 429)
    assert (refused.headers["x-ratelimit-limit"], refused.headers["retry-after"]) == ("1", "3600")


def test_a_middleware_with_no_limit_answers_any_refusal(build_with_rules):
    limiter = SlidingLog(1, 60)
    site = build_with_rules(view=lambda: limiter.acquire(timeout=0) or 200, detail="Slow down")
    passed, refused = site(), site()
    assert (passed.status, refused.status, refused.json()) == (200, 429, {"detail": "Slow down"})
    assert refused.headers["retry-after"] == "60"
    with pytest.raises(RateLimitExceeded):
        limiter.acquire(timeout=0)


def test_rules_give_one_set_of_headers_and_a_refusal_spends_nothing(build_with_rules):
    rules = [Rule("1/minute", paths="/other", methods=["POST"], key="ip")]
    site = build_with_rules("5/minute", key=None, rules=rules)
    assert site("/other", "POST").headers["x-ratelimit-limit"] == "1"
    assert statuses(site, 9, "/other", "POST") == [429] * 9
    assert site("/other").headers["x-ratelimit-remaining"] == "3"


def test_a_refusing_rule_frees_the_permit_of_an_earlier_one(build_with_rules):
    site = build_with_rules(Concurrency(1), rules=[{"limit": "0/s", "paths": "/other"}])
    assert [site(path).status for path in ("/other", "/", "/")] == [429, 200, 200]


def test_an_exempt_path_keeps_a_rule_that_is_aimed_at_it(build_with_rules):
    rules = [Rule("2/minute", paths="/other"), Rule("0/minute")]
    site = build_with_rules("0/minute", exempt="/other", rules=rules)
    assert statuses(site, 3, "/other") == [200, 200, 429]


def test_middleware_refuses_before_the_body_is_read(build_before_routing):
    reply = build_before_routing("0/minute")("/", "POST", headers={"Content-Length": "6"})
    assert (reply.status, reply.request_body_read) == (429, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": "10/fortnight"}, "not a unit of time"),
        ({"rate": 10}, "needs a capacity"),
        ({"limit": "1/s", "exmept": []}, "Did you mean 'exempt'"),
        ({"limit": "1/s", "exempt": ["health"]}, 'paths such as "/health"'),
        ({"limit": "1/s", "paths": "login"}, 'write "/login"'),
        ({"limit": "1/s", "paths": iter(["/a"])}, "not an iterator"),
        ({"limit": "1/s", "methods": ["PSOT"]}, "methods must be some of"),
        ({"limit": "1/s", "key": "cookie:a"}, "means nothing here"),
        ({"limit": "1/s", "key": lambda a, b: a}, r"key must be a callable of \(request\)"),
        ({"limit": "1/s", "cost": -1}, "cost"),
        ({"limit": lambda: None, "cost": 1.5}, "cost"),
        ({"limit": "1/s", "wait": -1}, "wait"),
        ({"limit": "1/s", "headers": "draft"}, "headers must be"),
        ({"limit": "1/s", "status_code": 200}, "status_code must be"),
        ({"limit": "1/s", "detail": {1}}, "detail must be a JSON value"),
        ({"limit": "1/s", "trusted_proxies": "*"}, "cannot be everybody"),
        ({"limit": "1/s", "count_if": "failures"}, "count_if must be status codes"),
        ({"limit": Concurrency(1), "count_if": 401}, "count_if gives back"),
        ({"cost": 2}, "a limit"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_mistake_is_an_error_at_start_up(build, options, message):
    with pytest.raises(SETUP_ERRORS, match=message):
        build(**options)
