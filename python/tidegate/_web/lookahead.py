"""Finds out whether an ASGI client has hung up, without taking its messages from the app."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

#: A request's body, and then the disconnect.
_MOST_MESSAGES = 2
#: Turns of the loop that a message which is already there may take to come through other layers.
_TURNS = 5


class Lookahead:
    """A `receive`."""

    def __init__(self, receive: Callable[[], Awaitable[Any]]) -> None:
        self._receive = receive
        self._ahead: deque[asyncio.Future[Any]] = deque()

    async def finds_disconnect(self) -> bool:
        for _ in range(_MOST_MESSAGES):
            self._ahead.append(reading := asyncio.ensure_future(self._receive()))
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            if not reading.done() or reading.exception():
                return False
            if reading.result()["type"] == "http.disconnect":
                return True
        return False

    async def __call__(self) -> Any:
        if not self._ahead:
            return await self._receive()
        # Apps cancel a `receive` to poll it, and the message must then keep.
        message = await asyncio.shield(self._ahead[0])
        self._ahead.popleft()
        return message
