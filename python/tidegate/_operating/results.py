"""What an operator is told. Names and keys hold nothing that a terminal would obey."""

from typing import NamedTuple

from .._limiters.calls import Usage


class Override(NamedTuple):
    #: None for every key.
    key: str | None
    rate: str
    #: In seconds, or None if it stays until it is removed.
    ends_in: float | None


class Summary(NamedTuple):
    name: str
    policy: str
    mode: str
    allowed: int
    refused: int
    waited: int
    degraded: int
    overrides: list[Override]
    #: The URL of the store that has it, if this is only a server's count of it.
    store: str | None
    #: For a limit that tunes itself: the seconds that requests now queue, and its limit if any.
    queue_wait: float | None
    current_limit: int | None


class BusyKey(NamedTuple):
    limit: str
    key: str
    refused: int
    allowed: int


class Status(NamedTuple):
    limit: str
    policy: str
    mode: str
    usage: list[Usage]
    #: The seconds left of a ban or any other pause, or 0.
    paused_for: float
    overrides: list[Override]


class Change(NamedTuple):
    limit: str
    #: What was done, in a sentence.
    done: str
    #: What may keep it from acting or lasting.
    warnings: list[str]
