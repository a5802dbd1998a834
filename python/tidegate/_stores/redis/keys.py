"""One limit as Redis has it: the names of its keys."""

from base64 import urlsafe_b64encode

from ..._native import Part, fingerprint, sha256
from ..store import Filing
from .settings import RedisSettings

#: Part of every key. It changes whenever a key's name or value would mean something else.
FORMAT = 2


def start_of_names(settings: RedisSettings) -> bytes:
    return b"%b:%d:" % (settings.prefix.encode(), FORMAT)


class StoredLimit:
    """What a `Budget` keeps as `stored`."""

    def __init__(
        self, settings: RedisSettings, filing: Filing, former_identity: str | None
    ) -> None:
        self.settings, self.filing, self.former_identity = settings, filing, former_identity
        self.digest = urlsafe_b64encode(sha256(filing.identity.encode(errors="surrogatepass"))[:9])
        self.before_key = start_of_names(settings) + b"{"
        self.after_key = b"}:" + self.digest


def name_of(part: Part) -> bytes:
    """The Redis key. The user's key is its hash tag, so that an `AllOf` shares a slot."""
    limit: StoredLimit = part.budget.stored
    return limit.before_key + fingerprint(part.key) + limit.after_key
