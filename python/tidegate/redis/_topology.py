"""Which node serves a key. redis-py does the discovery, always off the caller's thread."""

from __future__ import annotations

import threading
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import redis
from redis.cluster import ClusterNode, NodesManager
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import RedisClusterException
from redis.sentinel import MasterNotFoundError

from ._address import host_text
from ._failures import Misdirected, failure_of
from ._node import Node

if TYPE_CHECKING:
    from collections.abc import Iterable

    from ._address import Address, Host
    from ._scripts import Command


class Topology:
    """One server at a fixed address."""

    #: The node that serves every key, unless this is a cluster.
    only_node: Node | None

    def __init__(self, address: Address, timeout: float) -> None:
        self._address = address
        self._timeout = timeout
        self._first = self.only_node = Node(str(address), self._connect)

    def nodes(self) -> list[Node]:
        return [self._first]

    def node_for(self, name: bytes) -> Node:
        return self._first

    def batches(self, commands: Iterable[Command]) -> dict[Node, list[Command]]:
        """Those of one key stay together and in order, even if the slots change meanwhile."""
        nodes: dict[bytes, Node] = {}
        batches: dict[Node, list[Command]] = {}
        for command in commands:
            node = nodes.setdefault(command.name, self.node_for(command.name))
            batches.setdefault(node, []).append(command)
        return batches

    def redirected(self, slot: int, host: Host, *, for_good: bool) -> Node:
        """The node that a MOVED or ASK reply names."""
        raise Misdirected("it is a node of a cluster: use redis+cluster:// or a RedisCluster")

    def refresh(self) -> None:
        """Look again after a failure. May block, and never raises."""

    def _connect(self) -> Any:
        return self._connect_to(self._address.hosts[0] if self._address.hosts else None)

    def _connect_to(self, host: Host | None) -> Any:
        login = self._address.login
        where = {"host": host[0], "port": host[1]} if host else {}
        connection = login.connection_class(**where, **login.timed(self._timeout))
        try:
            connection.connect()
        except redis.ConnectionError as error:
            # A stopped server removes its socket, whereas a missing certificate is a mistake.
            if not host and isinstance(error.__cause__, FileNotFoundError):
                raise ConnectionRefusedError(str(error)) from None
            raise
        return connection


class Sentinels(Topology):
    """Each new connection goes to the primary that the sentinels name at that moment."""

    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(address, timeout)
        self._hosts = address.hosts
        self._primary: Host | None = None

    def _connect(self) -> Any:
        primary = self._discover()
        if primary != self._primary:
            self._primary = primary
            self._first.start_new_era()
        return self._connect_to(primary)

    def _discover(self) -> Host:
        address, login = self._address, self._address.sentinel_login
        assert login
        keywords = login.timed(self._timeout)
        hosts = {
            redis.Redis.from_pool(
                redis.ConnectionPool(login.connection_class, host=host[0], port=host[1], **keywords)
            ): host
            for host in self._hosts
        }
        with redis.Sentinel([], **address.discovery) as manager:
            manager.sentinels = list(hosts)
            try:
                name, port = manager.discover_master(address.service)
            except MasterNotFoundError:
                raise self._why_not_found(manager.sentinels) from None
            # redis-py has put the one that answered first.
            self._hosts = [hosts[sentinel] for sentinel in manager.sentinels]
        return name, port

    def _why_not_found(self, sentinels: list[Any]) -> Exception:
        """redis-py raises one error for a failover, a wrong password and a wrong service."""
        service = self._address.service
        errors: list[Exception] = []
        for sentinel in sentinels:
            try:
                if service in sentinel.sentinel_masters():
                    return ConnectionError(f"the sentinels know of no working primary {service!r}")
                errors.append(Misdirected(f"the sentinels do not watch a service {service!r}"))
            except redis.RedisError as error:
                errors.append(error)
        return min(errors, key=lambda error: failure_of(error).is_outage)


class Cluster(Topology):
    """Until the slots are known, `_first` stands for the cluster and connects to any node."""

    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(address, timeout)
        self.only_node = None
        self._slots = [self._first] * REDIS_CLUSTER_HASH_SLOTS
        self._nodes: dict[Host, Node] = {}
        self._primaries: list[Host] = []
        self._discovering = threading.Lock()

    def nodes(self) -> list[Node]:
        return [self._first, *self._nodes.values()]

    def node_for(self, name: bytes) -> Node:
        return self._slots[key_slot(name)]

    def redirected(self, slot: int, host: Host, *, for_good: bool) -> Node:
        remap = self._address.discovery.get("address_remap")
        # A node that does not know its address sends an empty one.
        host = host[0] or self._address.hosts[0][0], host[1]
        node = self._node_at(remap(host) if remap else host)
        if for_good:
            self._slots[slot] = node
        return node

    def refresh(self) -> None:
        with self._discovering, suppress(RedisClusterException, redis.RedisError, OSError):
            self._discover()

    def _node_at(self, host: Host) -> Node:
        label = f"{host_text(host)} of {self._address}"
        return self._nodes.get(host) or self._nodes.setdefault(
            host, Node(label, lambda: self._connect_to(host))
        )

    def _connect(self) -> Any:
        with self._discovering:
            if not self._primaries:
                self._discover()
        if not self._primaries:
            raise ConnectionError("no node of the cluster serves any slot")
        *others, last = self._primaries
        for host in others:
            with suppress(redis.ConnectionError, redis.TimeoutError):
                return self._connect_to(host)
        return self._connect_to(last)

    def _discover(self) -> None:
        login = self._address.login
        seeds = dict.fromkeys([*self._address.hosts, *self._nodes])
        try:
            manager = NodesManager(
                [ClusterNode(*host) for host in seeds],  # type: ignore[no-untyped-call]
                connection_class=login.connection_class,
                **login.timed(self._timeout),
                **self._address.discovery,
            )
        except IndexError:  # How redis-py meets a cluster with no slots assigned.
            return
        with closing(manager):
            owners = {slot: nodes[0] for slot, nodes in manager.slots_cache.items()}
            hosts = {owner.name: (owner.host, owner.port) for owner in owners.values()}
        nodes = {name: self._node_at(host) for name, host in hosts.items()}
        for slot, owner in owners.items():
            self._slots[slot] = nodes[owner.name]
        self._primaries = list(hosts.values())


def topology_of(address: Address, timeout: float) -> Topology:
    kinds = {"single": Topology, "sentinel": Sentinels, "cluster": Cluster}
    return kinds[address.kind](address, timeout)
