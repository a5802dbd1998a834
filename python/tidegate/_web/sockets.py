"""WebSockets: refusing a connection, and limits on the messages that a client sends."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from .._base.driver import AWAITING
from .._base.http_errors import DEFAULT_DETAIL
from .limit import Limit
from .limit_set import admit_all
from .transaction import Transaction

POLICY_VIOLATION = 1008
CLOSE = {"type": "websocket.close", "code": POLICY_VIOLATION, "reason": DEFAULT_DETAIL}


def can_deny(scope: Any) -> bool:
    """Whether the server can answer a handshake with an HTTP response of the app's choosing."""
    return "websocket.http.response" in (scope.get("extensions") or ())


def limit_messages(
    limits: list[Limit],
    scope: Any,
    request: Any,
    connection: Transaction,
    receive: Callable[[], Awaitable[Any]],
    send: Callable[[Any], Awaitable[None]],
    provided: Any = None,
) -> Callable[[], Awaitable[Any]]:
    """A `receive` that closes the socket at a refused message, and reports a disconnect."""

    async def receive_admitted() -> Any:
        message = await receive()
        if message["type"] != "websocket.receive":
            return message
        transaction = Transaction(connection.defaults)
        rest = admit_all(limits, AWAITING, scope, request, transaction, provided)
        if not rest or await rest:
            return message
        await send(dict(CLOSE))
        return {**CLOSE, "type": "websocket.disconnect"}

    return receive_admitted if limits else receive
