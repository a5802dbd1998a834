"""From a key as an operator knows it to the keys that a web limit counts it under."""

from .._base.lazy import load
from .._base.types import Key
from .._native import Proxies
from .._stores.notes import Notes

#: Paused until the last pause ends, so that a remote store is asked nothing while there is none.
ANYBODY = ("tidegate", "anybody")


def keys_known_as(known: Key, notes: Notes) -> list[Key]:
    """The likeliest comes last."""
    if notes.keyed_by in ("", "callable", "none"):
        return [None if notes.keyed_by == "none" else known]
    text = str(known).strip()
    try:
        load("ipaddress").ip_network(text, strict=False)
    except ValueError:
        address = None
    else:
        prefixes = notes.ipv4_prefix, notes.ipv6_prefix
        address = Proxies().client_key(prefixes, "", text.partition("/")[0], "")
    if notes.keyed_by == "ip":
        if address is None and text != "unknown":
            raise ValueError("this limit counts by address, and that key is not one")
        return [address or text]
    value = one_spelling(text) if notes.keyed_by == "authorization" else text
    return [value, ("ip", address)] if address else [value]


def one_spelling(credentials: str | None) -> str | None:
    """Servers take the scheme in any case, and any spacing after it."""
    scheme, *rest = (credentials or "").split() or [""]
    return " ".join([scheme.capitalize(), *rest]) if rest else credentials
