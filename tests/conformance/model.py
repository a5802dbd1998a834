"""The promises in their plainest form: one key, exact fractions, times in nanoseconds."""

from fractions import Fraction
from math import ceil, floor, inf
from typing import NamedTuple

SECOND = 10**9


class Figures(NamedTuple):
    allowed: bool
    remaining: int
    retry: float
    reset: int
    delay: int


class Model:
    """Subclasses say how usage ages. Call `move_to` before anything else."""

    def __init__(self, limit):
        self.limit = limit
        self.now = self.paused_until = 0
        self.forget()

    def pause(self, nanos):
        self.paused_until = max(self.paused_until, self.now + nanos)

    def reset(self):
        self.paused_until = 0
        self.forget()

    def peek(self, cost):
        pause = max(0, self.paused_until - self.now)
        retry = inf if cost > self.limit else cost and max(pause, self.wait(cost))
        remaining = 0 if pause else max(0, floor(self.limit - self.used))
        delay = self.turn() if cost and not retry else 0
        return Figures(not retry, remaining, retry, max(pause, self.wait(self.limit)), delay)

    def hit(self, cost):
        before = self.peek(cost)
        if not before.allowed:
            return before, None
        receipt = self.spend(cost)
        return self.peek(0)._replace(delay=before.delay), receipt

    def settle(self, receipt, cost, true_cost):
        if true_cost > cost:
            self.spend(true_cost - cost)
        else:
            self.revoke(receipt, cost - true_cost)

    def turn(self):
        return 0


class Bucket(Model):
    def __init__(self, rate, capacity, per):
        super().__init__(capacity)
        self.rate = Fraction(rate) / per

    def forget(self):
        self.used = 0

    def move_to(self, now):
        self.refund(self.rate * (now - self.now))
        self.now = now

    def wait(self, cost):
        return max(0, ceil((self.used + cost - self.limit) / self.rate))

    def spend(self, cost):
        self.used += cost
        return self.now + self.wait(self.limit)

    def refund(self, cost):
        self.used = max(0, self.used - cost)

    def revoke(self, repaid_at, cost):
        self.refund(min(cost, self.rate * max(0, repaid_at - self.now)))


class Queue(Bucket):
    def turn(self):
        return self.wait(self.limit)

    def revoke(self, repaid_at, cost):
        """A turn is never given back."""


class Log(Model):
    def __init__(self, limit, window):
        super().__init__(limit)
        self.window = window

    def forget(self):
        self.units_by_expiry = {}

    @property
    def used(self):
        return sum(self.units_by_expiry.values())

    def move_to(self, now):
        self.now = now
        self.units_by_expiry = {at: n for at, n in self.units_by_expiry.items() if at > now and n}

    def expiry(self):
        return self.now + self.window

    def wait(self, cost):
        left, fits_at = self.used, self.now
        for expiry, units in sorted(self.units_by_expiry.items()):
            if left + cost > self.limit:
                left, fits_at = left - units, expiry
        return fits_at - self.now

    def spend(self, cost):
        expiry = self.expiry()
        self.units_by_expiry[expiry] = self.units_by_expiry.get(expiry, 0) + cost
        return expiry

    def refund(self, cost):
        for expiry in sorted(self.units_by_expiry, reverse=True):
            cost -= self.revoke(expiry, cost)

    def revoke(self, expiry, cost):
        units = min(cost, self.units_by_expiry.get(expiry, 0))
        if units:
            self.units_by_expiry[expiry] -= units
        return units


class Fixed(Log):
    def expiry(self):
        return min(self.units_by_expiry, default=super().expiry())


class Sliced(Log):
    """With one slice, an aligned fixed window."""

    def __init__(self, limit, window, slices):
        super().__init__(limit, window)
        self.slice = Fraction(window, slices)

    def expiry(self):
        return ceil(self.now // self.slice * self.slice) + self.window
