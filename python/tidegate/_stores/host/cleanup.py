"""Removes a server's segment once the server has gone, however it went."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Container
from contextlib import suppress

from ..._base.lazy import load
from . import segment_file as files
from .processes import Process

_ABANDONED_DRAFT_SECONDS = 60

# $1 is the keeper, $2 the file as /proc/locks names it, $3 its path. `kill` also fails for a live
# process of another user. A service manager signals every process of a server at once, and this
# one has yet to do its work then.
_WATCHER = """# tidegate: deletes a shared segment when its server has gone
trap '' HUP INT TERM
exec 3<&0
(
    until case $(kill -0 "$1" 2>&1) in *"o such process"*) ;; *) false ;; esac
    do sleep 1 || exit; done
    while grep -qs "POSIX.* $2 " /proc/locks; do sleep 1 || exit; done
    rm -f -- "$3"
) &
"""


def watch(path: str, descriptor: int, keeper: Process) -> bool:
    """Start a detached shell that holds the file open, and deletes it after the keeper has ended.

    Most servers never load this package in their first process, or end it by a signal.
    """
    if sys.platform == "win32":
        return False
    else:
        subprocess = load("subprocess")
        device, number = files.inode(os.fstat(descriptor))
        locked = f"{os.major(device):02x}:{os.minor(device):02x}:{number}"
        try:
            subprocess.run(
                ["/bin/sh", "-c", _WATCHER, "tidegate-watcher", str(keeper.pid), locked, path],
                stdin=descriptor,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": f"{os.defpath}:{os.environ.get('PATH') or os.defpath}"},
                start_new_session=True,
                check=True,
            )
        # gevent raises TypeError off its main thread, and a subinterpreter RuntimeError.
        except (OSError, subprocess.SubprocessError, TypeError, RuntimeError):
            return False
        return True


def sweep(attached: Container[files.Inode]) -> None:
    """Remove what this user's crashed servers have left."""
    for directory in files.directories():
        with suppress(OSError):
            for name in os.listdir(directory):
                if name.startswith(files.prefix()):
                    with suppress(OSError):
                        _sweep_one(os.path.join(directory, name), attached)


def _sweep_one(path: str, attached: Container[files.Inode]) -> None:
    inode = files.own_inode(path)
    if inode is None or inode in attached:
        return
    if path.endswith(files.UNFINISHED):
        if time.time() - os.lstat(path).st_mtime > _ABANDONED_DRAFT_SECONDS:
            os.unlink(path)
    elif os.path.basename(path).startswith((files.prefix("server"), files.prefix("file"))):
        descriptor = files.open_own(path)
        try:
            if is_over(descriptor) and files.claim(descriptor, alone=True):
                files.remove_if_idle(path, descriptor)
        finally:
            os.close(descriptor)


def is_over(descriptor: int) -> bool:
    """Whether the server that made this file has ended."""
    preamble = files.Preamble.read(descriptor)
    return preamble is None or not preamble.is_of_this_boot or not preamble.keeper.is_running()
