"""Which server this process belongs to: a root process, and the workers that it starts.

A worker is a child made by `fork` alone or by `multiprocessing`. Any other child is a separately
started command, and the root of a server of its own. With `/proc`, each worker walks up to the
root. Without it, workers agree on gunicorn's or uWSGI's master, or on the `multiprocessing`
authkey that they all inherit.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import NamedTuple

from ..._base.lazy import load
from ..._base.log import logger
from .processes import Process, arguments, is_fork_of, status

#: Hands the answer down to spawned workers, whose root may have exited by then, as a daemon's
#: does. It starts with its writer's pid, and only that process's workers heed it.
_VARIABLE = "_TIDEGATE_SERVER"
_SPAWN_ARGUMENTS = {
    "--multiprocessing-fork",
    "--billiard-fork",
    "joblib.externals.loky.backend.popen_loky_posix",
}
_SERVER_MODULES = {"celery.worker", "granian", "gunicorn", "hypercorn", "uvicorn", "uwsgi"}


class Server(NamedTuple):
    root: Process
    #: Whether the root has loaded this package, and so cleans up when it exits.
    tended: bool


_settled = False
_server: Server | None = None


def settle_server() -> None:
    """Fix the answer before any worker starts, or else at first use. Cheap after the first call."""
    if not _settled:
        with suppress(OSError):
            _settle()


def _settle() -> None:
    global _settled, _server
    if _settled:
        return
    _server = _find_server()
    if _server is None:
        load("multiprocessing")  # This makes the authkey, for forks to inherit.
    _hand_down()
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_hand_down)
    _settled = True


def is_settled() -> bool:
    return _settled


def identity() -> str:
    """The same in every process of this server, and in no other."""
    _settle()
    if _server is not None:
        return repr(tuple(_server.root))
    # Read now and not in `settle_server`: a fork server's children are given theirs late.
    return str(load("multiprocessing").current_process().authkey.hex())


def started() -> int:
    """A time, as `Process.started`, before which no process of this server existed."""
    return _server.root.started if _server else 0


def keeper() -> Process:
    """The process with which the server ends: the root, or the daemon that it left behind."""
    if _server is not None and _server.root.is_running():
        return _server.root
    return Process.of(lineage(os.getpid())[-1])


def needs_watching() -> bool:
    """Whether the keeper may end without cleaning up. Servers tend to end by a signal."""
    return not _SERVER_MODULES.isdisjoint(sys.modules) or not (_server is None or _server.tended)


def _find_server() -> Server | None:
    pids = lineage(os.getpid())
    writer, *answer = os.environ.get(_VARIABLE, "").split(":")
    if writer in map(str, pids[1:]) and len(answer) == 4 and all(map(str.isdecimal, answer)):
        pid, start, namespace, tended = map(int, answer)
        return Server(Process(pid, start, namespace), bool(tended))
    root = pids[-1] if status(os.getpid()) else _master()
    return Server(Process.of(root), root == os.getpid()) if root else None


def _hand_down() -> None:
    if _server is not None:
        fields = (os.getpid(), *_server.root, int(_server.tended))
        os.environ[_VARIABLE] = ":".join(map(str, fields))


def lineage(pid: int) -> list[int]:
    """That process, then each one that the last is a worker of, as far as can be seen."""
    pids = [pid]
    while (employer := _employer(pids[-1])) and employer not in pids:
        pids.append(employer)
    return pids


def _employer(pid: int) -> int | None:
    if pid == os.getpid() and (package := sys.modules.get("multiprocessing.process")):
        parent = package.parent_process()
        if parent is not None:
            return int(parent.pid)
    spawned = any(
        argument in _SPAWN_ARGUMENTS or "from multiprocessing.forkserver import main;" in argument
        for argument in arguments(pid)
    )
    own = status(pid)
    if own is None:
        return os.getppid() if spawned and pid == os.getpid() else None
    # An orphan's parent is whoever adopted it.
    if spawned:
        return own.parent if _share_a_session(pid, own.parent) else None
    is_fork = is_fork_of(pid, own.parent) if own.parent else False
    if is_fork is None:
        logger().warning(
            "cannot tell whether process %d is a worker of process %d, so they count apart. "
            "If it is one, set TIDEGATE_STORE=shared://a-name-for-this-server",
            pid,
            own.parent,
        )
    return own.parent if is_fork else None


def _share_a_session(one: int, other: int) -> bool:
    if sys.platform == "win32":
        return True
    else:
        try:
            return os.getsid(one) == os.getsid(other)
        except OSError:
            return False


def _master() -> int | None:
    """The pid of uWSGI's or gunicorn's first process. Their workers inherit no authkey."""
    if (uwsgi := sys.modules.get("uwsgi")) and hasattr(uwsgi, "masterpid"):
        return int(uwsgi.masterpid() or uwsgi.workers()[0]["pid"] or os.getpid())
    if arbiter_type := getattr(sys.modules.get("gunicorn.arbiter"), "Arbiter", None):
        import gc

        for referrer in gc.get_referrers(arbiter_type, *arbiter_type.__subclasses__()):
            if isinstance(referrer, arbiter_type):
                # With --preload the app loads in the arbiter, before that notes its pid.
                return getattr(referrer, "pid", os.getpid())
    return None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=settle_server)
