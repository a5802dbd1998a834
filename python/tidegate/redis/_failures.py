"""Tells an outage, which `on_error` rides out, from a mistake, which is always raised."""

from __future__ import annotations

import re
import ssl
from typing import NamedTuple

import hiredis
from redis import exceptions

# Before Redis 7 an error inside a script is wrapped in other text. redis-py strips some codes.
_PASSING_REPLY = re.compile(
    r"\b(LOADING|BUSY|OOM|READONLY|MASTERDOWN|CLUSTERDOWN|MISCONF|NOREPLICAS|TRYAGAIN|NOSCRIPT"
    r"|MOVED|ASK)\b|max number of clients"
)
_PASSING_ERRORS = (
    OSError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterDownError,
)
_LOST_TLS = (ssl.SSLEOFError, ssl.SSLSyscallError, ssl.SSLZeroReturnError)
_MISTAKES = (
    exceptions.AuthenticationError,
    exceptions.AuthorizationError,
    ssl.SSLError,
    FileNotFoundError,  # A certificate: a missing unix socket arrives as a refusal.
)


class Failure(NamedTuple):
    """Why a command got no answer. The reason holds no password and no key."""

    reason: str
    is_outage: bool


class Misdirected(Exception):
    """The address leads to something other than what it claims."""


class CannotConnect(Exception):
    """Wraps its cause, which may be any error: connecting runs the user's credential provider."""


LINK_ERRORS = (OSError, hiredis.ProtocolError, CannotConnect)
_WRAPPERS = (CannotConnect, exceptions.RedisClusterException, exceptions.ConnectionError)

#: The keys of one script are on two nodes while their slot moves. Nothing has run.
SLOT_IS_SPLIT = Failure("a cluster slot is moving", is_outage=True)


def failure_of(error: BaseException) -> Failure:
    while isinstance(error, _WRAPPERS) and error.__cause__:
        error = error.__cause__
    # An unknown command's error quotes its arguments.
    reason = str(error).partition(", with args")[0] or type(error).__name__
    if isinstance(error, hiredis.ProtocolError | exceptions.InvalidResponse):
        return Failure("what answers there is not Redis", is_outage=False)
    if isinstance(error, _PASSING_ERRORS):
        return Failure(reason, isinstance(error, _LOST_TLS) or not isinstance(error, _MISTAKES))
    return Failure(reason, _PASSING_REPLY.search(reason) is not None)
