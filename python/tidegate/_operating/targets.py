"""Which server or store an operator means."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial

from .._stores.host import segment_file, visits
from .._stores.host.processes import Process, arguments
from .._stores.host.store import HostStore
from .._stores.remote import RemoteStore
from .._stores.store import MemoryStore, Store
from .._stores.urls import as_store
from .errors import AdminError, BadRequest
from .keys import printable
from .places import Place, PoolPlace, RemotePlace

#: Opens a target's places, for the time of one request.
Target = Callable[[], AbstractContextManager[list[Place]]]

_SERVER_WARNING = "The server forgets this when it restarts."
_STORE_WARNING = "The store forgets this when the host or its container restarts."


def target_of(store: Store | str | None, pid: int | None) -> Target:
    if store is not None and pid is not None:
        raise BadRequest("give a store or a pid, not both")
    try:
        chosen = None if pid else as_store(os.getenv("TIDEGATE_STORE") if store is None else store)
    except (ValueError, ImportError) as error:
        raise BadRequest(str(error)) from None
    if isinstance(chosen, RemoteStore):
        return partial(_remote, chosen)
    if isinstance(chosen, MemoryStore):
        return lambda: nullcontext([PoolPlace(chosen._pool, "It lasts as long as the process.")])
    if isinstance(chosen, HostStore) and chosen._name is not None:
        return partial(_visit, partial(_of_store, chosen._name))
    return partial(_visit, partial(_of_server, _only_server() if pid is None else _root_of(pid)))


@contextmanager
def _remote(store: RemoteStore) -> Iterator[list[Place]]:
    with closing(store._for_an_operator()) as own, _visit(store._segments_beside) as beside:
        for place in beside:
            place.lists_stand_ins, place.warning = (
                False,
                "This lasts while a process uses the file.",
            )
        yield [RemotePlace(own), *beside]


@contextmanager
def _visit(find: Callable[[], list[visits.Found]]) -> Iterator[list[Place]]:
    with ExitStack() as stack:
        try:
            pools = [(stack.enter_context(visits.visit(it)), it.store) for it in find()]
        except OSError as error:
            raise AdminError(f"cannot open the limits' memory: {error}") from None
        yield [PoolPlace(pool, _STORE_WARNING if it else _SERVER_WARNING) for pool, it in pools]


def _of_store(name: str) -> list[visits.Found]:
    found = visits.of_store(name)
    own = [it for it in found if it.user == segment_file.user()]
    if len(own or found) > 1:
        users = ", ".join(sorted({str(it.user) for it in found}))
        raise BadRequest(f"several stores are named {name!r} (users {users}): use --pid")
    if not found:
        raise AdminError(f"this user has no shared store named {name!r}")
    return own or found


def _of_server(root: Process) -> list[visits.Found]:
    if not (found := root.is_running() and visits.by_server().get(root.pid)):
        raise AdminError(f"the server with pid {root.pid} has stopped")
    return found


def _root_of(pid: int) -> Process:
    if not Process.of(pid).is_running():
        raise AdminError(f"no process has the pid {pid}")
    if (root := visits.root_of(pid)) not in visits.by_server():
        raise AdminError(
            f"process {pid} has used no limit, or is another user's: only they and root can attach"
        )
    return Process.of(root)


def _only_server() -> Process:
    servers = visits.by_server()
    if (own := visits.root_of(os.getpid())) in servers:
        return Process.of(own)
    mine = [pid for pid, found in servers.items() if found[0].user == segment_file.user()]
    if not (choices := sorted(mine or servers)):
        raise AdminError(
            "no running server of this user's has used a limit. For limits in a store, pass --store"
        )
    if len(choices) > 1:
        lines = (f"  --pid {it}  {printable(' '.join(arguments(it)))[:100]}" for it in choices)
        raise BadRequest("\n".join(["several servers are running. Choose one:", *lines]))
    return Process.of(choices[0])
