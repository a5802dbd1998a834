"""An LLM call's tokens: an estimate from its request, then the usage in its reply."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from .._native import Call, Op

#: English has about four, and code and other scripts fewer. Too many is given back with the reply.
_BYTES_A_TOKEN = 3
_TOKENS_AN_IMAGE = 1600
_SHORTEST_IMAGE = 2000
_USUAL_OUTPUT = 1024
_OUTPUT_CAPS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_COUNTS = (
    *("prompt_tokens", "completion_tokens"),
    # Anthropic does not count what it reads from its cache.
    *("input_tokens", "cache_creation_input_tokens", "output_tokens"),
)
# Inside a JSON string the quotes would be escaped, so a model's text cannot match.
_LANDMARK = re.compile(r'"usage"\s{0,8}:\s{0,8}(\{)|"type"\s{0,8}:\s{0,8}"message_start"')
_LONGEST_LANDMARK, _LONGEST_USAGE = 40, 4096
_LARGEST_COUNT = 10**9
_DECODER = json.JSONDecoder()


class Estimate(NamedTuple):
    input: int
    output: int


def estimate(body: bytes | str | None, most: int) -> Estimate | None:
    """None unless it calls a model. It fits in a budget of `most`, and leaves room for others."""
    try:
        call = json.loads(body or b"")
        if not isinstance(call, dict) or not {"model", "messages"} & call.keys():
            return None
        size = _size_of(call)
    except (ValueError, RecursionError):
        return None
    caps = (cap for name in _OUTPUT_CAPS if (cap := _count(call.get(name))))
    output = min(next(caps, _USUAL_OUTPUT) * (_count(call.get("n")) or 1), most // 4)
    output *= "encoding_format" not in call  # An embedding has none.
    return Estimate(max(1, min(size // _BYTES_A_TOKEN, most - output)), output)


def _size_of(value: object) -> int:
    if isinstance(value, dict):
        return sum(len(name) + _size_of(it) for name, it in value.items())
    if isinstance(value, list):
        return sum(map(_size_of, value))
    if not isinstance(value, str):
        return _BYTES_A_TOKEN
    if len(value) > _SHORTEST_IMAGE and value.isascii() and " " not in value:  # Base64.
        return _TOKENS_AN_IMAGE * _BYTES_A_TOKEN
    return len(value.encode(errors="replace"))


def _count(value: object) -> int:
    return min(value, _LARGEST_COUNT) if type(value) is int and value > 0 else 0


class Meter:
    """Reads a reply as it passes, and gives the calls that correct what was spent for it."""

    def __init__(self, spend: Call, guess: Estimate) -> None:
        self._spend, self._input = spend, guess.input
        self._paid, self._is_settled = sum(guess), False
        self._unread, self._events = "", 0
        self._counts: dict[str, int] = {}
        #: Anthropic's streams open with a usage that has no output in it yet.
        self._is_opening = False

    def feed(self, chunk: bytes) -> list[Call]:
        self._events += chunk.count(b"\ndata:")
        text, used = self._unread + chunk.decode("latin-1"), None
        self._unread = text[-_LONGEST_LANDMARK:]
        for found in _LANDMARK.finditer(text):
            self._unread = text[max(found.end(), len(text) - _LONGEST_LANDMARK) :]
            self._is_opening |= not found[1]
            if found[1]:
                usage = None
                with suppress(ValueError, RecursionError):
                    usage, _ = _DECODER.raw_decode(text[found.start(1) :][:_LONGEST_USAGE])
                if usage is not None:
                    used = self._total_after(usage) or used
                elif len(text) - found.start() < _LONGEST_USAGE:  # The rest is yet to come.
                    self._unread = text[found.start() :]
                    break
        if used is None and not self._is_settled and self._input + self._events > self._paid:
            # A stream that gives no usage has outrun the estimate: an event is a token or more.
            return self._pay(self._input + 2 * self._events)
        return [] if used is None else self.settle(used)

    def _total_after(self, usage: dict[str, Any]) -> int | None:
        """Counts are running totals, and a later usage may leave some out."""
        self._counts |= {name: it for name in _COUNTS if (it := _count(usage.get(name)))}
        was_opening, self._is_opening = self._is_opening, False
        total = _count(usage.get("total_tokens")) or sum(self._counts.values())
        return None if was_opening else total

    def settle(self, used: int) -> list[Call]:
        is_first, self._is_settled = not self._is_settled, True
        return self._pay(used) if is_first or used > self._paid else []

    def _pay(self, total: int) -> list[Call]:
        more, self._paid = total - self._paid, total
        parts = [it.costing(abs(more), it.receipt) for it in self._spend.parts]
        return [self._spend.replace(Op.CHARGE if more > 0 else Op.REVOKE, parts)] if more else []
