"""One limit as Redis has it: the names of its keys."""

from base64 import urlsafe_b64encode

from ..._native import Part, Table, fingerprint, sha256
from ..liaison import Stored
from ..store import Filing
from .settings import RedisSettings

#: Part of every key. It changes whenever a key's name or value would mean something else.
FORMAT = 2


def start_of_names(settings: RedisSettings) -> bytes:
    return b"%b:%d:" % (settings.prefix.encode(), FORMAT)


def digest_of(identity: str) -> bytes:
    return urlsafe_b64encode(sha256(identity.encode(errors="surrogatepass"))[:9])


class StoredLimit(Stored):
    def __init__(
        self,
        settings: RedisSettings,
        digest: bytes,
        filing: Filing,
        table: Table | None = None,
        former_identity: str | None = None,
    ) -> None:
        super().__init__(filing, table, former_identity)
        self.digest = digest
        self.before_key = start_of_names(settings) + b"{"
        self.after_key = b"}:" + digest


def name_of(part: Part) -> bytes:
    """The Redis key. The user's key is its hash tag, so that an `AllOf` shares a slot."""
    limit: StoredLimit = part.budget.stored
    return limit.before_key + fingerprint(part.key) + limit.after_key
