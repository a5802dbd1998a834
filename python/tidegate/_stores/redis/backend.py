"""A Redis store's work in one process: calls as commands, and replies as decisions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from struct import pack

from ..._base.driver import BLOCKING, Driver
from ..._native import Call, Message, Op, Part, real_nanos
from ..breaker import Failure
from ..keeper import ensure_keeper
from ..migrations.redis_1 import Mover
from ..remote import Reply, Split
from .catalogue import Catalogue
from .endpoint import Endpoint
from .failures import REDIRECTED
from .keys import name_of
from .pipeline import Pipelines
from .scripts import Command, script_for
from .settings import RedisSettings
from .shards import Shards
from .transport import MOST_UNDER_WAY, Transport


class _CallCommand(Command):
    """The command for one call. `conclude` or `abandon` must follow."""

    __slots__ = ("_message", "_turn")

    def __init__(self, call: Call, skew: int, renews: bool = False) -> None:
        message = self._message = Message(call, renews, skew)
        names, terms = [*map(name_of, call.parts)], message.terms
        if call.holds_permits:
            ensure_keeper()
        turn = self._turn = call.takes and call.turn and not call.turn.is_set_aside and call.turn
        if turn:
            names += [name + b":turn" for name in names]
            waited_ms = (real_nanos() - turn.since) / 1e6
            terms.append(
                pack("<Qdd", call.parts[0].budget.table.pool.host_mark, turn.priority, waited_ms)
            )
        Command.__init__(self, script_for(message.twins, bool(turn)), names, terms, call.decides)

    def conclude(self) -> Reply:
        reply: bytes | Failure = self.reply
        if not isinstance(reply, bytes):
            self.abandon()
            if reply is REDIRECTED and self._turn:
                self._turn.is_set_aside = True  # Its key would make two of one.
            return Split(id) if reply is REDIRECTED else reply._replace(maybe_ran=self.is_sent)
        if self._turn:
            self._turn.claims, reply = self._turn.claims + reply[0], reply[1:]
        return self._message.delivered(reply)

    def abandon(self, *, cancelled: bool = False) -> None:
        if cancelled and hasattr(self, "future") and not self.future.get_loop().is_closed():
            self.future.cancel()
        self._message.undelivered(cancelled or self.is_sent, cancelled)


class RedisBackend:
    def __init__(
        self, endpoint: Endpoint, settings: RedisSettings, on_recovery: Callable[[], None]
    ) -> None:
        self._transport = Transport(endpoint, settings, on_recovery)
        self._node_for = self._transport.topology.node_for
        self._pipelines = Pipelines(self._transport)
        self._shards = Shards(settings, endpoint.kind)
        self._mover = Mover(settings, self._transport.topology, self._shards)
        self._send = partial(_send, self._transport, self._pipelines)
        self.catalogue = Catalogue(settings, self._transport, self._shards, self._send)

    async def decide(self, driver: Driver, call: Call) -> Reply:
        parts = call.parts
        if self._mover.is_needed or self._shards.may_split(parts):
            return (await self.take_many(driver, [call]))[0]
        command = _CallCommand(call, self.catalogue.skew)
        try:
            node = self._node_for(command.names[0])
            if driver is BLOCKING:
                self._transport.ask_node(node, [command])
            else:
                await self._pipelines.ask(command, node)
            return command.conclude()
        except BaseException:
            command.abandon(cancelled=True)
            raise

    async def take_many(self, driver: Driver, calls: Sequence[Call]) -> list[Reply]:
        send = partial(self._send, driver)
        if any(len(call.parts) > 1 for call in calls):
            if failure := await self._shards.learn(send):
                return [failure] * len(calls)
            if any(self._shards.may_split(call.parts) for call in calls):
                return [Split(self._shards.group_of)] * len(calls)
        parts = [part for call in calls for part in call.parts]
        await self._mover.move(send, parts)
        commands = [_CallCommand(call, self.catalogue.skew) for call in calls]
        await send(commands)
        return [*map(_CallCommand.conclude, commands)]

    async def change(self, driver: Driver, call: Call) -> dict[Part, Failure]:
        """Each part is a script. Permits that are given back have cost 0: the book has the news."""
        if call.op != Op.REVOKE:
            await self._mover.move(partial(self._send, driver), call.parts, call.op == Op.RESET)
        parts = [part for part in call.parts if part.cost or part.budget.policy.holds_permits]
        commands = [_CallCommand(call.replace(parts=[part]), self.catalogue.skew) for part in parts]
        await self._send(driver, commands)
        answers = zip(parts, [command.conclude() for command in commands], strict=True)
        return {part: answer for part, answer in answers if isinstance(answer, Failure)}

    def is_down(self, call: Call) -> bool:
        return any(self._node_for(name_of(part)).breaker.outage for part in call.parts)

    def tell(self, calls: Sequence[Call], *, quietly: bool) -> list[bool]:
        commands = [_CallCommand(call, 0, True) for call in calls]
        self._transport.ask(commands, quietly=quietly)
        told = [isinstance(command.conclude(), list) for command in commands]
        for call in calls:
            call.wake_waiters()
        return told

    def close(self) -> None:
        self._transport.close()
        self._pipelines.close()


async def _send(
    transport: Transport, pipelines: Pipelines, driver: Driver, commands: Sequence[Command]
) -> None:
    futures = []
    try:
        if driver is BLOCKING:
            return transport.ask(commands)
        # In steps, so that no command overtakes many that are being redirected.
        for start in range(0, len(commands), MOST_UNDER_WAY):
            batches = transport.topology.batches(commands[start : start + MOST_UNDER_WAY])
            futures = [pipelines.ask(it, node) for node, batch in batches for it in batch]
            for future in futures:
                await future
    except BaseException:
        for future in futures:
            if not future.get_loop().is_closed():
                future.cancel()
        for command in commands:
            command.abandon(cancelled=True)
        raise
