"""Sends the errands of this server's stocks, and gives back what their lots have left."""

from __future__ import annotations

import atexit
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from .._base.driver import BLOCKING, Driver, finish
from .._native import Call, Signal, real_nanos, return_of
from .courier import Courier

#: Lots that end within this of each other go back together.
_GATHERING_SECONDS = 0.02


class _Purchases:
    """One process's."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._open: set[Call] = set()
        self._courier = Courier("prepaid", self._return_in_time)

    def watch(self, purchase: Call, since: int) -> None:
        self._open.add(purchase)
        self._courier.hand((since + purchase.nanos, purchase))

    def return_all(self) -> None:
        self._return([*self._open])

    def _return_in_time(self, purchases: list[tuple[int, Call]]) -> None:
        over: list[Call] = []
        for ends_at, purchase in purchases:
            if ends_at > real_nanos():
                self._return(over)
                over.clear()
                seconds = max(0, ends_at - real_nanos()) / 1e9 + _GATHERING_SECONDS
                finish(BLOCKING.sleep(Signal(), seconds))
            over.append(purchase)
        self._return(over)

    def _return(self, purchases: Sequence[Call]) -> None:
        if os.getpid() != self._pid:  # Under gevent the courier is a greenlet, which a fork copies.
            return
        returns = [*filter(None, map(return_of, purchases))]
        self._open.difference_update(purchases)
        for store in {call.store for call in returns}:
            own = [call for call in returns if call.store is store]
            finish(store._backend().take_many(BLOCKING, own))


_purchases_of = cache(_Purchases)


async def run_errands(driver: Driver, backend: Any, errands: list[Call]) -> None:
    """A failure needs no answer: the call that they go before meets it too."""
    since = real_nanos()
    try:
        await backend.take_many(driver, errands)
    finally:
        for errand in errands:
            if errand.takes:
                _purchases_of(os.getpid()).watch(errand, since)


@atexit.register
def return_open_lots() -> None:
    _purchases_of(os.getpid()).return_all()
