"""A segment's file: its name, its preamble, and how one is made, opened and removed.

The kernel drops a process's locks on a file when it closes any descriptor of it, and those locks
are how others know that it lives. So a process never opens a file that it is attached to.
"""

from __future__ import annotations

import os
import stat
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

from ..._base.lazy import load
from ..._native import SEGMENT_FORMAT, SEGMENT_HEADER_BYTES, lock_if_idle, sha256
from .processes import Process, boot

_MAGIC = b"tidegate"
# Every format starts this way, so that any release can tell whose a file is.
_LAYOUT = struct.Struct("<8sQ16sQQQQ")
#: Where a boot is known by its time, two readings of that differ a little.
_BOOT_TOLERANCE = 30
_MODE = 0o600
UNFINISHED = ".new"

Inode = tuple[int, int]


class Preamble(NamedTuple):
    format: int
    boot: int
    seed: int
    keeper: Process

    @classmethod
    def new(cls, keeper: Process, seed: int | None = None) -> Preamble:
        return cls(SEGMENT_FORMAT, boot(), seed or int.from_bytes(os.urandom(8)), keeper)

    @classmethod
    def read(cls, descriptor: int) -> Preamble | None:
        os.lseek(descriptor, 0, os.SEEK_SET)
        data = os.read(descriptor, _LAYOUT.size)
        if len(data) < _LAYOUT.size or not data.startswith(_MAGIC):
            return None
        _, format, booted, seed, *keeper = _LAYOUT.unpack(data)
        return cls(format, int.from_bytes(booted), seed, Process(*keeper))

    def write(self, descriptor: int) -> None:
        """Fill a new file. The zeroes are really written, so that no room is an error now."""
        data = _LAYOUT.pack(_MAGIC, self.format, self.boot.to_bytes(16), self.seed, *self.keeper)
        if sys.platform != "win32":
            os.fchmod(descriptor, _MODE)  # Whatever the umask.
        with open(descriptor, "wb", closefd=False) as file:
            file.write(data.ljust(SEGMENT_HEADER_BYTES, b"\0"))

    @property
    def is_of_this_boot(self) -> bool:
        return abs(self.boot - boot()) <= _BOOT_TOLERANCE


def directories() -> list[str]:
    """Where segments go, best first. `/tmp` precedes `TMPDIR`, on which processes may differ."""
    if sys.platform == "win32":
        return [load("tempfile").gettempdir()]
    else:
        own = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
        return list(dict.fromkeys(["/dev/shm", "/tmp", own]))


def prefix(kind: str = "") -> str:
    return f"tidegate-{user()}-{kind}"


def file_name(kind: str, identity: str) -> str:
    digest = sha256(identity.encode(errors="surrogatepass")).hex()
    return f"{prefix(kind)}-{digest[:32]}"


def inode(file: os.stat_result) -> Inode:
    return file.st_dev, file.st_ino


def own_inode(path: str) -> Inode | None:
    """None unless the path is a regular file of this user's."""
    try:
        file = os.stat(path, follow_symlinks=is_borrowed(path))
    except OSError:
        return None
    return inode(file) if _is_own(file) else None


def is_borrowed(path: str) -> bool:
    """Whether the path is another process's descriptor, the one kind of link that is followed."""
    return path.startswith("/proc/")


def is_private(descriptor: int) -> bool:
    return sys.platform == "win32" or not os.fstat(descriptor).st_mode & 0o077


def open_own(path: str) -> int:
    """Open what `own_inode` has vouched for, and check that nothing has taken its place."""
    if sys.platform == "win32":
        flags = os.O_BINARY
    else:
        flags = os.O_NONBLOCK | os.O_NOCTTY | (0 if is_borrowed(path) else os.O_NOFOLLOW)
    descriptor = _above_standard_streams(os.open(path, os.O_RDWR | flags))
    if not _is_own(os.fstat(descriptor)):
        os.close(descriptor)
        raise FileNotFoundError(f"{path} was replaced")
    return descriptor


def create(path: str, preamble: Preamble) -> None:
    """The file appears whole or not at all. If a racing process made it first, that one stands."""
    draft = f"{path}.{os.urandom(8).hex()}{UNFINISHED}"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    descriptor = os.open(draft, flags, _MODE)
    try:
        try:
            preamble.write(descriptor)
        finally:
            os.close(descriptor)
        os.link(draft, path)
    except FileExistsError:
        if own_inode(path) is None:
            raise PermissionError(f"{path} is not a regular file of this user's") from None
    finally:
        with suppress(OSError):
            os.unlink(draft)


def handle(descriptor: int) -> int:
    """What the native module takes for a descriptor."""
    if sys.platform == "win32":
        from msvcrt import get_osfhandle

        return get_osfhandle(descriptor)
    else:
        return descriptor


def remove_if_idle(path: str, descriptor: int) -> bool:
    """False if another process is attached. Otherwise none can attach before the file is gone."""
    if not lock_if_idle(handle(descriptor)):
        return False
    if not is_borrowed(path) and own_inode(path) == inode(os.fstat(descriptor)):
        if sys.platform == "win32":
            # An open file cannot be deleted, which here keeps others safe in place of the lock.
            with open(os.devnull, "rb") as nothing:
                os.dup2(nothing.fileno(), descriptor)
        os.unlink(path)
    return True


def claim(descriptor: int, *, alone: bool = False) -> bool:
    """Mark the file as wanted for as long as any copy of the descriptor lives.

    Unlike a pid, this is seen from other containers. With `alone`, fail if anyone else wants it.
    """
    if sys.platform == "linux":  # Elsewhere `flock` would collide with the members' locks.
        fcntl = load("fcntl")
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _above_standard_streams(descriptor: int) -> int:
    """If a program has closed its stdout, what it prints must not land in the segment."""
    if descriptor > 2:
        return descriptor
    try:
        return _above_standard_streams(os.dup(descriptor))
    finally:
        os.close(descriptor)


def _is_own(file: os.stat_result) -> bool:
    return stat.S_ISREG(file.st_mode) and file.st_uid == user()


def user() -> int:
    if sys.platform == "win32":
        return 0  # As is every file's `st_uid`. The temporary directory is the user's own.
    else:
        return os.geteuid()
