"""The argument types that calls share. They are text, because their modules are slow to import."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from collections.abc import Mapping
    from datetime import timedelta
    from ipaddress import IPv4Address, IPv6Address
    from uuid import UUID

Duration: TypeAlias = "float | timedelta"
SingleKey: TypeAlias = (
    "str | bytes | int | UUID | IPv4Address | IPv6Address | tuple[SingleKey, ...] | None"
)
# The mappings are for the named members of an AllOf.
Key: TypeAlias = "SingleKey | Mapping[str, SingleKey]"
Cost: TypeAlias = "int | Mapping[str, int]"
