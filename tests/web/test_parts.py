"""Addresses, paths and the cache of chosen limiters, without a framework."""

import pytest

from tidegate import configure
from tidegate._guarding.choices import _MOST_CHOICES, Choices
from tidegate._native import Paths
from tidegate._placement.members import Placement
from tidegate.asgi import client_ip

from .clients import asgi_scope

LAN = "10.0.0.0/8"


@pytest.mark.parametrize(
    ("peer", "chain", "proxies", "client"),
    [
        ("::ffff:1.2.3.4", "", None, "1.2.3.4"),
        ("::FFFF:102:304", "", None, "1.2.3.4"),
        ("2001:DB8:0:1ff::1", "", None, "2001:db8:0:100::/56"),
        ("fe80::1%eth0", "", None, "fe80::/56"),
        ("testclient", "", None, "testclient"),
        ("10.0.0.1", "1.2.3.4", 0, "10.0.0.1"),
        ("10.0.0.1", "9.9.9.9, 1.2.3.4, 10.0.0.2", LAN, "1.2.3.4"),
        ("10.0.0.1", "9.9.9.9, 1.2.3.4, 5.5.5.5", " 2 ", "1.2.3.4"),
        ("10.0.0.1", "9.9.9.9", 2, "10.0.0.1"),
        ("10.0.0.1", "10.0.0.3,10.0.0.2", LAN, "10.0.0.3"),
        ("10.0.0.1", "9.9.9.9, unknown, 10.0.0.2", LAN, "10.0.0.2"),
        ("10.0.0.1", "9.9.9.9,", LAN, "10.0.0.1"),
        ("10.0.0.1", "[2001:db8::1]:443", "10.0.0.9/8, UNIX", "2001:db8::/56"),
        ("10.0.0.1", "::ffff:1.2.3.4:5001", LAN, "1.2.3.4"),
        ("::ffff:10.0.0.1", "1.2.3.4", LAN, "1.2.3.4"),
        ("10.0.0.1", "1.2.3.4", "::ffff:10.0.0.0/104", "1.2.3.4"),
        ("1.2.3.4", "9.9.9.9, 1.2.3.4", LAN, "1.2.3.4"),
        (None, "1.2.3.4", LAN, "unknown"),
        ("10.0.0.1", "1.2.3.4", "unix", "10.0.0.1"),
    ],
)
def test_client_ip(peer, chain, proxies, client):
    scope = asgi_scope(ip=peer, headers={"X-Forwarded-For": chain})
    assert client_ip(scope, trusted_proxies=proxies) == client


def test_the_ipv6_prefix():
    assert client_ip({"REMOTE_ADDR": "2001:db8:0:1ff::1"}, ipv6_prefix=64) == "2001:db8:0:1ff::/64"


def test_a_peer_that_the_server_took_from_the_header_gets_no_hint(caplog):
    assert client_ip(asgi_scope(ip="10.1.1.1", headers={"X-Forwarded-For": "10.1.1.1"}))
    assert caplog.records == []


@pytest.mark.parametrize("value", [True, -1, 1.5, "proxy.example", ["0.0.0.0/0"], "10.0.0.0/33"])
def test_bad_proxies_change_nothing(value):
    configure(trusted_proxies=1)
    with pytest.raises((TypeError, ValueError), match="trusted_proxies"):
        configure(trusted_proxies=value)
    assert client_ip(asgi_scope(headers={"X-Forwarded-For": "1.2.3.4"})) == "1.2.3.4"


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        ("/", ["/", "", "//"], ["/a"]),
        ("/login/", ["/login", "/login/", "//login", "/login\n"], ["/logins", "/login/a"]),
        ("/a.b", ["/a.b"], ["/axb"]),
        ("/users/{id}/x", ["/users/1/x"], ["/users/x", "/users/1/2/x"]),
        ("/users/<int:id>", ["/users/1"], ["/users/", "/users/1/2"]),
        ("/static/*", ["/static", "/static/a/b\nc"], ["/statics"]),
        ("/files/{rest:path}", ["/files/a/b"], ["/file"]),
    ],
)
def test_paths(pattern, matches, misses):
    paths = Paths("paths", [pattern])
    assert [path for path in matches + misses if paths.find(path)] == matches


@pytest.mark.parametrize("pattern", ["/a*", "/*/a", "/a?b=1", "/{a}.{b}"])
def test_a_pattern_that_cannot_be_read_is_an_error(pattern):
    with pytest.raises(ValueError, match="cannot read"):
        Paths("paths", [pattern])


def test_the_cache_of_chosen_limiters_is_bounded_and_forgets_no_usage(clock):
    choices = Choices(Placement("plans"), lambda limiter: None)
    count = 2 * _MOST_CHOICES + 1
    for amount in range(1, count + 1):
        assert choices.limiter_for(f"{amount}/minute").hit().remaining == 0
    assert len(choices._known) <= _MOST_CHOICES
