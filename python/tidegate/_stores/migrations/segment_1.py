"""Moves limits out of a segment of format 1, which had a table for each.

The file is set aside, and its successor takes its hash seed. It cannot be converted in one go: it
knows a limit only by a hash of its former name. So each limit moves when it is first used.
"""

from __future__ import annotations

import mmap
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..._native import CLOCK_OFFSET, Budget, sha256

FORMAT = 1
SET_ASIDE = ".1"
#: How long a limit that nobody asks for is kept, once its keys have recovered.
_KEPT_SECONDS = 3600

_LISTS_AT, _LISTS = 152, 256
# Offsets in a limit's listing.
_KEYS, _IDENTITY, _NEXT, _RECORDS, _CELLS = 80, 128, 144, 376, 592
_LEVELS = 26
_RECORD = struct.Struct("<QQQ4xI")
_CELL = struct.Struct("<QQ")
_WORD = struct.Struct("<Q")
_INLINE = 1
_COUNT_BITS = 48
_MOVED = bytes(16)


def move_limit(path: str, identity: str, budget: Budget, is_manual: bool) -> None:
    """Safe to repeat, and to race: a key that has usage already takes none from here."""
    wanted = sha256(identity.encode(errors="surrogatepass"))[:16]
    # Format 1 read the clock of its own time namespace.
    offset, now = 0 if is_manual else CLOCK_OFFSET, budget.now()
    with _opened(path) as file:
        for listing in _listings(file):
            if file[listing + _IDENTITY : listing + _NEXT] != wanted:
                continue
            for hash, entries, pause in _keys(file, listing):
                live = [(end - offset, count) for end, count in entries if end - offset > now]
                # Permits were held by processes, and go with them.
                usage = [] if budget.policy.holds_permits else live
                if usage or pause - offset > now:
                    budget.adopt(hash, usage, max(0, pause - offset))
            file[listing + _IDENTITY : listing + _NEXT] = _MOVED
        if not any(_listings(file)):
            os.unlink(path)


def remove_if_spent(path: str) -> None:
    with _opened(path) as file:
        if time.time() - os.stat(path).st_ctime > _KEPT_SECONDS and not any(
            max([pause, *(end for end, _ in entries)]) > time.monotonic_ns()
            for listing in _listings(file)
            for _, entries, pause in _keys(file, listing)
        ):
            os.unlink(path)


@contextmanager
def _opened(path: str) -> Iterator[mmap.mmap]:
    """A file that is damaged is read as far as it makes sense."""
    try:
        with open(path, "r+b") as opened:
            file = mmap.mmap(opened.fileno(), 0)
    except FileNotFoundError:  # Another process has moved the last limit.
        file = mmap.mmap(-1, 4096)
    with file, suppress(FileNotFoundError, struct.error, OverflowError):
        yield file


def _word(file: mmap.mmap, offset: int) -> int:
    return int(_WORD.unpack_from(file, offset)[0])


def _listings(file: mmap.mmap) -> Iterator[int]:
    """The offsets of the limits that have had keys, and have not been moved."""
    seen = {0}
    for index in range(_LISTS):
        listing = _word(file, _LISTS_AT + 8 * index)
        while listing not in seen:
            seen.add(listing)
            has_keys = _word(file, listing + _KEYS) & 0xFFFF_FFFF
            if has_keys and file[listing + _IDENTITY : listing + _NEXT] != _MOVED:
                yield listing
            listing = _word(file, listing + _NEXT)


def _element(file: mmap.mmap, array: int, layout: struct.Struct, index: int) -> tuple[int, ...]:
    """An array is a list of chunks, which start at 8 elements and double."""
    level = (index + 8).bit_length() - 4
    chunk = _word(file, array + 8 * level)
    return layout.unpack_from(file, chunk + (index + 8 - (8 << level)) * layout.size)


def _keys(file: mmap.mmap, listing: int) -> Iterator[tuple[int, list[tuple[int, int]], int]]:
    """Each key's hash, its entries of an end and a count, and the end of its pause."""
    records, cells = listing + _RECORDS, listing + _CELLS
    for index in range(min(_word(file, records + 8 * _LEVELS), len(file) // _RECORD.size)):
        end, high, hash, block = _element(file, records, _RECORD, index)
        form, count = high >> _COUNT_BITS & 3, high & (1 << _COUNT_BITS) - 1
        if not form:
            continue
        shape, pause = _element(file, cells, _CELL, block - 1) if block else (0, 0)
        capacity, first, length = 2 << (shape >> 32 & 15), shape >> 16 & 0xFFFF, shape & 0xFFFF
        ring = (block + (first + at) % capacity for at in range(min(length, capacity)))
        listed = (_element(file, cells, _CELL, cell) for cell in ring)
        yield hash, [(end, count)] if form == _INLINE else [(it[0], it[1]) for it in listed], pause
