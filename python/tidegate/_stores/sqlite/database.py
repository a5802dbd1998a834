"""One process's connection to a store's file, and its transactions."""

from __future__ import annotations

import os
import random
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from threading import RLock
from weakref import WeakSet

from ..._base.driver import T
from ..._native import MalformedState, real_nanos
from ..breaker import Failure

APPLICATION_ID = int.from_bytes(b"tide")
#: It changes whenever a table or a value would mean something else.
FORMAT = 1

_SCHEMA = (
    "CREATE TABLE keys (name BLOB PRIMARY KEY, state BLOB, ends INTEGER) WITHOUT ROWID",
    "CREATE TABLE limits (source BLOB, text TEXT, ends INTEGER, PRIMARY KEY (source, text))",
    "CREATE TABLE figures (source BLOB PRIMARY KEY, figures BLOB, ends INTEGER)",
    "CREATE TABLE settings (version BLOB, settings BLOB)",
    "CREATE INDEX ending_limits ON limits (ends)",
    "CREATE INDEX ending_figures ON figures (ends)",
    "INSERT INTO settings VALUES (x'', x'')",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
# With a write-ahead log, NORMAL loses no commit to a crash of the process.
_TUNING = ("journal_mode = WAL", "synchronous = NORMAL", "wal_autocheckpoint = 8000")
_PAGE_BYTES = 1024
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
#: SQLite's own waits grow to 100 ms, in which a busy rival takes the lock again and again.
_LONGEST_NAP_SECONDS = 0.002


class Unfit(Exception):
    """The file is not a store that this release can use."""


class Database:
    def __init__(self, path: str, timeout: float) -> None:
        self.path, self._timeout = path, timeout
        self._connection: sqlite3.Connection | None = None
        self._inode = self._pid = 0
        self._lock = RLock()
        _databases.add(self)

    def transact(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T | Failure:
        deadline = real_nanos() + self._timeout * 1e9
        while True:
            try:
                # These end natively, so no interrupt can leave a lock held or a transaction open.
                with self._lock, self._connection or self._connect() as connection:
                    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                    return work(connection)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code not in _BUSY or real_nanos() > deadline:
                    self.close()
                    return Failure(str(error), is_outage=code not in _DAMAGE)
            except (Unfit, MalformedState) as error:
                return Failure(str(error), is_outage=False)
            except OSError as error:
                if error.errno is None:
                    raise  # From a signal handler, such as a task's time limit.
                is_mistake = isinstance(error, FileNotFoundError | NotADirectoryError)
                return Failure(str(error.strerror), is_outage=not is_mistake)
            time.sleep(random.uniform(0, _LONGEST_NAP_SECONDS))

    def close_if_replaced(self) -> None:
        """What is written to a file that has lost its name would be lost with it."""
        with suppress(OSError):
            if os.stat(self.path).st_ino == self._inode:
                return
        self.close()

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()

    def _connect(self) -> sqlite3.Connection:
        # After a fork that Python did not see, SQLite would believe that it has the parent's locks.
        for other in [*_databases]:
            if other._connection and other._pid != os.getpid():
                other._lock = RLock()
                other.close()
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        if os.path.isdir(self.path):
            raise Unfit("it is a folder")
        connection = sqlite3.connect(self.path, 0, isolation_level=None, check_same_thread=False)
        try:
            if _is_new(connection):
                connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    for statement in _SCHEMA if _is_new(connection) else ():
                        connection.execute(statement)
            for setting in _TUNING:
                connection.execute(f"PRAGMA {setting}")
            self._inode, self._pid = os.stat(self.path).st_ino, os.getpid()
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection


def _is_new(connection: sqlite3.Connection) -> bool:
    """Raises unless it is empty or ours. It writes nothing."""
    [(owner, version, tables)] = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    )
    if owner != APPLICATION_ID and (owner or version or tables):
        raise Unfit("it is another program's database")
    if owner and version != FORMAT:
        raise Unfit(f"it has format {version}, and this release of tidegate has {FORMAT}")
    return not owner


_databases: WeakSet[Database] = WeakSet()
_held_for_fork: list[Database] = []
_forking = RLock()


def _before_fork() -> None:
    """SQLite forbids carrying a connection across a fork. Each side opens a new one."""
    _forking.acquire()
    for database in [*_databases]:
        database._lock.acquire()
        _held_for_fork.append(database)
        database.close()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
