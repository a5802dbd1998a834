"""Settings of another library, which a move to this one has left with no effect."""

import sys
from collections.abc import Iterable

from .._base.log import logger

_named: set[str] = set()


def warn_of_leftovers(settings: Iterable[object], library: str) -> None:
    """While that library is still loaded, as for a dry run beside it, they are its own."""
    found = {str(name) for name in settings if str(name).startswith("RATELIMIT_")} - _named
    if found and library not in sys.modules:
        _named.update(found)
        logger().warning(
            "tidegate does not read %s. Its page on migrating has the option for each",
            ", ".join(sorted(found)),
        )
