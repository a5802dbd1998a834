"""One web limit: which requests it applies to, and what each of them is charged."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from typing import TYPE_CHECKING, Any

from .._all_of import as_limiter
from .._arguments import check_plain_function, checked_wait, declared_limiter
from .._io import AWAITING
from .._native import direct_client
from .._observe import Observer
from .._scope import Scope
from .address import client_host, is_within, parse_network
from .frameworks import ASGI
from .identity import Choices
from .keys import (
    client_ip,
    key_reader,
    parameter_named,
    read_address,
    unknown_parameter,
    within_route,
)
from .ledger import Spend, can_give_back
from .options import (
    DEFAULT_SETTINGS,
    as_list,
    checked_callback,
    checked_flag,
    checked_names,
    method_names,
    settings_in,
    status_test,
)
from .paths import Paths

if TYPE_CHECKING:
    from .._io import Io
    from .._limiter import Limiter
    from .._native import Decision
    from .._types import Cost, Key
    from .address import Network
    from .frameworks import Framework
    from .identity import Namer
    from .ledger import Ledger
    from .options import Settings


class Limit:
    """Checks its options when built, so that a mistake is an error at start-up."""

    def __init__(
        self, options: Mapping[str, Any], framework: Framework, name_for: Namer | None
    ) -> None:
        """With no `name_for`, the options are only checked."""
        option = checked_names(options).get
        self._framework = framework
        self._callbacks: dict[str, Callable[..., Any]] = {}
        #: The options whose values the framework supplies to `admit`, such as `Depends(...)`.
        self.provided: dict[str, Any] = {}
        self._overrides = settings_in(options)
        self._last_settings = (DEFAULT_SETTINGS, replace(DEFAULT_SETTINGS, **self._overrides))
        self._wait = checked_wait(option("wait", False))
        self._count_if = status_test(option("count_if"))
        self._observer = Observer(option("on_refusal"), option("dry_run", False))
        if not framework.always_async:
            check_plain_function("on_refusal", option("on_refusal"))
        self.per_message = checked_flag("per_message", option("per_message", False))
        if self.per_message and not framework.always_async:
            raise TypeError("per_message is for WebSockets: use tidegate.fastapi or tidegate.asgi")
        self._only_hits = self._wait is False and not (self._count_if or self._observer.dry_run)
        self._set_selection(option("paths"), option("methods"), option("exempt"))
        self._set_key(option("key", "ip"), option("per_route", False))
        self._cost: Cost = 1 if self._varies("cost", option("cost")) else option("cost", 1)
        self._set_limiter(option, name_for)
        self._asks_request = bool(self._callbacks or self.provided or self._per_route)
        is_plain = self._only_hits and self._read_key is read_address and not self._asks_request
        is_plain &= not (self._exempt_networks or self.per_message or self._observer.on_refusal)
        self._hit_here = self.limiter._hit_here if self.limiter and is_plain else None

    @property
    def dry_run(self) -> bool:
        return self._observer.dry_run

    @property
    def counts_outcomes(self) -> bool:
        return self._count_if is not None

    def _varies(self, name: str, value: object) -> bool:
        """Whether `value` is worked out for each request. If so, it is kept under `name`."""
        if self._framework.provides(value):
            self.provided[name] = value
        elif type(value).__module__ == "fastapi.params":
            raise TypeError(
                f"{name}=Depends(...) works only in Depends(RateLimit(...)), because a middleware "
                "runs before dependencies. Pass a callable of the request"
            )
        elif callable(value):
            self._callbacks[name] = checked_callback(name.rstrip("_"), value, "request")
        else:
            return False
        return True

    def _set_selection(self, paths: object, methods: object, exempt: object) -> None:
        if paths is not None and not (as_list(paths) and all(map(_is_text, as_list(paths)))):
            raise TypeError(f'paths must be one or more paths such as "/login", not {paths!r}')
        self._paths = None if paths is None else Paths("paths", as_list(paths))
        self._methods = method_names(methods)
        self._exempt_networks: list[Network] = []
        self._exemptions: list[str] = []
        exempt_paths = []
        expected = 'exempt takes paths such as "/health", networks and callables of the request'
        for item in as_list(exempt):
            name = "exempt" + "_" * len(self._exemptions)
            if self._varies(name, item):
                self._exemptions.append(name)
            elif str(item).strip().startswith("/"):
                exempt_paths.append(str(item))
            else:
                self._exempt_networks.append(parse_network(str(item).strip(), expected))
        self._exempt_paths = Paths("exempt", exempt_paths) if exempt_paths else None
        self._selects = bool(self._paths or self._methods or self._exempt_paths)

    def _set_key(self, key: object, per_route: object) -> None:
        if isinstance(key, str):
            key = self._framework.named_keys.get(key.strip().lower(), key)
        varies = key is not client_ip and self._varies("key", key)
        self._read_key = (
            None if varies else key_reader("ip" if key is client_ip else key, self._framework)
        )
        #: The route parameter that is the key, if one is.
        self.parameter = parameter_named(key)
        self._per_route = checked_flag("per_route", per_route)
        if per_route and not (self._framework.knows_route or self._paths):
            raise TypeError(
                "a middleware runs before routing, so per_route needs paths=[...] to split by. "
                "In FastAPI, use FastAPI(dependencies=[Depends(RateLimit(..., per_route=True))])"
            )

    def _set_limiter(self, option: Callable[..., Any], name_for: Namer | None) -> None:
        limit, bucket = option("limit"), (option("rate"), option("capacity"), option("per"))
        scope = Scope.given(option("name"), option("store"), option("clock"))
        #: None if the limit is chosen for each request.
        self.limiter: Limiter | None = None
        self._choices = None
        if self._varies("limit", limit):
            if bucket != (None, None, None):
                raise TypeError("give either a limit or rate= and capacity=, not both")
            if name_for:
                self._choices = Choices(scope, name_for, getattr(limit, "dependency", limit))
            if not isinstance(self._cost, Mapping):
                as_limiter("1/s", Scope())._hold(None, self._cost, False)  # Checks the cost.
            return
        limiter = declared_limiter(limit, *bucket, scope)
        limiter._hold(None, self._cost, self._wait)  # Checks the cost, and spends nothing.
        self._check_fit(limiter)
        self.limiter = limiter._share(name_for) if name_for else limiter
        self._only_hits &= not (limiter._holds_permits or limiter._paces)

    def _check_fit(self, limiter: Limiter) -> None:
        if self._count_if and not can_give_back(limiter):
            raise TypeError(f"count_if gives back what does not count, which {limiter!r} cannot")
        if self.per_message and (self._count_if or limiter._holds_permits):
            raise TypeError(
                "a message has no response, so per_message takes no count_if or permits"
            )

    def check_view(self, view: Callable[..., object]) -> None:
        """A key that names no parameter of its view would fail on every request."""
        if self.parameter is None:
            return
        parameters = signature(view).parameters
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        if self.parameter not in parameters and not takes_any:
            raise unknown_parameter(self.parameter, getattr(view, "__qualname__", repr(view)))

    def settings_under(self, defaults: Settings) -> Settings:
        if not self._overrides:
            return defaults
        known, settings = self._last_settings
        if known is not defaults:
            settings = replace(defaults, **self._overrides)
            self._last_settings = (defaults, settings)
        return settings

    def covers(self, method: str, path: str) -> bool:
        """Whether `paths`, `methods` and the exempt paths leave such a request to this limit."""
        return (
            (self._methods is None or method in self._methods)
            and (self._paths is None or self._paths.find(path) is not None)
            and (self._exempt_paths is None or self._exempt_paths.find(path) is None)
        )

    def decide_at_once(self, scope: Any, defaults: Settings) -> Decision | None:
        """The short way for the usual ASGI limit: fixed, by address, with its state on this host.

        None, with nothing spent, if the request needs `admit`. Records nothing in a ledger.
        """
        hit_here = self._hit_here
        if hit_here is None:
            return None
        if self._selects and not self.covers(ASGI.method(scope), ASGI.path(scope)):
            return None
        address = direct_client(scope)
        if address is None:
            if ASGI.method(scope) == "OPTIONS":
                return None
            address = read_address(ASGI, scope, scope, self.settings_under(defaults))
        decision = hit_here(address, self._cost)
        if not decision and decision is not None and self.limiter:
            self._observer.report(self.limiter, address, decision)
        return decision

    async def admit(
        self,
        io: Io,
        data: Any,
        request: Any,
        ledger: Ledger,
        provided: Any = None,
        undoable: bool = False,
        preflights_free: bool = True,
    ) -> bool:
        """Charge a request, record that in its ledger, and say whether it may go on.

        With its state on this host and no waiting or async callback, this never suspends.
        """
        framework = self._framework
        settings = ledger.settings = self.settings_under(ledger.defaults)
        ledger.latest = None

        method = framework.method(data)
        if self._selects and not self.covers(method, framework.path(data)):
            return True
        is_preflight = method == "OPTIONS" and framework.is_preflight(data)
        if is_preflight and preflights_free and not self._methods:
            return True
        if self._exempt_networks:
            host = client_host(*framework.origin(data), settings.trusted_proxies)
            if is_within(host, self._exempt_networks):
                return True

        limiter, cost, only_hits = self.limiter, self._cost, self._only_hits
        if self._asks_request:
            for name in self._exemptions:
                if await self._value(name, io, request, provided):
                    return True
            if self._choices:
                chosen = await self._value("limit", io, request, provided)
                if chosen is None:
                    return True
                limiter = self._choices.limiter_for(chosen)
                self._check_fit(limiter)
                only_hits = only_hits and not (limiter._holds_permits or limiter._paces)
            if "cost" in self._callbacks or "cost" in self.provided:
                cost = await self._value("cost", io, request, provided)
        assert limiter is not None
        if self._read_key is None:
            key = await self._value("key", io, request, provided)
        else:
            key = self._read_key(framework, data, request, settings)
        if self._per_route:
            key = within_route(limiter, key, method, self._route(data, request))

        if undoable or not only_hits:
            return await self._hold(io, request, ledger, limiter, key, cost)
        decision = limiter._hit_here(key, cost)
        if decision is None:
            decision = (
                await limiter.hit_async(key, cost) if io is AWAITING else limiter.hit(key, cost)
            )
        ledger.latest = decision
        ledger.note(decision, settings.headers)
        if decision:
            return True
        if rest := self._observer.report(limiter, key, decision, framework.public(request)):
            await rest
        return False

    async def _hold(
        self, io: Io, request: Any, ledger: Ledger, limiter: Limiter, key: Key, cost: Cost
    ) -> bool:
        grant = limiter._hold(key, cost, self._wait)
        decision: Decision
        if grant._try():
            decision = grant.decision
        else:
            public = self._framework.public(request)
            decision = await self._observer.enter(io, grant, limiter, key, public)
        ledger.latest = decision
        # Clients cannot tell that a dry run is there.
        style = "" if self.dry_run else ledger.settings.headers
        if decision:
            ledger.spends += (Spend(grant, limiter, key, self._count_if, style),)
        elif self.dry_run:
            return True
        if not (decision and self._count_if):
            ledger.note(decision, style)
        return decision.allowed

    async def _value(self, name: str, io: Io, request: Any, provided: Any) -> Any:
        if name in self.provided:
            return provided[name]
        return await self._framework.call(io, self._callbacks[name], request)

    def _route(self, data: Any, request: Any) -> str:
        if self._framework.knows_route or self._paths is None:
            return self._framework.route(request)
        return self._paths.find(self._framework.path(data)) or ""


def _is_text(value: object) -> bool:
    return isinstance(value, str)
