"""The argument types that calls share. Only type checkers import this."""

from collections.abc import Mapping
from datetime import timedelta
from ipaddress import IPv4Address, IPv6Address
from typing import TypeAlias
from uuid import UUID

from ._native import Place

Duration: TypeAlias = float | timedelta
SingleKey: TypeAlias = (
    str | bytes | int | UUID | IPv4Address | IPv6Address | tuple["SingleKey", ...] | None
)
# The mappings are for the named members of an AllOf.
Key: TypeAlias = SingleKey | Mapping[str, SingleKey]
Cost: TypeAlias = int | Mapping[str, int]

# One limiter's share of a call: (place, encoded key, cost, receipt).
# An encoded key is b"n" for None, b"s" + text, or b"t" + a tuple's items.
# The receipt is 0 except in REVOKE and RELEASE, which carry what the TAKE returned.
Part: TypeAlias = tuple[Place, bytes, int, int]
