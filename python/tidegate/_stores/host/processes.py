"""What the operating system says about processes. Without `/proc`, that is only who exists."""

from __future__ import annotations

import errno
import os
import sys
import time
from contextlib import suppress
from typing import NamedTuple

#: A file from `memfd_create` shows as this and its name, deleted.
MEMORY_FILES = "/memfd:"
_FORKED_WITHOUT_EXEC = 0x40
#: These pass, and must not be taken for an answer.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Status(NamedTuple):
    """The fields of `/proc/<pid>/stat` that tell one process from another."""

    ended: bool
    parent: int
    forked: bool
    #: 0 if the system does not say.
    started: int
    #: Where the stack begins: `fork` keeps it and `exec` does not. 0 if it is hidden from us.
    stack: int


def status(pid: int) -> Status | None:
    """None if the process is gone or hidden."""
    # The program's name comes first, in brackets, and may hold anything.
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    forked = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    return Status(fields[0] == b"Z", int(fields[1]), forked, int(fields[19]), int(fields[25]))


def is_fork_of(child: int, parent: int) -> bool | None:
    """Whether the child still runs its parent's program. None if there is no telling."""
    own, above = status(child), status(parent)
    if own and not is_emulated():
        return own.forked and (above is None or above.stack in (0, own.stack))
    # What the kernel tells a new program includes addresses, which are random for each `exec`.
    given, parents = (_read(f"/proc/{pid}/auxv") for pid in (child, parent))
    return given == parents if given else None


def is_emulated() -> bool:
    """gVisor gives no flags and no stack, and old versions give each process its own namespace."""
    own = status(os.getpid())
    return own is not None and not own.stack


def arguments(pid: int) -> list[str]:
    if pid == os.getpid():
        return sys.orig_argv  # A worker that sets its title overwrites the kernel's copy.
    return os.fsdecode(_read(f"/proc/{pid}/cmdline")).split("\0")


def boot() -> int:
    """A number for this boot: the kernel's, or else the time in seconds at which it happened."""
    if identifier := _read("/proc/sys/kernel/random/boot_id"):
        return int(identifier.replace(b"-", b""), 16)
    if sys.platform == "win32":
        uptime = time.perf_counter()
    else:
        uptime = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    return max(0, round(time.time() - uptime))


class Process(NamedTuple):
    """A process, told apart from others that have had its pid. What is unknown is 0."""

    pid: int = 0
    started: int = 0
    namespace: int = 0

    @classmethod
    def of(cls, pid: int) -> Process:
        found = status(pid)
        return cls(pid, found.started if found else 0, _pid_namespace())

    def is_running(self) -> bool:
        """False too for one in another container, where its pid means something else."""
        if self.pid <= 0 or self.namespace != _pid_namespace():
            return False
        if found := status(self.pid):
            return not found.ended and self.started in (0, found.started)
        try:
            return _probe(self.pid)
        except PermissionError:
            return True
        except (OSError, OverflowError):
            return False


def descriptors_of_deleted(paths: list[str], *, started_since: int) -> list[str]:
    """Links to the files, once at these real paths, that other processes still have open."""
    targets = {f"{path} (deleted)" for path in paths}
    found = []
    for pid in _list("/proc"):
        other = status(int(pid)) if pid.isdigit() and int(pid) != os.getpid() else None
        if other is None or other.started < started_since:
            continue
        for descriptor in _list(f"/proc/{pid}/fd"):
            with suppress(OSError):
                target = os.readlink(link := f"/proc/{pid}/fd/{descriptor}")
                # In another container the same path is on another filesystem.
                if target in targets and (
                    target.startswith(MEMORY_FILES)
                    or os.stat(link).st_dev == os.stat(os.path.dirname(target)).st_dev
                ):
                    found.append(link)
    return found


def _probe(pid: int) -> bool:
    if sys.platform == "win32":
        import _winapi

        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        try:
            return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
        finally:
            _winapi.CloseHandle(handle)
    else:
        os.kill(pid, 0)
        return True


def _pid_namespace() -> int:
    try:
        return 0 if is_emulated() else os.stat("/proc/self/ns/pid").st_ino
    except FileNotFoundError:
        return 0


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise
        return b""


def _list(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise
        return []
