"""httpx's response bodies that have permits to give back or tokens to count."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from .._base.driver import AWAITING, BLOCKING, finish, in_background
from .._base.log import logger
from .._native import Grant, Op, StoreUnavailable
from .._stores.dispatch import run
from .pacer import leave_without_blocking, send_changes
from .tokens import Meter

_LOOK_SECONDS = 0.5
#: After so many looks with nobody reading a body, garbage is collected, and then it is logged.
_LOOKS_TO_COLLECT, _LOOKS_TO_LOG = 2, 20
_MOST_TIME_COLLECTING = 0.1


class HeldStream:
    """Gives back permits when it is closed, or failing that dropped."""

    def __init__(self, stream: Any, grant: Grant, meter: Meter | None) -> None:
        self._stream, self._grant, self._meter = stream, grant, meter
        self._chunks: Any = None
        #: None while it is being read.
        self.looks_unread: int | None = 0
        if grant._is_held:
            _WATCH.add(self)

    def __iter__(self) -> Iterator[bytes]:
        self._chunks = iter(self._stream)
        return self

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks = aiter(self._stream)
        return self

    def __next__(self) -> bytes:
        self.looks_unread = None
        try:
            chunk: bytes = next(self._chunks)
        finally:
            self.looks_unread = 0
        if self._meter:
            finish(send_changes(BLOCKING, self._meter.feed(chunk)))
        return chunk

    async def __anext__(self) -> bytes:
        self.looks_unread = None
        try:
            chunk: bytes = await anext(self._chunks)
        finally:
            self.looks_unread = 0
        if self._meter:
            await send_changes(AWAITING, self._meter.feed(chunk))
        return chunk

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._grant.__exit__(None, None, None)

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            await self._grant.__aexit__(None, None, None)

    def __del__(self) -> None:
        leave_without_blocking(self._grant)


class _Watch:
    """A response that is left after a `break` is in a reference cycle. Once every call waits for
    its permit, nothing allocates, and so Python would never collect it."""

    def __init__(self) -> None:
        self._streams: WeakSet[HeldStream] = WeakSet()
        self._watched_in = 0

    def add(self, stream: HeldStream) -> None:
        self._streams.add(stream)
        if self._watched_in != (pid := os.getpid()):
            self._watched_in = pid
            in_background("streams", self._run)

    def _run(self) -> None:
        rest = _LOOK_SECONDS
        while True:
            time.sleep(rest)
            rest = _LOOK_SECONDS
            with suppress(RuntimeError, StoreUnavailable):  # The set changed meanwhile.
                if self._look():
                    began = time.monotonic()
                    gc.collect()
                    rest = max(rest, (time.monotonic() - began) / _MOST_TIME_COLLECTING)

    def _look(self) -> bool:
        """Whether one that may be garbage is in the way of others."""
        is_suspect = False
        for stream in [it for it in self._streams if it._grant._is_held]:
            if (looks := stream.looks_unread) is None:
                continue
            if looks + 1 in (_LOOKS_TO_COLLECT, _LOOKS_TO_LOG):
                call = stream._grant._call()
                permits = [it for it in call.parts if it.budget.policy.holds_permits]
                if all(finish(run(BLOCKING, call.replace(Op.PEEK, permits)))):
                    continue
                is_suspect = True
                if looks + 1 == _LOOKS_TO_LOG:
                    logger().warning(
                        "A response that nobody has read for 10 s holds a permit of a full limit, "
                        "so further requests wait. Close each stream, as `with` does"
                    )
            stream.looks_unread = looks + 1
        return is_suspect


_WATCH = _Watch()
