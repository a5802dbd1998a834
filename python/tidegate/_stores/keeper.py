"""The thread that renews this process's leases, and tells stores what calls have left untold."""

import atexit
import os

from .._base.driver import BLOCKING, finish, in_background
from .._native import Call, Leases

#: Steady traffic always has some news, and must not keep renewals waiting.
_MOST_ROUNDS = 200


def ensure_keeper() -> None:
    if Leases.need_keeper():
        in_background("leases", _keep)


def _keep() -> None:
    pid, urgent = os.getpid(), Leases.appoint()
    # Under gevent this is a greenlet, which a fork copies.
    while urgent and os.getpid() == pid and (seconds := Leases.tick()):
        _tell(at_exit=False)
        finish(BLOCKING.sleep(urgent, seconds))
        urgent.clear()


def _tell(*, at_exit: bool) -> None:
    """A key with much news takes several scripts. A store that fails is left until next time."""
    failed: set[Call] = set()
    for _ in range(_MOST_ROUNDS):
        if not (calls := [it for it in Leases.with_news() if it not in failed]):
            return
        for store in {call.store for call in calls}:
            own = [call for call in calls if call.store is store]
            told = store._backend().tell(own, quietly=at_exit)
            failed.update(call for call, is_told in zip(own, told, strict=True) if not is_told)


@atexit.register
def _give_back_all() -> None:
    Leases.drop_all()
    _tell(at_exit=True)
