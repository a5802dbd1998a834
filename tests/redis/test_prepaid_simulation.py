"""A hundred servers buy ahead from one Redis, over slow links, on drifting clocks, and are killed.

The stocks and the scripts are the real ones. Every call that passes anywhere is put, at its true
time, to the same limiter in memory. That must let it pass, and Redis must never count less than it
does or be at rest sooner: a caller who then took all that Redis offered would get too much.
"""

import heapq
import random
from collections import Counter
from itertools import count

import pytest
from lupa.lua54 import LuaRuntime

from tidegate import FixedWindow, SlidingLog, SlidingWindow, TokenBucket
from tidegate._native import (
    FOREVER,
    Binding,
    Budget,
    ManualTime,
    Message,
    Op,
    Pool,
    draw,
    errands_before,
    return_of,
)
from tidegate._stores.redis.scripts import script_for
from tidegate.testing import ManualClock

from .tools import STRUCT

MILLI, SERVERS = 10**6, 100
LIMITERS = {
    "bucket": lambda **options: TokenBucket(10_000, 20_000, **options),
    "fixed": lambda **options: FixedWindow(1500, 0.7, aligned=True, **options),
    "window": lambda **options: SlidingWindow(1500, 0.7, **options),
    "log": lambda **options: SlidingLog(1500, 0.8, **options),
}


class Server:
    def __init__(self, world, policy):
        pool, self.clock = Pool(), ManualTime()
        self.start, self.pace = (
            world.chance.randrange(10**12),
            1 + world.drift * world.chance.uniform(-1, 1),
        )
        stand_in, stock = (pool.table(it, "", None, True, 9) for it in (b"stand-in", b"stock"))
        budget = Budget(policy, stand_in, self.clock, store=world, stock=stock)
        self.binding = Binding([budget], stand_in, self.clock, False)
        self.is_killed = False


class World:
    """A process is a generator that yields how long it sleeps."""

    def __init__(self, kind, seed, edit, drift):
        self.drift, self.hoarding = drift, 0.4
        self.chance, self.now = random.Random(seed), 10**9
        self._true_clock = ManualClock()
        self._exact = LIMITERS[kind](clock=self._true_clock)
        self.policy = self._exact._policies[0]
        self.servers = [Server(self, self.policy) for _ in range(SERVERS)]
        self.tally, self._look = Counter(), self.servers[0].binding.call(Op.PEEK, b"n", 0)
        self._agenda, self._serials, self._value = [], count(), False
        self._lua, self._edit, self._script = LuaRuntime(encoding=None), edit, None
        self._lua.execute(STRUCT)
        self._lua.globals()[b"redis"] = self._lua.table_from({b"call": self._command})

    def _command(self, name, *words):
        if name == b"TIME":
            return self._lua.table_from(divmod(self.now // 1000, 10**6))
        if name != b"GET":
            self._value = name == b"SET" and words[1]
        return self._value

    def start(self, server, process, nanos=0):
        due = self.now + nanos // 1000 * 1000  # Redis's clock counts microseconds.
        heapq.heappush(self._agenda, (due, next(self._serials), server, process))

    def run(self):
        while self._agenda:
            self.now, _, server, process = heapq.heappop(self._agenda)
            if server:
                server.clock._set(server.start + int(self.now * server.pace))
            if not (server and server.is_killed) and (nanos := next(process, None)) is not None:
                self.start(server, process, nanos)

    def delay(self):
        return int(self.chance.expovariate(1) * MILLI * self.chance.choices([0.2, 9], [30, 1])[0])

    def _run_script(self, message):
        if not self._script:
            source = self._edit(script_for(message.twins, False).by_source[1])
            self._script = self._lua.execute(b"return function(KEYS, ARGV) %b\nend" % source)
        (terms,) = message.terms
        on_its_own_clock = terms[:3] + b"\0" + terms[4:]
        return self._script(self._lua.table(b"key"), self._lua.table(on_its_own_clock))

    def check(self, passed):
        self._true_clock._set(self.now)
        exact, look = self._exact.hit(None, passed), Message(self._look)
        (stored,) = look.delivered(self._run_script(look))
        is_behind = stored.remaining > exact.remaining or stored.reset_after < exact.reset_after
        self.tally["wrong"] += not exact or is_behind

    def send(self, call, cost=0):
        message = Message(call)
        yield self.delay()
        reply = self._run_script(message)
        self.tally[str(call.op)] += 1
        self.check(cost if reply[0] == 0 else 0)
        yield self.delay()
        return message.delivered(reply)

    def give_back(self, purchase):
        if call := return_of(purchase):
            yield from self.send(call)

    def close(self, server):
        """As before a pause, or a cost that the stock lacks."""
        for errand in errands_before(server.binding.call(Op.CHARGE, b"n", 0), False):
            yield from self.send(errand)

    def use_up(self, server):
        """The worst for a limit: all of a lot at its last moment."""
        while draw(server.binding.call(Op.TAKE, b"n", 1, FOREVER)):
            self.tally["drawn"] += 1
            self.check(1)
        yield 0

    def calls(self, server, costs, gap=0):
        for cost in costs:
            call = server.binding.call(Op.TAKE, b"n", cost, FOREVER)
            if not (decisions := draw(call)):
                for errand in errands_before(call, True):
                    if self.chance.random() < self.hoarding:
                        self.start(server, self.use_up(server), int(errand.nanos * 0.95))
                    yield from self.send(errand)
                    self.start(server, self.give_back(errand), errand.nanos)
                decisions = draw(call)
            if decisions:
                self.tally["drawn"] += 1
                self.check(cost)
            else:
                call.mirror(decisions := (yield from self.send(call, cost)))
                self.tally["refused"] += not decisions[0]
            yield gap

    def traffic(self):
        """Spells in which a few servers are busy, or many, and now and then a flood."""
        chance, large = self.chance, self.policy.limit // 100
        for _ in range(24):
            for server in chance.sample(self.servers, chance.choice([1, 2, 4, 20])):
                costs = [chance.choice([1, 2, 6])] * 9 + [1] * chance.randrange(12)
                gap = chance.choice([0, 0, MILLI // 2])
                self.start(server, self.calls(server, costs, gap), chance.randrange(25 * MILLI))
                self.start(server, self.calls(server, [1] * 3), chance.randrange(20 * MILLI))
            yield chance.randrange(12 * MILLI)
            if chance.random() < 0.2:
                for server in self.servers:
                    self.start(server, self.calls(server, [1, large, large // 2, 1]))
            at = chance.randrange(SERVERS)
            self.servers[at].is_killed, self.servers[at] = True, Server(self, self.policy)
            yield chance.choice([0, 30, 690, 2100]) * MILLI + chance.randrange(20 * MILLI)


def simulate(kind, seed, edit=bytes, drift=0.01, traffic=World.traffic):
    world = World(kind, seed, edit, drift)
    world.start(None, traffic(world))
    world.run()
    return world.tally


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", LIMITERS)
def test_nothing_passes_that_the_limiter_would_refuse(kind, seed):
    tally = simulate(kind, seed)
    assert tally["wrong"] == 0
    assert tally["drawn"] > 200 and tally["Op.REVOKE"] > 20


def lots_that_go_back_early(world):
    """The second lot moves up when the first goes back, and the third is bought behind it."""
    world.delay, world.hoarding = lambda: 0, 0
    first, second, third = servers = world.servers[:3]
    for server in servers:
        world.start(server, world.calls(server, [6] * 7))
    yield 13 * MILLI
    for nanos, server, process in [
        (0, first, world.calls(first, [6])),
        (0, second, world.calls(second, [6])),
        (0, first, world.close(first)),
        (5 * MILLI, third, world.calls(third, [6])),
        (0, second, world.close(second)),
        (9 * MILLI, third, world.use_up(third)),
    ]:
        yield nanos
        world.start(server, process)
        yield MILLI // 100


@pytest.mark.parametrize("rule", [b" - ahead", b" - (credited - then_credited)"])
def test_a_return_to_a_bucket_needs_each_of_its_rules(rule):
    for edit, is_wrong in [(bytes, False), (lambda lua: lua.replace(rule, b""), True)]:
        assert bool(simulate("bucket", 0, edit, 0, lots_that_go_back_early)["wrong"]) == is_wrong


def test_a_bucket_that_is_charged_from_the_purchase_is_found_out():
    def plainly(lua):
        return lua.replace(b"debt_n <= life", b"debt_n < 0")

    assert any(simulate("bucket", seed, plainly)["wrong"] for seed in range(9))


def test_a_clock_that_is_far_too_slow_is_found_out():
    assert any(simulate("log", seed, drift=0.9)["wrong"] for seed in range(9))
