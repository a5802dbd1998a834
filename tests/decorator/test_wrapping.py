"""A wrapper passes for the function that it wraps."""

from __future__ import annotations

import asyncio
import functools
import inspect
import pickle
import subprocess
import sys
import typing
from contextlib import asynccontextmanager, contextmanager
from decimal import Decimal

import pytest

from tidegate import Concurrency, RateLimitExceeded, SlidingLog, rate_limit

from .kinds import KINDS, run

pytestmark = pytest.mark.usefixtures("clock")


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@rate_limit("9/s", key="b")
def elaborate(a: Decimal, /, b: int = 2, *rest: int, c: list = [], **more: int) -> tuple:  # noqa: B006
    """Returns its arguments."""
    return a, b, rest, c, more


def test_signature_and_metadata_are_kept():
    original = elaborate.__wrapped__
    assert inspect.isfunction(elaborate)
    assert inspect.signature(elaborate) == inspect.signature(original)
    assert inspect.getfullargspec(elaborate) == inspect.getfullargspec(original)
    assert typing.get_type_hints(elaborate)["a"] is elaborate.__globals__["Decimal"]
    assert (elaborate.__name__, elaborate.__doc__) == ("elaborate", "Returns its arguments.")
    assert pickle.loads(pickle.dumps(elaborate)) is elaborate


def test_arguments_arrive_as_they_were_sent():
    assert elaborate(1) == (1, 2, (), [], {})
    assert elaborate(1)[3] is elaborate.__wrapped__(1)[3]
    assert elaborate(1, 3, 4, c=5, a=6) == (1, 3, (4,), 5, {"a": 6})


def test_a_wrong_call_reads_as_usual_and_spends_nothing():
    with pytest.raises(TypeError, match=r"^elaborate\(\) missing 1 required positional"):
        elaborate()
    assert elaborate.limiter.peek(2).remaining == 9


@pytest.mark.parametrize("limit", [lambda: "1/s", lambda: Concurrency(1)])
@pytest.mark.parametrize(
    "name", ["_limit_function", "_limit_grant", "args", "wrapper", "StopAsyncIteration", "größe"]
)
def test_a_parameter_may_have_any_name(name, limit):
    namespace = {}
    exec(f"async def f({name}, *, _limit__inner=1): yield {name}", namespace)
    assert run(rate_limit(limit(), key=name)(namespace["f"]), **{name: "x"}) == "x"


@pytest.mark.parametrize("inner", [passing_through, functools.cache, rate_limit("9/s")])
def test_a_key_is_found_through_other_decorators(inner):
    limited = rate_limit("3/s", key="user")(inner(lambda first, user="ann": first))
    assert [limited(1), limited(2, "ann"), limited(user="ann", first=3)] == [1, 2, 3]
    with pytest.raises(RateLimitExceeded):
        limited(4)
    assert limited(5, "bob") == 5


def test_a_decorator_may_supply_or_take_arguments():
    def query(user, *, connection):
        return user, connection

    @functools.wraps(query)
    def connected(*args, pool="main", **kwargs):
        return query(*args, connection=pool, **kwargs)

    assert rate_limit("1/s", key="user")(connected)("ann", pool="spare") == ("ann", "spare")
    assert rate_limit("1/s", key="pool")(connected)("ann") == ("ann", "main")
    with pytest.raises(TypeError, match="without 'user'"):
        rate_limit("1/s", key="user")(connected)()


class Service:
    @rate_limit("1/s", key="user")
    def method(self, user):
        return type(self), user

    @classmethod
    @rate_limit("1/s", key="user")
    def class_outside(cls, user):
        return cls, user

    @rate_limit("1/s", key="user")
    @classmethod
    def class_inside(cls, user):
        return cls, user

    @staticmethod
    @rate_limit("1/s", key="user")
    def static_outside(user):
        return Service, user

    @rate_limit("1/s", key="user")
    @staticmethod
    def static_inside(user):
        return Service, user


@pytest.mark.parametrize("name", [name for name in vars(Service) if not name.startswith("_")])
def test_methods_of_every_sort(name):
    method = pickle.loads(pickle.dumps(getattr(Service(), name)))
    assert method("ann") == (Service, "ann")
    with pytest.raises(RateLimitExceeded):
        getattr(Service(), name)("ann")
    assert method.limiter.peek("bob")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "disguise",
    [
        functools.partial,
        lambda body: type("Callable", (), {"__call__": body})(),
        lambda body: functools.partial(type("Callable", (), {"__call__": body})()),
        lambda body: body.__get__("bound"),
    ],
)
def test_objects_partials_and_bound_methods_keep_their_kind(kind, disguise):
    permit = Concurrency(1)
    assert not run(rate_limit(permit)(disguise(kind(permit.peek))))


def test_a_partial_and_a_builtin():
    limited = rate_limit("1/s", key="y")(functools.partial(lambda x, y: x + y, 1))
    assert (limited(2), limited.limiter.peek(2).allowed) == (3, False)
    assert rate_limit("1/s")(max)(1, 2) == 2


def test_an_async_django_view_stays_async():
    from django.views import View

    class Page(View):
        async def get(self, request):
            pass

    assert inspect.iscoroutinefunction(rate_limit("1/s")(Page.as_view()))


def test_a_generator_hears_send_throw_and_close():
    heard, permit = [], Concurrency(1)

    @rate_limit("2/s")
    @rate_limit(permit)
    def echo():
        try:
            return (yield (yield "first"))
        except KeyError:
            yield "caught"
        finally:
            heard.append(permit.peek().allowed)

    first, second = echo(), echo()
    assert [next(first), first.send("sent"), first.throw(KeyError())] == ["first", "sent", "caught"]
    first.close()
    assert [next(second), next(second)] == ["first", None]
    with pytest.raises(StopIteration, match="result"):
        second.send("result")
    assert heard == [False, False] and permit.peek()


@pytest.mark.parametrize("closes", [True, False], ids=["closed", "left to the loop"])
def test_an_async_generator_hears_send_throw_and_close(closes, caplog):
    heard, permit = [], Concurrency(1)

    @rate_limit("1/s")
    @rate_limit(permit)
    async def echo():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            heard.append(permit.peek().allowed)

    async def main(stream):
        assert [await anext(stream), await stream.asend("sent")] == ["first", "sent"]
        assert await stream.athrow(KeyError()) == "caught"
        if closes:
            await stream.aclose()
            assert permit.peek()

    stream = echo()
    asyncio.run(main(stream))
    assert heard == [False] and permit.peek() and not caplog.records


def test_a_context_manager_holds_its_permit():
    permit = Concurrency(1)
    with contextmanager(rate_limit(permit)(lambda: (yield)))():
        assert not permit.peek()
    assert permit.peek()


def test_framework_routes_answer_429_with_their_annotations_intact():
    import fastapi
    import flask
    from fastapi.testclient import TestClient

    api, site = fastapi.FastAPI(), flask.Flask("site")

    @api.get("/{amount}")
    @site.get("/<amount>")
    @rate_limit("1/minute", key="amount")
    def price(amount: Amount):
        return {"type": type(amount).__name__}

    for client, amount, parsed in ((TestClient(api), 1, "int"), (site.test_client(), 2, "str")):
        assert parsed in client.get(f"/{amount}").text
        refused = client.get(f"/{amount}")
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "60")


Amount = int


async def asynchronous(*args):
    yield


def plain(user, *rest, **more):
    pass


@pytest.mark.parametrize(
    ("declare", "error", "message"),
    [
        (lambda: rate_limit(plain), TypeError, r"not @rate_limit$"),
        (lambda: rate_limit(), TypeError, "a limit is needed"),
        (lambda: rate_limit(15), TypeError, "not int"),
        (lambda: rate_limit("lots"), ValueError, "'lots'"),
        (lambda: rate_limit(rate=10), TypeError, '"10/s"'),
        (lambda: rate_limit(rate="5/m"), TypeError, "'5/m' as the first argument"),
        (lambda: rate_limit(rate=0, capacity=1), ValueError, "rate"),
        (lambda: rate_limit("1/s", per=60), TypeError, "not both"),
        (lambda: rate_limit(SlidingLog(1, 1), name="n"), TypeError, r"SlidingLog\(...\)"),
        (lambda: rate_limit("1/s", cost=1.5), ValueError, "cost"),
        (lambda: rate_limit("1/s", cost={"tokens": 1}), TypeError, "cost"),
        (lambda: rate_limit("1/s", wait=-1), ValueError, "wait"),
        (lambda: rate_limit("1/s", wait=None), TypeError, "wait"),
        (lambda: rate_limit("1/s", key=1), TypeError, "key"),
        (lambda: rate_limit("1/s", key=asyncio.sleep), TypeError, "key must be a plain"),
        (lambda: rate_limit("1/s", key="usr")(plain), ValueError, "'usr'.* has user"),
        (lambda: rate_limit("1/s", key="more")(plain), ValueError, "'more'"),
        (lambda: rate_limit("1/s", dry_run="false"), TypeError, "dry_run"),
        (lambda: rate_limit("1/s", on_refusal="log"), TypeError, "on_refusal"),
        (lambda: rate_limit("1/s", on_refusal=asyncio.sleep)(plain), TypeError, "cannot be async"),
        (lambda: rate_limit("1/s")(Service), TypeError, "above a def"),
        (lambda: rate_limit("1/s")(property(plain)), TypeError, "below @property"),
        (
            lambda: rate_limit("1/s", wait=True)(asynccontextmanager(asynchronous)),
            TypeError,
            "block the loop",
        ),
        (
            lambda: rate_limit(Concurrency(1))(passing_through(asyncio.sleep)),
            TypeError,
            "permit would end too soon",
        ),
    ],
)
def test_mistakes_fail_at_start_up(declare, error, message):
    with pytest.raises(error, match=message):
        declare()


def test_using_it_imports_no_framework():
    program = """
import sys, tidegate
try:
    tidegate.rate_limit("0/s")(print)()
except tidegate.RateLimitExceeded:
    print(sys.modules.keys() & {"starlette", "werkzeug", "django", "asyncio", "redis"})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
