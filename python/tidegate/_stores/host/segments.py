"""Finds the segment of a server or of a named store, or makes it, and attaches to it."""

from __future__ import annotations

import atexit
import os
import sys
import time
from _thread import RLock
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ... import _native
from ..._base.lazy import load
from ..._native import SEGMENT_FORMAT, Pool
from ..migrations import segment_1
from . import segment_file as files
from . import server
from .cleanup import is_over, sweep, watch
from .processes import MEMORY_FILES, Process, descriptors_of_deleted, status

#: A directory with less free space, beyond the app's tenth, is used only if there is no other.
_ROOM_BYTES = 4 * 1024 * 1024
_MOST_SPARED_BYTES = 1 << 30
#: How long to wait for another process that is making or removing a segment.
_PATIENCE_SECONDS = 2.0
_NAP_SECONDS = 0.002


#: Starts the name of a segment that serves a store in a file, and goes when nobody uses it.
BESIDE_A_FILE = "\0"


class Attachment(NamedTuple):
    pool: Pool
    descriptor: int
    inode: files.Inode
    #: The file of an earlier format that it took the place of, if that was still there.
    predecessor: str | None = None

    def is_open(self) -> bool:
        """False once code that makes a daemon has closed every descriptor."""
        try:
            return files.inode(os.fstat(self.descriptor)) == self.inode
        except OSError:
            return False


_attachments: dict[str | None, Attachment] = {}
#: By pid, so that a forked child never waits for a thread that it does not have.
_locks: dict[int, RLock] = {}


def own_lock() -> RLock:
    return _locks.setdefault(os.getpid(), RLock())


def attach(name: str | None) -> Attachment:
    """The segment of the store of that name, or with None of this server. Raises `OSError`."""
    with own_lock():
        if name not in _attachments or not _attachments[name].is_open():
            with _turn() as alone:
                attachment = _connect(name, alone)
            path, seed = _predecessor(_file_name(name))
            preamble = files.Preamble.read(attachment.descriptor)
            if path and preamble and preamble.seed == seed:
                segment_1.remove_if_spent(path)
                attachment = attachment._replace(predecessor=path)
            _attachments[name] = attachment
        return _attachments[name]


@atexit.register
def _at_exit() -> None:
    package = sys.modules.get("multiprocessing.process")
    if package is not None and package.active_children():
        # Its own exit handler has yet to wait for them, and runs this afterwards.
        load("multiprocessing.util").Finalize(None, _leave, exitpriority=-1)
    elif server.is_settled():
        _leave()


def _leave() -> None:
    """Remove this server's segment, if the server ends with this process."""
    with own_lock():
        for name, own in _attachments.items():
            if name and name.startswith(BESIDE_A_FILE) and own.is_open():
                for path in _paths(_file_name(name)):
                    with suppress(OSError):
                        files.remove_if_idle(path, own.descriptor)
        file_name = _file_name(None)
        for path in [*_paths(file_name), *_paths(file_name + segment_1.SET_ASIDE)]:
            if (inode := files.own_inode(path)) is None:
                continue
            with suppress(OSError):
                held = attached().get(inode)
                # The process is ending, which closes this.
                descriptor = held.descriptor if held else files.open_own(path)
                preamble = files.Preamble.read(descriptor)
                if (preamble and preamble.keeper.pid == os.getpid()) or is_over(descriptor):
                    files.remove_if_idle(path, descriptor)


def _file_name(name: str | None) -> str:
    if name is None:
        return files.file_name("server", server.identity())
    return files.file_name("file" if name.startswith(BESIDE_A_FILE) else "store", name)


def _paths(file_name: str) -> list[str]:
    return [os.path.join(directory, file_name) for directory in files.directories()]


def _predecessor(file_name: str) -> tuple[str | None, int | None]:
    """The path and the hash seed of a file that was set aside."""
    for path in filter(files.own_inode, _paths(file_name + segment_1.SET_ASIDE)):
        with suppress(FileNotFoundError), open(files.open_own(path), "rb") as file:
            if (preamble := files.Preamble.read(file.fileno())) and preamble.is_of_this_boot:
                return path, preamble.seed
            os.unlink(path)
    return None, None


def attached() -> dict[files.Inode, Attachment]:
    return {held.inode: held for held in _attachments.values() if held.is_open()}


def _connect(name: str | None, alone: bool) -> Attachment:
    file_name = _file_name(name)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return _find(file_name, name) or _make(file_name, name, alone)
        except BlockingIOError as error:
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process keeps {file_name} locked") from error
            time.sleep(_NAP_SECONDS)


def _find(file_name: str, name: str | None) -> Attachment | None:
    paths = _paths(file_name)
    if found := next(filter(None, map(_join, paths)), None):
        return found
    # The file may have been deleted while in use, as systemd does at logout, or never had a path.
    since = server.started() if name is None else 0
    former = [*map(os.path.realpath, paths), MEMORY_FILES + file_name]
    borrowed = descriptors_of_deleted(former, started_since=since)
    return next(filter(None, map(_join, borrowed)), None)


def _join(path: str) -> Attachment | None:
    """None if nothing usable is there. `BlockingIOError` means that it is worth another try."""
    inode = files.own_inode(path)
    if inode is None:
        return None
    if held := attached().get(inode):
        return held
    try:
        descriptor = files.open_own(path)
    except OSError:
        if files.own_inode(path) == inode:
            raise
        return None  # It has just gone, or the process that it was borrowed from has.
    try:
        pool = _map(path, descriptor)
        # Nobody removes a file that has a member, but one may have just before this one joined.
        if pool and not files.own_inode(path) == files.inode(os.fstat(descriptor)) == inode:
            raise BlockingIOError
    except BaseException:
        os.close(descriptor)
        raise
    if pool is None:
        os.close(descriptor)
        return None
    files.claim(descriptor)
    return Attachment(pool, descriptor, inode)


def _map(path: str, descriptor: int) -> Pool | None:
    """None if the file was of no use as it is, and has been removed or set aside."""
    preamble = files.Preamble.read(descriptor)
    if preamble is None:
        fault = "is damaged"
    elif preamble.format == segment_1.FORMAT and files.is_private(descriptor):
        if files.own_inode(path) == files.inode(os.fstat(descriptor)) and not files.is_borrowed(
            path
        ):
            os.replace(path, path + segment_1.SET_ASIDE)
        return None
    elif preamble.format != SEGMENT_FORMAT:
        fault = f"has format {preamble.format}, and this release of tidegate has {SEGMENT_FORMAT}"
    elif not files.is_private(descriptor):
        fault = "is open to other users"
    # If it has a live member it is of this boot, and it is the calendar that has been changed.
    elif not preamble.is_of_this_boot and files.remove_if_idle(path, descriptor):
        return None
    else:
        try:
            return Pool.in_segment(files.handle(descriptor), preamble.seed)
        except OSError as error:
            if error.errno is not None or isinstance(error, BlockingIOError):
                raise
            fault = f"cannot be used ({error})"
    if files.remove_if_idle(path, descriptor):
        return None
    raise OSError(f"{path} {fault}; it is replaced once the processes that use it have stopped")


def _make(file_name: str, name: str | None, alone: bool) -> Attachment:
    sweep(attached())
    _, seed = _predecessor(file_name)
    preamble = files.Preamble.new(server.keeper() if name is None else Process(), seed)
    faults = []
    paths = _paths(file_name)
    roomy = [path for path in paths if _has_room(os.path.dirname(path))]
    # Nothing but the turn keeps two processes from each making a file with no path.
    pathless = [None] if name is None and alone else []
    for path in [*roomy, *pathless, *(path for path in paths if path not in roomy)]:
        try:
            if path is None:
                return _make_pathless(file_name, preamble)
            files.create(path, preamble)
            made = _join(path)
        except BlockingIOError:
            raise
        except OSError as error:
            faults.append(f"{os.path.dirname(path or '') or 'memory'}: {error.strerror or error}")
            continue
        if made is None:
            faults.append(f"{os.path.dirname(path)}: a new file did not stay private and whole")
            continue
        if name is None and server.needs_watching():
            watch(path, made.descriptor, preamble.keeper)
        return made
    raise OSError(f"no place for a shared segment ({'; '.join(faults)})")


def _make_pathless(file_name: str, preamble: files.Preamble) -> Attachment:
    """A file in memory. The watcher keeps it while workers come and go, and they find it there."""
    if sys.platform == "linux" and status(os.getpid()):
        descriptor = _native.create_in_memory(file_name)
        try:
            preamble.write(descriptor)
            watched = watch("", descriptor, preamble.keeper)
        finally:
            os.close(descriptor)
        # Reaching it as the other workers will shows that they can.
        if watched and (made := _find(file_name, None)):
            return made
    raise OSError("needs /proc and /bin/sh")


def _has_room(directory: str) -> bool:
    if sys.platform == "win32":
        return True
    else:
        try:
            disk = os.statvfs(directory)
        except OSError:
            return False
        # A filesystem with no size limit reports no blocks at all.
        spared = min(disk.f_blocks * disk.f_frsize // 10, _MOST_SPARED_BYTES)
        return disk.f_blocks == 0 or disk.f_bavail * disk.f_frsize >= _ROOM_BYTES + spared


@contextmanager
def _turn() -> Iterator[bool]:
    """Take turns with other processes, lest two choose different places for one segment.

    Any user can hold this lock, so the wait is bounded. Yields whether the turn came.
    """
    if sys.platform == "win32":
        yield False  # There is one place.
    else:
        fcntl = load("fcntl")
        readable = (path for path in files.directories() if os.access(path, os.R_OK))
        directory = os.open(next(readable, "/"), os.O_RDONLY)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        alone = False
        try:
            while not alone and time.monotonic() < deadline:
                try:
                    fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    alone = True
                except BlockingIOError:
                    time.sleep(_NAP_SECONDS)
                except OSError:
                    break
            yield alone
        finally:
            if alone:
                # Closing is not enough if another thread has forked meanwhile.
                fcntl.flock(directory, fcntl.LOCK_UN)
            os.close(directory)
