"""Which node serves a key. redis-py does the discovery, always off the caller's thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from ..breaker import Breaker
from .connections import Connection
from .endpoint import Endpoint, host_text
from .failures import CONNECTION_ERRORS, REDIRECTED, Misdirected, failure_of
from .login import Host
from .node import Node
from .scripts import Command


class Topology:
    """One server at a fixed address."""

    def __init__(
        self, endpoint: Endpoint, timeout: float, breaker_for: Callable[[str], Breaker]
    ) -> None:
        self._endpoint, self._timeout, self._breaker_for = endpoint, timeout, breaker_for
        #: Whether its connections are `SocketConnection`s, which an event loop can use directly.
        self.has_own_sockets = endpoint.kind == "single" and endpoint.login.is_plain
        self._first = Node(breaker_for(str(endpoint)), self._connect)
        self._others: dict[Host, Node] = {}
        self._discovering = threading.Lock()

    def node_for(self, name: bytes) -> Node:
        return self._first

    def one_for_each_node(self, names: Iterable[bytes]) -> list[bytes]:
        """Empty while the nodes are not known."""
        return [next(iter(names))]

    def batches(self, commands: Sequence[Command]) -> Iterable[tuple[Node, list[Command]]]:
        """Those of one key stay together and in order, even if the slots change meanwhile."""
        nodes: dict[bytes, Node] = {}
        batches: dict[Node, list[Command]] = {}
        for command in commands:
            node = nodes.setdefault(command.names[0], self.node_for(command.names[0]))
            batches.setdefault(node, []).append(command)
        return batches.items()

    def redirect(self, command: Command) -> object:
        """Send a command that a node has turned away to where it belongs, and return the reply."""
        raise Misdirected("it is a node of a cluster: use redis+cluster:// or a RedisCluster")

    def refresh(self) -> None:
        """Look again after a failure. May block, and never raises."""

    def close(self) -> None:
        for node in (self._first, *self._others.values()):
            node.breaker.close()
            node.start_new_era()

    def _connect(self) -> Connection:
        login, host = self._endpoint.login, next(iter(self._endpoint.hosts), None)
        # A stopped server removes its socket, whereas a missing certificate is a mistake.
        if not host and not os.path.exists(login.keywords["path"]):
            raise ConnectionRefusedError("its socket is not there")
        return (login.open_socket if login.is_plain else login.open_client)(host, self._timeout)


class Sentinels(Topology):
    """Each new connection goes to the primary that the sentinels name at that moment."""

    _primary: Host | None = None

    @cached_property
    def _manager(self) -> Any:
        login, manager = self._endpoint.sentinel_login, redis.Sentinel([])
        assert login
        keywords = login.for_client(self._timeout)
        pools = (
            redis.ConnectionPool(login.connection_class, host=host, port=port, **keywords)
            for host, port in self._endpoint.hosts
        )
        vars(manager).update(
            self._endpoint.discovery, sentinels=[*map(redis.Redis.from_pool, pools)]
        )
        return manager

    def _connect(self) -> Connection:
        try:
            primary = self._manager.discover_master(self._endpoint.service)
        except MasterNotFoundError:
            raise self._why_not_found() from None
        finally:
            for sentinel in self._manager.sentinels:
                sentinel.connection_pool.disconnect(inuse_connections=False)
        if primary != self._primary:
            self._primary = primary
            self._first.start_new_era()
        return self._endpoint.login.open_client(primary, self._timeout)

    def _why_not_found(self) -> Exception:
        """redis-py raises one error for a failover, a wrong password and a wrong service."""
        service = self._endpoint.service
        errors: list[Exception] = []
        for sentinel in self._manager.sentinels:
            try:
                if service in sentinel.sentinel_masters():
                    return ConnectionError(f"the sentinels know of no working primary {service!r}")
                errors.append(Misdirected(f"the sentinels do not watch a service {service!r}"))
            except redis.RedisError as error:
                errors.append(error)
        return min(errors, key=lambda error: failure_of(error).is_outage)


def _select(database: int, connection: Any) -> None:
    connection.send_command("SELECT", database)
    connection.read_response()


class _ScriptsOnlyCluster(redis.RedisCluster):
    def command(self, *_: Any, **__: Any) -> Any:
        """A script names its keys, so the table of commands, and the right to read it, can go."""
        return {}


class Cluster(Topology):
    """`_first` stands for the slots whose owner is not known, and connects to any node."""

    _client: Any = None

    def one_for_each_node(self, names: Iterable[bytes]) -> list[bytes]:
        by_node = {self.node_for(name): name for name in names} if self._client else {}
        return [] if self._first in by_node else [*by_node.values()]

    def redirect(self, command: Command) -> object:
        if len(command.names) > 1:
            return REDIRECTED  # redis-py would sleep until all the keys are on one node.
        _, source, _, *rest = command.words(None)
        return self._client.execute_command("EVAL", source, 1, *rest)

    def refresh(self) -> None:
        with self._discovering, suppress(*CONNECTION_ERRORS):
            self._discover()

    def close(self) -> None:
        super().close()
        if self._client:
            self._client.close()

    def node_for(self, name: bytes) -> Node:
        try:
            owner = self._client and self._client.get_node_from_key(name)
        except redis.exceptions.SlotNotCoveredError:
            owner = None
        if not owner:
            return self._first
        if (host := (owner.host, owner.port)) not in self._others:
            breaker = self._breaker_for(f"{host_text(host)} of {self._endpoint}")
            connect = partial(self._endpoint.login.open_client, host, self._timeout)
            self._others.setdefault(host, Node(breaker, connect))
        return self._others[host]

    def _connect(self) -> Connection:
        with self._discovering:
            if not self._client:
                self._discover()
        for node in self._client.get_primaries():
            with suppress(redis.ConnectionError, redis.TimeoutError):
                return self._endpoint.login.open_client((node.host, node.port), self._timeout)
        raise ConnectionError("no node of the cluster answers")

    def _discover(self) -> None:
        login, earlier = self._endpoint.login, self._client
        known = [(node.host, node.port) for node in earlier.get_nodes()] if earlier else []
        keywords = login.for_client(self._timeout)
        # Valkey's clusters have databases, which redis-py's client refuses to be told of.
        if database := keywords.pop("db", 0):
            keywords["redis_connect_func"] = partial(_select, database)
        try:
            self._client = _ScriptsOnlyCluster(
                startup_nodes=[ClusterNode(*host) for host in {*self._endpoint.hosts, *known}],  # type: ignore[no-untyped-call]
                # Before 8.2, it takes a connection class only along with a URL.
                url=f"redis://{host_text(self._endpoint.hosts[0])}",
                require_full_coverage=False,
                retry=Retry(NoBackoff(), 0),
                connection_class=login.connection_class,
                **keywords,
                **self._endpoint.discovery,
            )
        except IndexError:  # How redis-py meets a cluster with no slots assigned.
            raise ConnectionError("no node of the cluster serves any slot") from None
        if earlier:
            earlier.close()


TOPOLOGIES = {"single": Topology, "sentinel": Sentinels, "cluster": Cluster}
