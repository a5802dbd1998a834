import pytest

from tidegate.testing import isolated


@pytest.fixture
def clock():
    with isolated() as clock:
        yield clock
