"""tidegate's pytest plugin.

pytest loads it in every suite, so it stands outside the package and imports that only on demand.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tidegate.testing import ManualClock


@pytest.fixture
def tidegate_clock() -> Iterator[ManualClock]:
    """Put every tidegate limiter on fresh memory and this manual clock, for one test."""
    from tidegate.testing import isolated

    with isolated() as clock:
        yield clock
