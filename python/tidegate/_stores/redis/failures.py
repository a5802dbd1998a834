"""Tells an outage, which `on_error` rides out, from a mistake, which is always raised.

Proxies and other servers have errors of their own, so whatever is not a known mistake is an outage.
"""

from __future__ import annotations

import re
import ssl

import hiredis
from redis import exceptions

from ..breaker import Failure

# Before Redis 7 an error inside a script is wrapped in other text.
_MISTAKEN_REPLY = re.compile(
    r"\b(NOAUTH|WRONGPASS|NOPERM|WRONGTYPE)\b|no permissions|can't (access|run this)|ACL failure"
    r"|unknown (sub)?command|DB index|SELECT is not allowed|without any password|invalid password"
    r"|unauthenticated"
    r"|cluster (mode|support) (is )?(not enabled|disabled)|unexpected keyword argument",
    re.IGNORECASE,
)
_REDIRECTION = re.compile("MOVED|ASK|TRYAGAIN|(ERR )?CROSSSLOT")
_REDIRECTIONS = (exceptions.AskError, exceptions.TryAgainError, exceptions.ClusterCrossSlotError)
_LOST_TLS = (ssl.SSLEOFError, ssl.SSLSyscallError, ssl.SSLZeroReturnError)
_MISTAKES = (
    exceptions.AuthenticationError,
    exceptions.AuthorizationError,
    exceptions.NoPermissionError,
    exceptions.DataError,
    ssl.SSLError,
    FileNotFoundError,  # A certificate: a missing unix socket arrives as a refusal.
)


class Misdirected(Exception):
    """The address leads to something other than what it claims."""


class CannotConnect(Exception):
    """Wraps its cause, which may be any error: connecting runs the user's credential provider."""


CONNECTION_ERRORS = (
    OSError,
    hiredis.ProtocolError,
    CannotConnect,
    exceptions.RedisError,
    exceptions.RedisClusterException,
)
_WRAPPERS = (CannotConnect, exceptions.RedisClusterException, exceptions.ConnectionError)

#: A script with several keys has not run, because their slot is moving or has moved.
REDIRECTED = Failure("a cluster slot is moving", is_outage=True)


def is_redirection(error: object) -> bool:
    return isinstance(error, _REDIRECTIONS) or bool(_REDIRECTION.match(str(error)))


def is_unknown_script(error: object) -> bool:
    return isinstance(error, exceptions.NoScriptError) or str(error).startswith("NOSCRIPT")


def failure_of(error: BaseException) -> Failure:
    while isinstance(error, _WRAPPERS) and error.__cause__:
        error = error.__cause__
    # An unknown command's error quotes its arguments.
    reason = str(error).partition(", with args")[0] or type(error).__name__
    if isinstance(error, hiredis.ProtocolError | exceptions.InvalidResponse):
        return Failure("what answers there is not Redis", is_outage=False)
    is_mistake = isinstance(error, (Misdirected, *_MISTAKES)) or _MISTAKEN_REPLY.search(reason)
    return Failure(reason, isinstance(error, _LOST_TLS) or not is_mistake)
