"""Response bodies that hold a request's permits until they end."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Self

from .._base.driver import AWAITING, BLOCKING, finish
from .transaction import Transaction


class HeldBody:
    """Releases at the last byte, an error or `close`, whichever is first."""

    def __init__(
        self, chunks: Iterable[bytes], transaction: Transaction, source: object = None
    ) -> None:
        self._chunks = iter(chunks)
        self._transaction = transaction
        self._source = chunks if source is None else source
        self._sent = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        try:
            chunk = next(self._chunks)
        except BaseException:
            self._release()
            raise
        self._sent += len(chunk)
        # Before the last bytes go, so that the client's next request finds the permit.
        if self._sent == self._transaction.body_length:
            self._release()
        return chunk

    def close(self) -> None:
        try:
            if close := getattr(self._source, "close", None):
                close()
        finally:
            self._release()

    def _release(self) -> None:
        finish(self._transaction.release(BLOCKING))


async def held_stream(
    chunks: AsyncIterable[bytes], transaction: Transaction
) -> AsyncIterator[bytes]:
    try:
        async for chunk in chunks:
            yield chunk
    finally:
        await transaction.release(AWAITING)
