"""Runs a command. It exits with 2 for a bad request, and 1 for any other failure."""

from __future__ import annotations

import io
import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from ..admin import Admin, AdminError, BadRequest, connect
from . import text
from .arguments import parser
from .replay import replay
from .top import watch

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    given = parser().parse_args(arguments)
    try:
        _run(given)
        sys.stdout.flush()
    except AdminError as error:
        print(f"tidegate: {error}", file=sys.stderr)
        if given.json:
            print(json.dumps({"error": str(error)}))
        return 2 if isinstance(error, BadRequest) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # As the documentation of `signal` advises, lest the flush at exit fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _run(given: Namespace) -> None:
    if given.command == "replay":
        result: Any = replay(given)
    else:
        admin = connect(given.store, pid=given.pid)
        if given.command == "top" and sys.stdout.isatty() and not (given.json or given.once):
            return watch(admin, given.limit)
        result = _ask(admin, given)
    print(json.dumps(_plain(result), indent=2) if given.json else text.render(given, result))


def _ask(admin: Admin, given: Namespace) -> object:
    match given.command:
        case "ls":
            return admin.ls()
        case "top":
            return admin.top(given.limit)
        case "show":
            return admin.show(given.limit, given.key)
        case "reset":
            if given.key is None and not given.all:
                raise BadRequest("give a key, or --all")
            return admin.reset(given.limit, given.key, all_keys=given.all)
        case "ban":
            return admin.ban(given.limit, given.key, given.duration)
        case "unban":
            return admin.unban(given.limit, given.key)
        case "set":
            rate = " ".join(given.rate)
            return admin.set(given.limit, rate, key=given.key, duration=given.duration)
        case "unset":
            return admin.unset(given.limit, key=given.key)
        case _:
            return admin.mode(given.limit, given.mode)


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(it) for name, it in value._asdict().items()}
    return [*map(_plain, value)] if isinstance(value, list) else value
