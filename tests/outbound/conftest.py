from contextlib import ExitStack

import pytest

from tests.testing.clock import clock as clock

from .clients import CLIENTS
from .upstream import serving


@pytest.fixture
def upstream():
    with serving() as server:
        yield server


@pytest.fixture(params=CLIENTS, ids=lambda kind: kind.__name__)
def paced(request, upstream):
    """Makes a client of each kind from a transport's arguments."""
    with ExitStack() as stack:
        yield lambda *limit, **options: stack.enter_context(request.param(*limit, **options))
