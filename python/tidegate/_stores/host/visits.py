"""Finds other processes' segments for an operator, and opens them for no longer than it takes."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..._native import SEGMENT_FORMAT, Pool
from . import segment_file as files
from . import segments, server
from .processes import status

_NAME = re.compile(r"tidegate-([0-9]+)-(server|store|file)-([0-9a-f]{32})")


class Found(NamedTuple):
    path: str
    inode: files.Inode
    user: int
    #: For a `SharedStore`, the end of its file's name. None for a server's own.
    store: str | None


def digest_of_store(name: str) -> str:
    return files.file_name("store", name).rpartition("-")[2]


def _found(path: str, name: str) -> Found | None:
    """None unless it is a segment that this user may open: their own, or for root anyone's."""
    with suppress(OSError):
        match, file = _NAME.fullmatch(name), os.stat(path, follow_symlinks=files.is_borrowed(path))
        if (
            match
            and stat.S_ISREG(file.st_mode)
            and file.st_uid == int(match[1])
            and files.user() in (0, file.st_uid)
        ):
            store = match[3] if match[2] != "server" else None
            return Found(path, files.inode(file), file.st_uid, store)
    return None


def _list(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


def in_directories() -> list[Found]:
    paths = [(os.path.join(it, name), name) for it in files.directories() for name in _list(it)]
    return [found for path, name in paths if (found := _found(path, name))]


def _in_processes() -> Iterator[tuple[int, Found]]:
    """This finds files that are deleted, have no path, or are in another mount namespace."""
    for pid in filter(str.isdigit, _list("/proc")):
        for descriptor in _list(f"/proc/{pid}/fd"):
            with suppress(OSError):
                target = os.readlink(link := f"/proc/{pid}/fd/{descriptor}")
                name = re.split("[/:]", target.removesuffix(" (deleted)"))[-1]
                if found := _found(link, name):
                    yield int(pid), found


def of_store(name: str) -> list[Found]:
    everything = [*(found for _, found in _in_processes()), *in_directories()]
    return [*{it.inode: it for it in everything if it.store == digest_of_store(name)}.values()]


def by_server() -> dict[int, list[Found]]:
    """The segments of each running server, under the pid of its first process."""
    servers: dict[int, dict[files.Inode, Found]] = {}
    held = [*_in_processes()]
    for found in {it.inode: it for it in (*(it for _, it in held), *in_directories())}.values():
        with suppress(OSError):
            if found.store is None and (keeper := _keeper_of(found)):
                servers.setdefault(root_of(keeper), {})[found.inode] = found
    for pid, found in held:
        if found.store is not None:
            servers.setdefault(root_of(pid), {}).setdefault(found.inode, found)
    return {pid: [*found.values()] for pid, found in servers.items()}


def root_of(pid: int) -> int:
    return server.lineage(pid)[-1] if status(pid) else pid


def _keeper_of(found: Found) -> int | None:
    with _opened(found) as (descriptor, _):
        preamble = files.Preamble.read(descriptor)
    is_running = preamble and preamble.is_of_this_boot and preamble.keeper.is_running()
    return preamble.keeper.pid if preamble and is_running else None


@contextmanager
def _opened(found: Found) -> Iterator[tuple[int, Pool | None]]:
    """With its pool if this process uses it, and so must not open it again."""
    with segments.own_lock():
        if held := segments.attached().get(found.inode):
            yield held.descriptor, held.pool
            return
        extra = sum(getattr(os, it, 0) for it in ("O_BINARY", "O_NONBLOCK", "O_NOCTTY"))
        descriptor = os.open(found.path, os.O_RDWR | extra)
        try:
            if files.inode(os.fstat(descriptor)) != found.inode:
                raise FileNotFoundError(f"{found.path} was replaced")
            yield descriptor, None
        finally:
            os.close(descriptor)


@contextmanager
def visit(found: Found) -> Iterator[Pool]:
    """Raises `OSError` if it cannot be used."""
    with _opened(found) as (descriptor, pool):
        preamble = files.Preamble.read(descriptor)
        if not preamble or preamble.format != SEGMENT_FORMAT:
            raise OSError(f"{found.path} belongs to another release of tidegate, or is damaged")
        yield pool or Pool.visiting(files.handle(descriptor), preamble.seed)
