"""One limiter as the scripts see it: its keys, its terms and its verdicts.

Products and quotients are worked out here, where integers are exact at any size.
"""

from __future__ import annotations

import re
from base64 import urlsafe_b64encode
from hashlib import sha256
from struct import Struct
from typing import TYPE_CHECKING
from urllib.parse import quote_from_bytes

from .._native import ALLOWED, FOREVER, Decision, Op
from ._scripts import BUCKET, FIXED_WINDOW, PERMITS, SLIDING, bulk, script_for

if TYPE_CHECKING:
    from .._clock import ManualClock
    from .._native import Policy
    from ._store import RedisStore

#: Part of every key. It changes whenever a key's name or value would mean something else.
FORMAT = 1

_SECOND = 1_000_000_000
_LONGEST_KEY = 80
_is_plain = re.compile(rb"[\w.~:@/-]{1,%d}" % _LONGEST_KEY).fullmatch
_OP_NUMBERS = {
    op: number
    for number, op in enumerate(
        (Op.PEEK, Op.TAKE, Op.REFUND, Op.CHARGE, Op.REVOKE, Op.PAUSE, Op.RESET)
    )
}
_TERMS = Struct("<3B6d")
_SPAN = Struct("<3d")
VERDICT = Struct("<2B7q")

# As in src/algorithm/sliding.rs.
_EXACT_LOG_LIMIT = 128
_LOG_STEPS = 100

_decision = Decision._of
_read_verdict = VERDICT.unpack_from


def _digest(data: bytes, size: int) -> bytes:
    return urlsafe_b64encode(sha256(data).digest()[:size])


def _pair(nanos: int) -> tuple[int, int]:
    return divmod(nanos, _SECOND)


class StoredLimit:
    """What a `Place` keeps as its `remote`."""

    def __init__(
        self, store: RedisStore, identity: str, policy: Policy, clock: ManualClock | None
    ) -> None:
        self.store = store
        self.policy = policy
        self.clock = clock
        self._limit = policy.limit
        self._paces = policy.kind == "leaky_bucket"
        self._ticks, self._ticks_per_nano = policy.interval
        self.algorithm, self._settings = self._describe()
        self.holds_permits = self.algorithm == PERMITS
        self.script = script_for(self.algorithm)
        self._before_key = b"%b:%d:{" % (store._options.prefix.encode(), FORMAT)
        self._after_key = b"}:" + _digest(identity.encode(errors="surrogatepass"), 9)
        #: The same for limiters that share state on one server.
        self.state = self._before_key + self._after_key
        #: The packed terms of the commonest call, unless they depend on more than its cost.
        self.take_one = b"" if clock or self.holds_permits else self.terms(Op.TAKE, 1, FOREVER)

    def _describe(self) -> tuple[int, bytes]:
        """The algorithm, and the settings that its Lua file reads."""
        policy, window = self.policy, self.policy.period_nanos
        if policy.kind == "concurrency":
            return PERMITS, Struct("<d").pack(round(self.store._options.lease * 1000))
        if policy.kind == "fixed_window":
            return FIXED_WINDOW, Struct("<B2d").pack(policy.aligned, *_pair(window))
        if self._ticks:
            start = Struct("<Bd").pack(self._paces, self._ticks_per_nano)
            return BUCKET, start + self._time_to_earn(self._limit)
        early = max(0, window // policy.slices - 1) if policy.slices else 0
        step = max(1, window // _LOG_STEPS) if self._limit > _EXACT_LOG_LIMIT else 0
        return SLIDING, Struct("<7d").pack(
            policy.slices, *_pair(window), *_pair(early), *_pair(step)
        )

    def _time_to_earn(self, units: int) -> bytes:
        """Rounded up to a nanosecond, with the ticks by which the true time falls short."""
        less_nanos, short = divmod(-units * self._ticks, self._ticks_per_nano)
        if -less_nanos > FOREVER:
            return _SPAN.pack(*_pair(FOREVER), 0)
        return _SPAN.pack(*_pair(-less_nanos), short)

    def name_of(self, key: bytes) -> bytes:
        """The Redis key. The user's key is its hash tag, so that an `AllOf` shares a slot."""
        if not _is_plain(key):
            text = quote_from_bytes(key[: _LONGEST_KEY + 1], ":@/").encode()
            key = text if len(text) <= _LONGEST_KEY else b"h" + _digest(key, 18)
        return self._before_key + key + self._after_key

    def terms(self, op: Op, cost: int, given: int, leases: bytes = b"") -> bytes:
        """A key's argument, packed. `given` is the longest turn, a pause or a receipt."""
        now = _pair(self.clock._nanos) if self.clock else (0, 0)
        manual = self.clock is not None
        start = _TERMS.pack(
            self.algorithm, _OP_NUMBERS[op], manual, *now, cost, self._limit, *_pair(given)
        )
        return bulk(start + self._settings + (self._time_to_earn(cost) if self._ticks else leases))

    def decision(self, reply: bytes, at: int, holder: int) -> Decision:
        """Read a verdict. A spend's receipt is when it is over, or for permits their holder."""
        outcome, paused, used, wait_s, wait, rest_s, rest, now_s, now = _read_verdict(reply, at)
        wait += wait_s * _SECOND
        rest += rest_s * _SECOND
        if self._ticks:
            used = -((used - rest * self._ticks_per_nano) // self._ticks)
        left = 0 if paused or used > self._limit else self._limit - used
        if outcome != ALLOWED:
            return _decision(self.policy, outcome, left, wait, rest, 0, 0, False)
        receipt = holder or now_s * _SECOND + now + rest
        return _decision(self.policy, ALLOWED, left, 0, rest, wait, receipt, False)
