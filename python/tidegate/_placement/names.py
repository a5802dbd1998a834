"""Automatic names: the module, then the route, function or variable that a limit is written on.

Only limits that agree in all of that, and in algorithm and period, are told apart by a number.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from itertools import count, islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .._base.frames import caller, is_comprehension, is_top_level
from .._base.lazy import load
from .._stores.migrations import names_1
from .._stores.migrations.names_1 import FormerNamer
from .modules import module_name
from .words import joined

_PID_AT_IMPORT = os.getpid()
_IMPORTERS = {"_call_with_frames_removed", "exec_module"}
_CO_COROUTINE = 0x80
#: By package: the functions that call an app's factory, once in each worker.
_LOADERS = {"uvicorn": "load", "gunicorn": "import_app", "flask": "load_app"}
#: By package: the functions that are running while a view is.
_VIEW_CALLERS = {
    "flask": {"Flask.wsgi_app"},
    "django": {"BaseHandler._get_response", "BaseHandler._get_response_async"},
    "starlette": {"Route.handle", "WebSocketRoute.handle"},
    "fastapi": {"run_endpoint_function", "solve_dependencies", "get_websocket_app.<locals>.app"},
    "litestar": {"HTTPRoute.handle", "WebSocketRoute.handle"},
    "anyio": {"WorkerThread.run"},
    "asgiref": {"SyncToAsync.thread_handler", "AsyncToSync.main_wrap"},
}
_WORKER_POOLS = ("multiprocessing", "billiard")
#: Their frames say nothing about a limit that they build for the user.
_SILENT = {"tidegate", "starlette", "fastapi", "litestar", *_LOADERS}

_Counts = dict[tuple[str, str], "count[int]"]
_counts_by_code: dict[int, _Counts] = {}


class Site(NamedTuple):
    """Where a limit is declared."""

    name: str
    #: Numbers the like declarations made here. None if they are all one budget.
    counts: _Counts | None
    former: FormerNamer

    def within(self, *words: str) -> Site:
        return self._replace(name=joined([self.name, *words]))

    def next_name(self, shape: str) -> str:
        counts = self.counts
        number = 1 if counts is None else next(counts.setdefault((self.name, shape), count(1)))
        return self.name if number == 1 else f"{self.name}#{number}"


def site_at_start_up(frame: FrameType, former: FormerNamer) -> Site | None:
    """None unless every worker runs this as it starts."""
    chain = _chain_from_start_up(frame)
    return _site(chain, former, numbered=True) if chain else None


def site_in_function(frame: FrameType, former: FormerNamer, *, numbered: bool) -> Site:
    """A helper that only returns the limit is passed over for its caller."""
    chain = [*islice(filter(_speaks, _outwards(frame)), 2)] or [frame]
    is_helper = numbered and not _statement_of(chain[0]).words
    return _site(chain if is_helper else chain[:1], former, numbered=numbered)


def site_of_web_limit() -> Site:
    """A factory that runs again makes a fresh app, but a view that runs again is one budget."""
    frame = caller()
    former = names_1.of_web_limit(frame)
    return site_at_start_up(frame, former) or site_in_function(
        frame, former, numbered=not is_in_view(frame)
    )


def fixed_site(name: str, former: FormerNamer) -> Site:
    return Site(name, _counts_by_code.setdefault(0, {}), former)


def is_in_view(frame: FrameType) -> bool:
    return any(map(_calls_view, _outwards(frame)))


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _calls_view(frame: FrameType) -> bool:
    return frame.f_code.co_qualname in _VIEW_CALLERS.get(_package(frame), ())


def _speaks(frame: FrameType) -> bool:
    return _package(frame) not in _SILENT and not is_comprehension(frame)


def _statement_of(frame: FrameType) -> Any:
    return load("tidegate._placement.statements").statement_of(frame)  # `ast` is slow to import.


def _chain_from_start_up(frame: FrameType) -> list[FrameType] | None:
    """The user's frames from here out to the top of a module, or to an app's factory."""
    chain: list[FrameType] = []
    for each in _outwards(frame):
        code, package = each.f_code, _package(each)
        if _LOADERS.get(package) == code.co_name:
            return [*filter(_speaks, chain)]
        if code.co_flags & _CO_COROUTINE or package in _WORKER_POOLS or _calls_view(each):
            return None
        chain.append(each)
        if code.co_name == "<module>":
            is_imported = each.f_back and each.f_back.f_code.co_name in _IMPORTERS
            is_start_up = is_imported or is_top_level(frame) or _sets_script_up(each)
            return [*filter(_speaks, chain)] if is_start_up else None
    return None


def _sets_script_up(frame: FrameType) -> bool:
    """The whole life of a script, and of its forks, is spent inside one of its statements."""
    statement = _statement_of(frame)
    return statement.binds and not statement.is_guarded and os.getpid() == _PID_AT_IMPORT


def _site(chain: list[FrameType], former: FormerNamer, *, numbered: bool) -> Site:
    # An app is the same app whichever module calls its factory.
    factories = (at for at, it in enumerate(chain) if _is_app_factory(it.f_code))
    chain = chain[: next(factories, len(chain)) + 1]
    root, statements = chain[-1], [*map(_statement_of, reversed(chain))]
    words = [word for statement in statements for word in statement.words]
    if root.f_code.co_name != "<module>" or not words:
        words.insert(0, root.f_code.co_qualname.replace(".<locals>", ""))
    name = f"{module_name(root.f_globals)}:{joined(words)}"
    if numbered:
        return Site(name, _counts_of(root.f_code), former)
    twins = statements[-1].twins
    return Site(f"{name}#{twins + 1}" if twins else name, None, former)


def _is_app_factory(code: CodeType) -> bool:
    return code.co_name.endswith(("_app", "_application"))


def _counts_of(code: CodeType) -> _Counts:
    """A module that is reloaded, or a notebook's cell, has new code and so counts from 1 again."""
    if id(code) not in _counts_by_code:
        weakref.finalize(code, _counts_by_code.pop, id(code), None).atexit = False
    return _counts_by_code.setdefault(id(code), {})
