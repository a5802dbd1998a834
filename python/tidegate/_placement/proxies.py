"""Reads the settings `trusted_proxies` and `client_ip_header`."""

from collections.abc import Iterable

from .._native import Networks, Proxies

FORWARDED_FOR = "x-forwarded-for"


def header_name(text: object) -> str:
    """In lower case, from a header's own spelling or that of a WSGI variable."""
    name = str(text).strip().removeprefix("HTTP_").lower().replace("_", "-")
    if not (isinstance(text, str) and name.isascii() and name.replace("-", "").isalnum()):
        raise ValueError(f'expected the name of a header, such as "X-Real-IP", not {text!r}')
    return name


def parse_proxies(value: int | str | Iterable[str]) -> Proxies:
    """Text may hold a hop count or a comma-separated list, as an environment variable would."""
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, bool | float | bytes):
        raise TypeError(f"trusted_proxies must be networks or a hop count, not {value!r}")
    if isinstance(value, int):
        if value < 0:
            raise ValueError(f"trusted_proxies must be 0 or more hops, not {value}")
        return Proxies(hops=value)
    is_one = isinstance(value, str) or type(value).__module__ == "ipaddress"
    items = [value] if is_one else value
    words = {word.strip().lower() for item in items for word in str(item).split(",")} - {""}
    if words & {"*", "0.0.0.0/0", "::/0"}:
        raise ValueError(
            "trusted_proxies cannot be everybody, or any client could choose its own address. "
            "Give the proxies' networks, or how many of them a request passes through"
        )
    expected = 'trusted_proxies takes networks such as "10.0.0.0/8", "unix" or a hop count'
    return Proxies(networks=Networks(sorted(words - {"unix"}), expected), unix="unix" in words)
