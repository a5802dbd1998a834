"""How an app's own suite tests its limits: no sleep, no Redis, any order.

Run it with `pytest examples/test_saas.py`.
"""

from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from examples.saas import ACCOUNTS, app
from tidegate.testing import disabled


@pytest.fixture
def client(tidegate_clock):
    return TestClient(app, headers={"X-API-Key": "free-key"})


def searches(client, count):
    return [client.get("/search").status_code for _ in range(count)]


def test_429_then_fine_a_minute_later(client, tidegate_clock):
    assert searches(client, 10) == [200] * 10
    refused = client.get("/search")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "60")
    tidegate_clock.advance(60)
    assert searches(client, 1) == [200]


def test_the_month_runs_out_too(client, tidegate_clock):
    for _ in range(10):
        assert searches(client, 10) == [200] * 10
        tidegate_clock.advance(60)
    assert searches(client, 1) == [429]
    tidegate_clock.advance(31 * 24 * 3600)
    assert searches(client, 1) == [200]


def test_an_upgrade_keeps_what_was_used(client, monkeypatch):
    assert searches(client, 11)[-1] == 429
    monkeypatch.setitem(ACCOUNTS, "free-key", replace(ACCOUNTS["free-key"], plan="pro"))
    assert client.get("/usage").json() == {"remaining": 89}


def test_limits_can_be_switched_off(client):
    with disabled():
        assert searches(client, 20) == [200] * 20
    assert client.get("/usage").json() == {"remaining": 9}
