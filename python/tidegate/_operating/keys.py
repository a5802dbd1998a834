"""Keys as an operator sees and types them. They are clients' text, and may be anything."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode

NO_KEY = "(no key)"
_FINGERPRINT = re.compile(r"fp:([\w-]{11}|[\w-]{20})(?::.*)?", re.ASCII | re.DOTALL)


def printable(text: str) -> str:
    """With whatever a terminal might obey, or not show, as an escape."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def shown(label: bytes, pool_hash: int | None) -> str:
    """A hidden key goes by its hash in its pool, or with None by the one in its label."""
    if label[:1] != b"h":
        return printable(_readable(label))
    digest = label[1:21] if pool_hash is None else urlsafe_b64encode(_bytes_of(pool_hash))[:11]
    tail = printable(label[21:].decode(errors="replace"))
    return f"fp:{digest.decode(errors='replace')}{':' * bool(tail)}{tail}"


def _readable(key: bytes) -> str:
    if key[:1] != b"t":
        return key[1:].decode(errors="backslashreplace") if key[:1] == b"s" else NO_KEY
    items, at = [], 1
    while at < len(key):
        end = at + 4 + int.from_bytes(key[at : at + 4], "little")
        items.append(_readable(key[at + 4 : end]))
        at = end
    return items[1] if len(items) == 2 and items[0] == "ip" else f"({', '.join(items)})"


def by_pool_hash(pool_hash: int) -> bytes:
    """The encoded key that stands for whichever has this hash."""
    return b"#" + _bytes_of(pool_hash)


def from_fingerprint(text: str) -> bytes | None:
    if not (match := _FINGERPRINT.fullmatch(text.strip())):
        return None
    digest = match[1].encode()
    return b"h" + digest if len(digest) == 20 else b"#" + urlsafe_b64decode(digest + b"=")


def _bytes_of(pool_hash: int) -> bytes:
    return pool_hash.to_bytes(8, "little")
