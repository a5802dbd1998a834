"""Gets commands to Redis and their replies back, blocking the caller's thread.

A command is sent again only after a reply which says that its script did not run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

from ..breaker import Breaker, Failure
from .endpoint import Endpoint
from .failures import CONNECTION_ERRORS, Misdirected, failure_of, is_redirection, is_unknown_script
from .node import Node
from .scripts import Command, Script, packed, probe_beside
from .settings import RedisSettings
from .topology import TOPOLOGIES

#: Sent to one node at a time. Redis answers this many well within any usable timeout.
MOST_UNDER_WAY = 500


class Transport:
    """Its methods raise nothing of their own: each command ends with bytes or a `Failure`."""

    def __init__(
        self, endpoint: Endpoint, settings: RedisSettings, on_recovery: Callable[[], None]
    ) -> None:
        def breaker_for(label: str) -> Breaker:
            return Breaker(f"Redis at {label}", settings.on_error, on_recovery)

        self.timeout = settings.timeout
        self.topology = TOPOLOGIES[endpoint.kind](endpoint, settings.timeout, breaker_for)
        self.close = self.topology.close

    def ask(self, commands: Sequence[Command], *, quietly: bool = False) -> None:
        """`quietly` goes past the breaker, and does not trip it."""
        for node, batch in self.topology.batches(commands):
            for start in range(0, len(batch), MOST_UNDER_WAY):
                self.ask_node(node, batch[start : start + MOST_UNDER_WAY], quietly)

    def ask_node(self, node: Node, commands: Sequence[Command], quietly: bool = False) -> None:
        """Send the commands that have no reply yet, and deal with the errors among the replies."""
        deadline = monotonic() + self.timeout
        # Behind a proxy, any shard may be the one that lacks a script.
        for known, is_last_try in ((node.scripts, False), (None, False), (None, True)):
            if unsent := [command for command in commands if command.reply is None]:
                self._exchange(node, unsent, known, deadline - monotonic(), quietly)
            commands = [it for it in commands if type(it.reply) not in (bytes, Failure)]
            if not commands:
                return
            for command in commands:
                if is_unknown_script(command.reply) and not is_last_try:
                    command.reply, command.is_sent = None, False
                else:
                    self._follow_up(node, command, quietly)

    def fail(
        self,
        node: Node,
        era: int,
        commands: Sequence[Command],
        error: BaseException,
        quietly: bool = False,
    ) -> None:
        """A failure from an era that is already over says nothing of the node."""
        failure = failure_of(error)
        for command in commands:
            command.reply = failure
        if failure.is_outage and commands and not quietly and era == node.era:
            node.start_new_era()
            node.breaker.trip(failure, partial(self._probe, commands[-1].names[0]))

    def _follow_up(self, node: Node, command: Command, quietly: bool) -> None:
        error = command.reply
        if is_redirection(error):
            command.is_sent = False
            try:
                command.reply = node.breaker.outage or self.topology.redirect(command)
                return
            except (Misdirected, *CONNECTION_ERRORS) as redirection_error:
                error = redirection_error
        self.fail(node, node.era, [command], error, quietly)

    def _exchange(
        self,
        node: Node,
        commands: list[Command],
        known: set[Script] | None,
        seconds: float,
        quietly: bool,
    ) -> None:
        if (outage := node.breaker.outage) and not quietly:
            for command in commands:
                command.reply = outage
            return
        connection = None
        try:
            if not (connection := node.idle_connection()):
                connection, seconds = node.wait_for_connection(seconds)
            replies = connection.exchange(packed(commands, known), len(commands), seconds)
            for command, reply in zip(commands, replies, strict=True):
                command.reply = reply
        except BaseException as error:
            if connection:
                connection.close()
                node.disown(connection)
            if not isinstance(error, CONNECTION_ERRORS) or (
                type(error) is TimeoutError and error.errno is None
            ):
                raise  # From a signal handler, such as a task's time limit.
            unanswered = [command for command in commands if type(command.reply) is not bytes]
            self.fail(node, (connection or node).era, unanswered, error, quietly)
        else:
            node.breaker.has_answered = True
            node.give_back(connection)

    def _probe(self, name: bytes) -> object:
        self.topology.refresh()
        probe = probe_beside(name)
        node = self.topology.node_for(name)
        self.ask_node(node, [probe], quietly=True)
        if type(probe.reply) is not bytes:
            node.start_new_era()  # The name may lead elsewhere by now.
        return probe.reply
