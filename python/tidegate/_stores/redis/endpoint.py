"""Where Redis is and how to log in, from a URL or from the settings of a redis-py client."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import redis
import redis.asyncio
from redis.connection import URL_QUERY_ARGUMENT_PARSERS, parse_url
from redis.sentinel import SentinelConnectionPool

from .login import LOGIN_KEYWORDS, TLS_KEYWORDS, Host, Login

_SCHEME = re.compile(r"(?:redis|valkey)(s?)(?:\+(sentinel|cluster))?|(?:(?:redis|valkey)\+)?(unix)")
_FORMS = "redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://"
_STORE_OPTIONS = ("prefix", "timeout", "on_error", "lease", "prepay")
# A URL that other code uses too may set these. They have no bearing on a store's connections.
_IGNORED = {*URL_QUERY_ARGUMENT_PARSERS, "decode_responses", "encoding", "encoding_errors"}
_IGNORED |= {"client_class", "protocol", "parser_class", "pool_class"}


@dataclass(frozen=True, repr=False)
class Endpoint:
    kind: Literal["single", "sentinel", "cluster"]
    #: The server, the sentinels or some nodes of the cluster. Empty for a unix socket.
    hosts: list[Host]
    login: Login
    service: str = ""
    sentinel_login: Login | None = None
    #: The settings of redis-py's `Sentinel`, or keywords for its `RedisCluster`.
    discovery: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        """As a URL, without the user, the password or any option."""
        db = self.login.keywords.get("db") or 0
        if not self.hosts:
            return f"unix://{quote(self.login.keywords['path'])}?db={db}"
        secure = "s" if self.login.is_secure else ""
        hosts = ",".join(map(host_text, sorted(self.hosts)))
        path = {"single": f"/{db}", "sentinel": f"/{quote(self.service)}/{db}", "cluster": ""}
        path["cluster"] = f"/{db}" if db else ""
        kind = "" if self.kind == "single" else f"+{self.kind}"
        return f"redis{secure}{kind}://{hosts}{path[self.kind]}"


def host_text(host: Host) -> str:
    name, port = host
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def _bad_url(why: str) -> ValueError:
    """Never quotes the URL: if it is malformed, any part of it may be the password."""
    return ValueError(f"invalid Redis URL: {why}")


def from_url(url: str) -> tuple[Endpoint, dict[str, str]]:
    """The endpoint, and the store's own options that the URL sets."""
    scheme, separator, rest = url.strip().partition("://")
    form = _SCHEME.fullmatch(scheme.lower().removeprefix("async+"))
    if not form or not separator:
        raise _bad_url(f"it must start with {_FORMS}")
    secure, kind, unix = form.groups()
    authority, path, query = re.findall(r"^([^/?#]*)([^?]*)\??(.*)$", rest, re.DOTALL)[0]
    if "#" in rest or ("@" in path + query and "@" not in authority and not _is_value(path, query)):
        raise _bad_url("write any / ? or # in a password as %2F, %3F or %23")
    user, at, hosts = authority.rpartition("@")
    places = [_host(host, 26379 if kind == "sentinel" else 6379) for host in hosts.split(",")]

    options = {name.strip().lower(): value for name, value in parse_qsl(query, True)}
    own = {name: options.pop(name) for name in _STORE_OPTIONS if name in options}
    for_sentinels = {
        name: options.pop(f"sentinel_{name}", None)
        for name in ("username", "password")
        if kind == "sentinel"
    }
    keywords = _url_keywords(f"{user}{at}", options, secure=bool(secure))
    if unix:
        if hosts or not path:
            raise _bad_url("a socket's path must be absolute, as in unix:///run/redis.sock")
        login = Login.of(redis.UnixDomainSocketConnection, {**keywords, "path": unquote(path)})
        return Endpoint("single", [], login), own

    steps = [unquote(step) for step in path.split("/") if step]
    service = steps.pop(0) if kind == "sentinel" and steps else ""
    if kind == "sentinel" and not service:
        raise _bad_url("name the service, as in redis+sentinel://host:26379/mymaster")
    if len(steps) > 1 or not all(map(str.isdecimal, steps)):
        raise _bad_url("the database must be a number, as in redis://host:6379/0")
    keywords.setdefault("db", int(steps[0]) if steps else 0)
    if len(places) > 1 and not kind:
        raise _bad_url("several hosts need redis+sentinel:// or redis+cluster://")
    login = Login.of(redis.SSLConnection if secure else redis.Connection, keywords)
    if kind == "sentinel":
        theirs = Login.of(login.connection_class, {**keywords, **for_sentinels, "db": 0})
        return Endpoint("sentinel", places, login, service, theirs), own
    return Endpoint("cluster" if kind else "single", places, login), own


def _is_value(path: str, query: str) -> bool:
    """Whether an @ after the host is in an option's value, rather than after a cut password."""
    return "@" not in path and all("@" not in pair.split("=")[0] for pair in query.split("&"))


def _host(text: str, default_port: int) -> Host:
    try:
        parts = urlsplit(f"//{text.strip()}")
        return unquote(parts.hostname or "localhost"), parts.port or default_port
    except ValueError:
        raise _bad_url("a host must be a name or address, with a port up to 65535") from None


def _url_keywords(user: str, options: dict[str, str], *, secure: bool) -> dict[str, Any]:
    for name in options:
        if name in TLS_KEYWORDS and not secure:
            raise _bad_url(f"the option {name} needs rediss://")
        if name not in LOGIN_KEYWORDS | TLS_KEYWORDS | _IGNORED:
            known = ", ".join(_STORE_OPTIONS)
            raise _bad_url(f"{name!r} is not an option of the store ({known}) or of redis-py")
    if demand := options.get("ssl_cert_reqs"):
        options["ssl_cert_reqs"] = demand.lower().removeprefix("cert_")
        if options["ssl_cert_reqs"] not in ("required", "optional", "none"):
            raise _bad_url("ssl_cert_reqs must be required, optional or none")
    query = "&".join(f"{name}={quote(value)}" for name, value in options.items())
    try:
        keywords: dict[str, Any] = parse_url(f"redis://{user}?{query}")  # type: ignore[no-untyped-call]
    except ValueError as error:
        is_option = str(error).startswith("Invalid value")
        raise _bad_url(str(error) if is_option else "percent-encode the password") from None
    return keywords


def from_client(client: object) -> Endpoint:
    """The client's own connections are left alone: they retry, and suit one thread or loop."""
    if isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster):
        return _from_cluster(client)
    pool: Any = getattr(client, "connection_pool", client)
    if not isinstance(pool, redis.ConnectionPool | redis.asyncio.ConnectionPool):
        hint = ": pass sentinel.master_for(service)" if hasattr(client, "master_for") else ""
        raise TypeError(
            f"url_or_client must be a URL or a redis-py client, not {type(client).__name__}{hint}"
        )
    login = Login.of(pool.connection_class, pool.connection_kwargs)
    if not isinstance(pool, SentinelConnectionPool | redis.asyncio.SentinelConnectionPool):
        return Endpoint("single", [] if "path" in login.keywords else [_host_of(pool)], login)
    if not pool.is_master:
        raise ValueError("limits need the primary: use master_for, not a replica's client")
    manager = pool.sentinel_manager
    pools = [sentinel.connection_pool for sentinel in manager.sentinels]
    if not pools:
        raise ValueError("the Sentinel client has no sentinels")
    discovery = {name: it for name, it in vars(manager).items() if isinstance(it, int | str)}
    theirs = Login.of(pools[0].connection_class, pools[0].connection_kwargs)
    hosts = [_host_of(pool) for pool in pools]
    return Endpoint("sentinel", hosts, login, pool.service_name, theirs, discovery)


def _host_of(pool: Any) -> Host:
    keywords = pool.connection_kwargs
    return keywords.get("host", "localhost"), int(keywords.get("port", 6379))


def _from_cluster(client: Any) -> Endpoint:
    manager = client.nodes_manager
    keywords = {
        **manager.connection_kwargs,
        # The one in the manager's keywords is the cluster client's own.
        "redis_connect_func": getattr(client, "user_on_connect_func", None),
    }
    plain = redis.SSLConnection if keywords.get("ssl") else redis.Connection
    login = Login.of(keywords.get("connection_class", plain), keywords)
    hosts = [(node.host, int(node.port)) for node in manager.startup_nodes.values()]
    return Endpoint("cluster", hosts, login, discovery={"address_remap": manager.address_remap})
