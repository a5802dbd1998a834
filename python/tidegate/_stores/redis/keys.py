"""One limit as Redis has it: the names of its keys."""

import re
from base64 import urlsafe_b64encode
from urllib.parse import quote_from_bytes

from ..._native import Part, sha256
from .settings import RedisSettings

#: Part of every key. It changes whenever a key's name or value would mean something else.
FORMAT = 1

_LONGEST_KEY = 80
_is_plain = re.compile(rb"[\w.~:@/-]{1,%d}" % _LONGEST_KEY).fullmatch


def _digest(data: bytes, size: int) -> bytes:
    return urlsafe_b64encode(sha256(data)[:size])


class StoredLimit:
    """What a `Budget` keeps as `stored`."""

    def __init__(self, settings: RedisSettings, identity: str) -> None:
        self.settings = settings
        self.before_key = b"%b:%d:{" % (settings.prefix.encode(), FORMAT)
        self.after_key = b"}:" + _digest(identity.encode(errors="surrogatepass"), 9)


def name_of(part: Part) -> bytes:
    """The Redis key. The user's key is its hash tag, so that an `AllOf` shares a slot."""
    limit: StoredLimit = part.budget.stored
    if not _is_plain(key := part.key):
        text = quote_from_bytes(key[: _LONGEST_KEY + 1], ":@/").encode()
        key = text if len(text) <= _LONGEST_KEY else b"h" + _digest(key, 18)
    return limit.before_key + key + limit.after_key
