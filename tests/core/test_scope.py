"""Which declarations share state, and what moves it."""

import gc
import pickle
import re
import weakref
from uuid import uuid4

import pytest

import tidegate
from tests.conformance.scratch import scratch_store
from tidegate import AllOf, Concurrency, FixedWindow, Limiter, MemoryStore, TokenBucket


def declared(source, module=None, **names):
    """The globals of a new module."""
    namespace = vars(tidegate) | names | {"__name__": module or f"m{uuid4().hex}"}
    exec(source, namespace)
    return namespace


def names_of(limiter):
    return re.findall("shared as '(.*?)'", repr(limiter))


@pytest.fixture
def configure():
    yield tidegate.configure
    tidegate.configure(store=None)


@pytest.mark.parametrize(
    ("source", "is_shared"),
    [
        ("it = Concurrency(1)", True),
        ("it = Limiter.parse('1/s; 2/m')", True),
        ("it = AllOf('1/s', b=Concurrency(1))", True),
        ("class A:\n class B:\n  it = Concurrency(1)\nit = A.B.it", True),
        ("[it] = [Concurrency(n) for n in [1]]", True),
        ("[it] = (Concurrency(n) for n in [1])", True),
        ("def f(): return Concurrency(1, name='x')\nit = f()", True),
        ("def f(): return Concurrency(1)\nit = AllOf(f())", True),
        ("def f(): return Concurrency(1)\nit = f()", True),
        ("def f(): return Limiter.parse('1/s; 2/m')\nit = f()", True),
        ("def f(): return [Concurrency(n) for n in [1]]\n[it] = f()", True),
        ("def f():\n class A:\n  it = Concurrency(1)\n return A\nit = f().it", True),
        ("it = (lambda: Concurrency(1))()", True),
        ("def f():\n global it\n it = Concurrency(1)\nf()", False),
        ("it = Concurrency(1, clock=clock)", False),
        ("it = Concurrency(1, store=MemoryStore())", False),
    ],
)
def test_the_place_of_a_declaration_decides(clock, source, is_shared):
    text = repr(declared(source, clock=clock)["it"])
    assert ("this server's workers" in text, "private" in text) == (is_shared, not is_shared)


def test_two_declarations_never_collide():
    source = "every = [Concurrency(1), Concurrency(1)]\nfor _ in 'ab': every += [Concurrency(1)]"
    assert [limiter.try_acquire() for limiter in declared(source)["every"]] == [True] * 4


def test_an_automatic_name_has_no_line_number_or_path():
    it = declared("\n\nclass Api:\n limit = FixedWindow(5, 60)", "shop.views")["Api"].limit
    assert names_of(it) == ["shop.views:Api.limit"]


def test_limiters_made_in_a_function_are_apart_and_freed_at_once():
    first, second = Concurrency(1), Concurrency(1)
    assert first.try_acquire() and second.try_acquire()
    both = AllOf(first, second)
    both.hit()
    references = [weakref.ref(limiter) for limiter in (first, second, both)]
    gc.disable()
    try:
        del first, second, both
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def test_a_name_is_shared_within_one_store_or_clock(clock):
    name, memory = f"{uuid4()} \0\ud800/../{'x' * 5000}", MemoryStore()
    with scratch_store() as host:
        scopes = [{}, {"store": memory}, {"store": MemoryStore()}, {"store": host}]
        scopes += [{"clock": clock}, {"clock": type(clock)()}, {"store": host, "clock": clock}]
        for scope in scopes:
            tries = [FixedWindow(1, 600, name=name, **scope).try_acquire() for _ in range(2)]
            assert tries == [True, False], scope


class TestAllOf:
    def test_its_scope_goes_to_the_members_that_have_none(self, clock):
        def make():
            mine = FixedWindow(9, 1, name="mine")
            return AllOf(FixedWindow(1, 60), FixedWindow(2, 60), mine, name="all", clock=clock)

        assert [make().try_acquire(), make().try_acquire()] == [True, False]
        assert re.findall("shared as (.*?) by", repr(make())) == ["'all'", '"all\'"', "'mine'"]

    def test_its_name_replaces_the_automatic_one_at_module_level(self):
        it = declared("it = AllOf(user=Concurrency(1), name='all')")["it"]
        assert names_of(it) == ["all/user"]

    def test_a_function_does_not_rename_what_a_module_declared(self):
        site = declared("site = Concurrency(1)")["site"]
        before = names_of(site)
        AllOf(site, name="all")
        assert names_of(site) == before

    def test_a_member_in_use_keeps_its_state(self, clock):
        member = FixedWindow(1, 600)
        AllOf(member).hit()
        assert not AllOf(member, name="all").try_acquire()
        assert not declared("it = AllOf(member)", member=member)["it"].try_acquire()
        with pytest.raises(ValueError, match="in use"):
            AllOf(member, clock=clock)
        assert not member.try_acquire()

    def test_a_private_member_stays_private_beside_one_with_a_store(self):
        mine = Concurrency(1)
        AllOf(mine, Concurrency(1, store=MemoryStore()))
        assert "private" in repr(mine)


def test_configure_moves_every_shared_limit_and_no_other(configure):
    module = declared("it = FixedWindow(1, 600); both = AllOf('1/h', '2/d')")
    shared = [module["it"], module["both"], FixedWindow(1, 600, name=uuid4().hex)]
    fixed = [FixedWindow(1, 600), FixedWindow(1, 600, name="x", store=MemoryStore())]
    assert all(limiter.try_acquire() for limiter in shared + fixed)
    configure(store=MemoryStore())
    configure()
    assert [limiter.peek().allowed for limiter in shared + fixed] == [True] * 3 + [False] * 2
    assert "MemoryStore" in repr(shared[0])
    configure(store=None)
    assert not any(limiter.peek() for limiter in shared)


def test_a_permit_goes_back_to_the_store_it_came_from(configure):
    limiter = Concurrency(1, name=uuid4().hex)
    with limiter.hold():
        configure(store=MemoryStore())
        limiter.acquire()
    assert not limiter.peek()
    configure(store=None)
    assert limiter.peek()


def test_a_bad_setting_changes_nothing(configure):
    limiter = Concurrency(1, name=uuid4().hex)
    with pytest.raises(TypeError, match=r"^store "):
        configure(store=7)
    with pytest.raises(ValueError, match="trusted_proxies"):
        configure(store=MemoryStore(), trusted_proxies=["not a network"])
    assert "this server's workers" in repr(limiter)


def test_the_variable_moves_shared_limits_and_configure_overrides_it(run, redis_url):
    program = """
        import tidegate
        limiter = tidegate.FixedWindow(1, 600)
        print(limiter.try_acquire(), (lambda: tidegate.FixedWindow(1, 600).try_acquire())())
        tidegate.configure(store=tidegate.MemoryStore())
        print(limiter.try_acquire())
    """
    url = f" {redis_url}/0?prefix={uuid4().hex} "
    assert run(program, TIDEGATE_STORE=url).split() == ["True", "True", "True"]
    assert run(program, TIDEGATE_STORE=url).split() == ["False", "True", "True"]


def test_an_automatic_name_needs_a_prefix_on_redis(configure, redis_url):
    declared("it = Concurrency(1)")
    with pytest.raises(ValueError, match="prefix"):
        configure(store=redis_url)
    with pytest.raises(ValueError, match="prefix"):
        Concurrency(1, store=redis_url)
    assert Concurrency(1, store=redis_url, name=uuid4().hex).peek()


def test_a_shared_limiter_pickles_to_the_same_budget():
    module = declared("it = Limiter.parse('2/h'); both = AllOf(a=FixedWindow(2, 600), b='9/d')")
    with scratch_store() as store:
        named = TokenBucket(0.001, 2, name=uuid4().hex)
        for limiter in (module["it"], module["both"], named, Concurrency(2, store=store)):
            copy = pickle.loads(pickle.dumps(limiter))
            assert (type(copy), repr(copy)) == (type(limiter), repr(limiter))
            assert [each.try_acquire() for each in (limiter, copy, copy)] == [True, True, False]


def test_a_private_limiter_refuses_to_pickle(clock):
    for limiter in (
        Concurrency(1),
        Limiter.parse("1/s; 2/m"),
        Concurrency(1, name="x", store=MemoryStore()),
        Concurrency(1, name="x", clock=clock),
        AllOf(Concurrency(1, name="x"), Concurrency(1)),
    ):
        with pytest.raises(TypeError, match="second budget"):
            pickle.dumps(limiter)
