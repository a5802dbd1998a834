"""Which client a request comes from, behind proxies too."""

from __future__ import annotations

from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TYPE_CHECKING, NamedTuple

from .._log import logger

if TYPE_CHECKING:
    from collections.abc import Iterable

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

#: The key of every request that has no address.
UNKNOWN = "unknown"
_LONGEST_ADDRESS = 80
_REMEMBERED_ADDRESSES = 8192
_hints_given: set[str] = set()


class Proxies(NamedTuple):
    """Who may say where a request came from: a number of hops, or these peers."""

    hops: int = 0
    networks: tuple[Network, ...] = ()
    unix: bool = False

    def trust(self, host: str) -> bool:
        return is_within(host, self.networks) if host else self.unix


_default_proxies: Proxies | None = None


def set_default_proxies(value: int | str | Iterable[str] | None) -> None:
    global _default_proxies
    _default_proxies = None if value is None else parse_proxies(value)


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
    items = [value] if isinstance(value, str | Address | Network) else value
    words = {word.strip().lower() for item in items for word in str(item).split(",")} - {""}
    if words & {"*", "0.0.0.0/0", "::/0"}:
        raise ValueError(
            "trusted_proxies cannot be everybody, or any client could choose its own address. "
            "Give the proxies' networks, or how many of them a request passes through"
        )
    expected = 'trusted_proxies takes networks such as "10.0.0.0/8", "unix" or a hop count'
    networks = tuple(parse_network(word, expected) for word in sorted(words - {"unix"}))
    return Proxies(0, networks, "unix" in words)


def parse_network(text: str, expected: str) -> Network:
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f"{expected}, not {text!r}") from None
    if isinstance(network, IPv6Network) and (first := network.network_address.ipv4_mapped):
        return IPv4Network((first, network.prefixlen - 96))
    return network


def checked_prefix(prefix: object) -> int:
    if isinstance(prefix, bool) or not isinstance(prefix, int):
        raise TypeError(f"ipv6_prefix must be an int, not {type(prefix).__name__}")
    if not 1 <= prefix <= 128:
        raise ValueError(f"ipv6_prefix must be from 1 to 128, not {prefix}")
    return prefix


def client_host(peer: str, forwarded: str | None, proxies: Proxies | None) -> str:
    """The nearest hop that is not a trusted proxy. Only the right end of the header is sure."""
    if not forwarded:
        return peer
    proxies = proxies or _default_proxies
    if proxies is None:
        _hint_at_proxy(peer, forwarded)
        return peer
    if proxies.hops:
        entries = forwarded.rsplit(",", proxies.hops)
        chosen = _parse(entries[-proxies.hops]) if len(entries) >= proxies.hops else None
        return chosen[1] if chosen else peer
    if not proxies.trust(peer):
        return peer
    for entry in reversed(forwarded.split(",")):
        parsed = _parse(entry)
        if parsed is None:
            break  # A proxy that cannot name its client answers for it.
        peer = parsed[1]
        if not proxies.trust(peer):
            break
    return peer


def key_of_host(host: str, ipv6_prefix: int) -> str:
    """One key for one client: no port, no IPv4 mapping, and an IPv6 network as a whole."""
    if ":" in host:
        return _grouped(host[:_LONGEST_ADDRESS], ipv6_prefix)
    if not host:
        _hint(
            "a request has no client address, as on a unix socket, so all such requests share "
            'one budget. Behind a proxy, set trusted_proxies="unix"'
        )
    return host or UNKNOWN


def is_within(host: str, networks: Iterable[Network]) -> bool:
    parsed = _parse(host)
    return parsed is not None and any(parsed[0] in network for network in networks)


@lru_cache(maxsize=_REMEMBERED_ADDRESSES)
def _grouped(host: str, prefix: int) -> str:
    parsed = _parse(host)
    if parsed is None:
        return UNKNOWN
    address, text = parsed
    return text if address.version == 4 else str(IPv6Network((int(address), prefix), strict=False))


def _parse(text: str) -> tuple[Address, str] | None:
    text = text.strip()
    return _parse_short(text) if len(text) <= _LONGEST_ADDRESS else None


@lru_cache(maxsize=_REMEMBERED_ADDRESSES)
def _parse_short(text: str) -> tuple[Address, str] | None:
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1 or "." in text.rpartition(":")[0]:
        text = text.rpartition(":")[0]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return address, str(address)


_PROXY_HINT = (
    "a private peer sent X-Forwarded-For, which is ignored, so all clients behind it share one "
    "budget. If it is your proxy, set trusted_proxies"
)


def _hint_at_proxy(peer: str, forwarded: str) -> None:
    # A peer that the header itself names was put there by the server, which has dealt with it.
    if _PROXY_HINT in _hints_given or peer in map(str.strip, forwarded.split(",")):
        return
    parsed = _parse(peer)
    if parsed and not parsed[0].is_global:
        _hint(_PROXY_HINT)


def _hint(message: str) -> None:
    if message not in _hints_given:
        _hints_given.add(message)
        logger().warning("%s", message)
