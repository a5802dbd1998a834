"""Gets commands to Redis and their replies back, blocking the caller's thread.

A command is sent again only after a reply which says that its script did not run.
"""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from ._breaker import Breaker
from ._failures import LINK_ERRORS, SLOT_IS_SPLIT, Failure, Misdirected, failure_of
from ._scripts import asking, packed, probe_beside
from ._topology import topology_of

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from ._address import Address
    from ._node import Node
    from ._options import Options
    from ._scripts import Command, Script

#: Sent to one node at a time. Redis answers this many well within any usable timeout.
MOST_UNDER_WAY = 500
_MOST_RESENDS = 5


class Transport:
    """Its methods raise nothing of their own: each command ends with bytes or a `Failure`."""

    def __init__(self, address: Address, options: Options, on_recovery: Callable[[], None]) -> None:
        self.timeout = options.timeout
        self.topology = topology_of(address, options.timeout)
        self._breaker = Breaker(options.on_error, self._probe, on_recovery)

    def ask(self, command: Command, *, quietly: bool = False) -> None:
        """`quietly` goes past the breaker, and does not trip it."""
        node = self.topology.only_node or self.topology.node_for(command.name)
        now = monotonic()
        self._exchange(node, (command,), node.scripts, self.timeout, quietly)
        if type(command.reply) is not bytes:
            self.follow_up(node, (command,), now + self.timeout, quietly)

    def ask_many(self, commands: Sequence[Command], *, quietly: bool = False) -> None:
        for node, batch in self.topology.batches(commands).items():
            for start in range(0, len(batch), MOST_UNDER_WAY):
                some, deadline = batch[start : start + MOST_UNDER_WAY], monotonic() + self.timeout
                self._exchange(node, some, node.scripts, self.timeout, quietly)
                self.follow_up(node, some, deadline, quietly)

    def follow_up(
        self,
        node: Node,
        commands: Sequence[Command],
        deadline: float,
        quietly: bool = False,
        resends: int = _MOST_RESENDS,
    ) -> None:
        """Deal with the errors among a node's replies."""
        batches: dict[Node, list[Command]] = {}
        for command in commands:
            error = command.reply
            if isinstance(error, bytes | Failure):
                continue
            code, _, rest = str(error).partition(" ")
            try:
                if code == "TRYAGAIN":
                    command.reply = SLOT_IS_SPLIT
                elif code == "NOSCRIPT" and resends:
                    # In a cluster, it may have come here by ASK.
                    again = [command] if self.topology.only_node else [asking(), command]
                    batches.setdefault(node, []).extend(again)
                elif code in ("MOVED", "ASK", "CROSSSLOT") and resends:
                    target = self._redirected(code, rest)
                    again = [asking(), command] if code == "ASK" else [command]
                    batches.setdefault(target, []).extend(again)
                else:
                    self.fail(node, node.era, [command], error, quietly)
                    continue
                command.sent_at = 0
            except Misdirected as mistake:
                self.fail(node, node.era, [command], mistake, quietly)
        for target, batch in batches.items():
            known = set() if target is node else target.scripts
            self._exchange(target, batch, known, deadline - monotonic(), quietly)
            batch = [command for command in batch if command.name]
            self.follow_up(target, batch, deadline, quietly, resends - 1)

    def fail(
        self,
        node: Node,
        era: int,
        commands: Sequence[Command],
        error: BaseException,
        quietly: bool = False,
    ) -> None:
        failure = failure_of(error)
        for command in commands:
            command.reply = failure
        if failure.is_outage and commands and not quietly:
            self._breaker.trip(node, era, failure, commands[-1].name)

    def close(self) -> None:
        self._breaker.close()
        for node in self.topology.nodes():
            node.start_new_era()

    def _exchange(
        self,
        node: Node,
        commands: Sequence[Command],
        known: set[Script],
        seconds: float,
        quietly: bool,
    ) -> None:
        if (outage := node.outage) and not quietly:
            for command in commands:
                command.reply = outage
            return
        link = None
        try:
            if not (link := node.idle_link()):
                link, seconds = node.wait_for_link(seconds)
            link.exchange(packed(commands, known, monotonic()), commands, seconds)
        except BaseException as error:
            if link:
                link.close()
                node.disown(link)
            if not isinstance(error, LINK_ERRORS) or (
                type(error) is TimeoutError and error.errno is None
            ):
                raise  # From a signal handler, such as a task's time limit.
            unanswered = [command for command in commands if type(command.reply) is not bytes]
            self.fail(node, (link or node).era, unanswered, error, quietly)
        else:
            node.has_answered = True
            node.give_back(link)

    def _redirected(self, code: str, rest: str) -> Node:
        # Only what is not known to be a cluster is sent keys of several slots, and that raises.
        slot, _, where = ("0 :0" if code == "CROSSSLOT" else rest).partition(" ")
        host, _, port = where.rpartition(":")
        return self.topology.redirected(int(slot), (host, int(port)), for_good=code == "MOVED")

    def _probe(self, name: bytes) -> object:
        self.topology.refresh()
        probe = probe_beside(name)
        self.ask(probe, quietly=True)
        if type(probe.reply) is not bytes:
            self.topology.node_for(name).start_new_era()  # The name may lead elsewhere by now.
        return probe.reply
