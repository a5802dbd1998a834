"""One limit as Redis has it: the names of its keys."""

from typing import Any

from ..._native import Part, fingerprint
from ..liaison import Stored
from .settings import RedisSettings

#: Part of every key. It changes whenever a key's name or value would mean something else.
FORMAT = 2


def start_of_names(settings: RedisSettings) -> bytes:
    return b"%b:%d:" % (settings.prefix.encode(), FORMAT)


class StoredLimit(Stored):
    def __init__(self, settings: RedisSettings, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.before_key = start_of_names(settings) + b"{"
        self.after_key = b"}:" + self.digest


def name_of(part: Part) -> bytes:
    """The Redis key. The user's key is its hash tag, so that an `AllOf` shares a slot."""
    limit: StoredLimit = part.budget.stored
    return limit.before_key + fingerprint(part.key) + limit.after_key
