"""A Redis store's work in one process: calls as commands, and replies as decisions."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from weakref import WeakValueDictionary

from redis.crc import key_slot

from ..._base.driver import BLOCKING, Driver
from ..._native import FOREVER, LUA_VERDICT_BYTES, Call, Op, Part
from ..breaker import Failure
from ..migrations.redis_1 import Mover
from ..remote import Reply, Split
from .catalogue import Catalogue
from .endpoint import Endpoint
from .failures import REDIRECTED
from .keys import name_of
from .leases import LeaseBook, Message
from .pipeline import Pipelines
from .scripts import Command, script_for
from .settings import RedisSettings
from .transport import MOST_UNDER_WAY, Transport

# Stores on one Redis share a book, so that one can release what another took.
_books: WeakValueDictionary[tuple[int, str], LeaseBook] = WeakValueDictionary()


def _slot_of(part: Part) -> int:
    return key_slot(name_of(part))


class _CallCommand(Command):
    """The command for one call. `conclude` or `abandon` must follow, once."""

    __slots__ = ("_book", "_call", "_messages")

    def __init__(self, book: LeaseBook, call: Call, renew: bool = False) -> None:
        self._book, self._call = book, call
        self._messages: list[Message] = []
        names, terms = [*map(name_of, call.parts)], call.lua_terms()
        for index, part in enumerate(call.parts) if call.holds_permits else ():
            if part.budget.policy.holds_permits:
                self._messages.append(book.write(names[index], call, part, renew=renew))
                terms[index] += self._messages[-1].records()
        Command.__init__(self, script_for(call.lua_numbers()), names, terms, call.decides)

    def conclude(self) -> Reply:
        reply: bytes | Failure = self.reply
        if not isinstance(reply, bytes):
            self.abandon()
            return Split(id) if reply is REDIRECTED else reply
        decisions = self._call.lua_decisions(reply, self._book.holder)
        for message in self._messages:
            lost = reply[len(decisions) * LUA_VERDICT_BYTES :]
            self._book.delivered(message, granted=all(decisions), lost=lost)
        return decisions

    def abandon(self, *, cancelled: bool = False) -> None:
        for message in self._messages:
            self._book.undelivered(message, maybe_sent=cancelled or self.is_sent)
            if cancelled:
                self._book.hurry()


class RedisBackend:
    def __init__(self, endpoint: Endpoint, settings: RedisSettings) -> None:
        self.book = _books.setdefault((os.getpid(), str(endpoint)), LeaseBook())
        self._is_cluster = endpoint.kind == "cluster"
        self._transport = Transport(endpoint, settings, self.book.renew_all)
        self._node_for = self._transport.topology.node_for
        self._pipelines = Pipelines(self._transport)
        self._catalogue = Catalogue(settings)
        self._mover = Mover(settings, self._transport.topology)

    async def decide(self, driver: Driver, call: Call) -> Reply:
        if self._is_cluster and _spans_slots(call):
            return Split(_slot_of)
        if self._mover.is_needed or self._catalogue.is_due(call.parts):
            return (await self.take_many(driver, [call]))[0]
        command = _CallCommand(self.book, call)
        node = self._node_for(command.names[0])
        try:
            if driver is BLOCKING:
                self._transport.ask_node(node, [command])
            else:
                await self._pipelines.ask(command, node)
        except BaseException:
            command.abandon(cancelled=True)
            raise
        return command.conclude()

    async def take_many(self, driver: Driver, calls: Sequence[Call]) -> list[Reply]:
        if self._is_cluster and any(map(_spans_slots, calls)):
            return [Split(_slot_of)] * len(calls)
        parts = [part for call in calls for part in call.parts]
        await self._mover.move(partial(self._send, driver), parts)
        commands = [_CallCommand(self.book, call) for call in calls]
        await self._send(driver, [*commands, *self._catalogue.renewals(parts)])
        return [*map(_CallCommand.conclude, commands)]

    async def change(self, driver: Driver, call: Call) -> dict[Part, Failure]:
        """Each part is a script. What is given back is queued before the first chance to cancel."""
        if call.op not in (Op.REVOKE, Op.RELEASE):
            await self._mover.move(partial(self._send, driver), call.parts, call.op == Op.RESET)
        with self.book.lock:
            if call.op == Op.RELEASE:
                self.check_held(call)
                call = call.replace(Op.REVOKE)
            parts = [part for part in call.parts if self._change_book(call, part)]
        commands = [_CallCommand(self.book, call.replace(parts=[part])) for part in parts]
        await self._send(driver, [*commands, *self._catalogue.renewals(parts)])
        answers = zip(parts, [command.conclude() for command in commands], strict=True)
        return {part: answer for part, answer in answers if isinstance(answer, Failure)}

    def check_held(self, call: Call) -> None:
        for part in call.parts:
            if self.book.held(name_of(part)) < part.cost:
                raise RuntimeError(
                    f"cannot release {part.cost}: "
                    "this process does not hold that many permits for the key"
                )

    def hold_in_outage(self, call: Call, part: Part) -> int:
        if part.cost:
            self.book.add_private(name_of(part), call, part)
        return self.book.holder

    def tell(self, calls: Sequence[Call], *, quietly: bool) -> list[bool]:
        """Send the book's news of each call's key, and say whether it arrived."""
        commands = [_CallCommand(self.book, call, renew=True) for call in calls]
        self._transport.ask(commands, quietly=quietly)
        told = [isinstance(command.conclude(), list) for command in commands]
        for call in calls:
            call.wake_waiters()
        return told

    def close(self) -> None:
        self._transport.close()
        self._pipelines.close()

    async def _send(self, driver: Driver, commands: Sequence[Command]) -> None:
        futures = []
        try:
            if driver is BLOCKING:
                return self._transport.ask(commands)
            # In steps, so that no command overtakes many that are being redirected.
            for start in range(0, len(commands), MOST_UNDER_WAY):
                batches = self._transport.topology.batches(commands[start : start + MOST_UNDER_WAY])
                futures = [self._pipelines.ask(it, node) for node, batch in batches for it in batch]
                for future in futures:
                    await future
        except BaseException:
            for future in futures:
                if not future.get_loop().is_closed():
                    future.cancel()
            for command in commands:
                command.abandon(cancelled=True)
            raise

    def _change_book(self, call: Call, part: Part) -> bool:
        """Do this process's share of a change, and say whether Redis has one."""
        if part.budget.policy.holds_permits and call.op in (Op.RESET, Op.REVOKE):
            if part.receipt not in (0, self.book.holder):
                return False
            self.book.give_back(name_of(part), FOREVER if call.op == Op.RESET else part.cost)
        return part.cost > 0


def _spans_slots(call: Call) -> bool:
    return len(call.parts) > 1 and len(set(map(_slot_of, call.parts))) > 1
