"""How to open a connection and log in."""

from __future__ import annotations

import socket
import ssl
from dataclasses import dataclass
from functools import lru_cache
from inspect import iscoroutinefunction, signature
from time import monotonic
from typing import Any

import hiredis
import redis
import redis.asyncio
from redis.sentinel import SentinelManagedConnection

from .connections import ClientConnection, SocketConnection

Host = tuple[str, int]

TLS_KEYWORDS = {it for it in signature(redis.SSLConnection).parameters if it.startswith("ssl_")}
LOGIN_KEYWORDS = {"db", "username", "password", "client_name"}
#: No `CLIENT SETINFO`. redis-py 7.2 renamed the keywords.
_ANONYMOUS = dict.fromkeys(
    ["driver_info"] if hasattr(redis, "DriverInfo") else ["lib_name", "lib_version"]
)
_HOOKS = {"credential_provider", "redis_connect_func"}
_TCP = {"socket_keepalive", "socket_keepalive_options", "socket_type"}
_PLAIN_CLASSES = (redis.Connection, redis.SSLConnection, redis.UnixDomainSocketConnection)
_PLAIN_TLS = "ca_certs ca_path ca_data certfile keyfile password cert_reqs check_hostname"
_PLAIN = {*LOGIN_KEYWORDS, "path", "socket_keepalive", *(f"ssl_{it}" for it in _PLAIN_TLS.split())}


@dataclass(frozen=True, repr=False, eq=False)
class Login:
    """A redis-py connection class and its keywords, apart from the host."""

    connection_class: type
    keywords: dict[str, Any]

    @classmethod
    def of(cls, connection_class: type, keywords: dict[str, Any]) -> Login:
        """Keeps what it takes to connect. An async or Sentinel class becomes its counterpart."""
        base: type
        if issubclass(connection_class, redis.SSLConnection | redis.asyncio.SSLConnection):
            base, wanted = redis.SSLConnection, _TCP | TLS_KEYWORDS
        elif "path" in keywords:
            base, wanted = redis.UnixDomainSocketConnection, {"path"}
        else:
            base, wanted = redis.Connection, _TCP
        if iscoroutinefunction(keywords.get("redis_connect_func")):
            raise ValueError("a client's redis_connect_func must not be async: give a sync client")
        is_own = issubclass(connection_class, base)
        if issubclass(connection_class, SentinelManagedConnection) or not is_own:
            connection_class = base
        # redis-py marks a keyword that was not given with a bare object, which would not pickle.
        given = {name for name, value in keywords.items() if type(value) is not object}
        kept = given & (wanted | LOGIN_KEYWORDS | _HOOKS)
        return cls(connection_class, {name: keywords[name] for name in kept})

    @property
    def is_secure(self) -> bool:
        return issubclass(self.connection_class, redis.SSLConnection)

    @property
    def is_plain(self) -> bool:
        """Whether `open_socket` does all that redis-py would."""
        used = {name for name, value in self.keywords.items() if value}
        return self.connection_class in _PLAIN_CLASSES and used <= _PLAIN

    def for_client(self, timeout: float) -> dict[str, Any]:
        """The keywords, for a connection that never retries and gets no pushed messages."""
        timeouts = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        return {**self.keywords, **timeouts, "protocol": 2, **_ANONYMOUS}

    def open_client(self, host: Host | None, timeout: float) -> ClientConnection:
        where = {"host": host[0], "port": host[1]} if host else {}
        return ClientConnection(self.connection_class(**where, **self.for_client(timeout)))

    def open_socket(self, host: Host | None, timeout: float) -> SocketConnection:
        option = self.keywords.get
        sock = socket.create_connection(host, timeout) if host else socket.socket(socket.AF_UNIX)
        with sock:
            sock.settimeout(timeout)
            if not host:
                sock.connect(option("path", ""))
            else:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            tls = host and self.is_secure and _tls_context(self, monotonic() // 60)
            own = tls.wrap_socket(sock, server_hostname=host[0]) if host and tls else sock.dup()
        connection, user = SocketConnection(own), filter(None, [option("username")])
        steps = {
            ("AUTH", *user, option("password") or ""): option("username") or option("password"),
            ("CLIENT", "SETNAME", option("client_name")): option("client_name"),
            ("SELECT", option("db")): option("db"),
        }
        data = [hiredis.pack_command(step) for step, is_needed in steps.items() if is_needed]
        for reply in connection.exchange(b"".join(data), len(data), timeout) if data else ():
            if isinstance(reply, Exception):
                connection.close()
                raise reply
        return connection


@lru_cache(maxsize=8)
def _tls_context(login: Login, minute: float) -> ssl.SSLContext:
    """Slow to make, and made again each minute so that renewed certificates are read."""
    option, context = login.keywords.get, ssl.create_default_context()
    demand = option("ssl_cert_reqs", "required") or "none"
    mode = ssl.VerifyMode[f"CERT_{demand.upper()}"] if isinstance(demand, str) else demand
    context.check_hostname = bool(mode and option("ssl_check_hostname", True))
    context.verify_mode = mode
    if certificate := option("ssl_certfile"):
        context.load_cert_chain(certificate, option("ssl_keyfile"), option("ssl_password"))
    if any(trusted := [*map(option, ("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data"))]):
        context.load_verify_locations(*trusted)
    return context
