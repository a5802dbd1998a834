"""One web limit: which requests it applies to, and what each of them is charged."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from typing import Any

from .._base.driver import Driver
from .._base.types import Cost
from .._guarding.arguments import declared_limiter
from .._guarding.callables import check_plain_function
from .._guarding.observer import Observer
from .._limiters.classes import Limiter, as_limiter
from .._native import Grant, Patience
from .._placement.members import Placement
from .._placement.names import Site
from .._placement.rules import hand_to_web, place_of_choices
from .._placement.words import target_text
from .choices import Choices
from .frameworks import Framework
from .keys import client_ip, key_reader, parameter_named, unknown_parameter, within_route
from .options import (
    DEFAULT_SETTINGS,
    Settings,
    as_list,
    checked_callback,
    checked_flag,
    checked_names,
    settings_in,
    status_test,
)
from .selection import Selection
from .transaction import Tentative, Transaction


class Limit:
    """Checks its options when built, so that a mistake is an error at start-up."""

    def __init__(self, options: Mapping[str, Any], framework: Framework, site: Site | None) -> None:
        """With no `site`, the options are only checked."""
        option = checked_names(options).get
        self._framework = framework
        self._callbacks: dict[str, Callable[..., Any]] = {}
        #: The options whose values the framework supplies to `admit`, such as `Depends(...)`.
        self.provided: dict[str, Any] = {}
        self._overrides = settings_in(options)
        self._last_settings = (DEFAULT_SETTINGS, replace(DEFAULT_SETTINGS, **self._overrides))
        self.count_if = status_test(option("count_if"))
        self.observer = Observer(option("on_refusal"), option("dry_run", False))
        self._patience = Patience(option("wait", False), self.observer.dry_run)
        if not framework.always_async:
            check_plain_function("on_refusal", option("on_refusal"))
        self.per_message = checked_flag("per_message", option("per_message", False))
        if self.per_message and not framework.always_async:
            raise TypeError("per_message is for WebSockets: use tidegate.fastapi or tidegate.asgi")
        self._exemptions: list[str] = []
        fixed = [item for item in as_list(option("exempt")) if not self._exempts_by_request(item)]
        self.selection = Selection(option("paths"), option("methods"), fixed)
        self._selects = bool(self.selection.paths or self.selection.methods or fixed)
        self._set_key(option("key", "ip"), option("per_route", False))
        self._cost_varies = self._varies("cost", option("cost"))
        self._cost: Cost = 1 if self._cost_varies else option("cost", 1)
        target = target_text(as_list(option("methods")), as_list(option("paths")))
        self._set_limiter(option, site and site.within(target))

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

    def _exempts_by_request(self, item: object) -> bool:
        if varies := self._varies(name := "exempt" + "_" * len(self._exemptions), item):
            self._exemptions.append(name)
        return varies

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
        if per_route and not (self._framework.knows_route or self.selection.paths):
            raise TypeError(
                "a middleware runs before routing, so per_route needs paths=[...] to split by. "
                "In FastAPI, use FastAPI(dependencies=[Depends(RateLimit(..., per_route=True))])"
            )

    def _set_limiter(self, option: Callable[..., Any], site: Site | None) -> None:
        limit, bucket = option("limit"), (option("rate"), option("capacity"), option("per"))
        given = Placement.given(option("name"), option("store"), option("clock"))
        key = option("key", "ip")
        if key is client_ip or (isinstance(key, str) and key.strip().lower() == "ip"):
            key = None
        #: None if the limit is chosen for each request.
        self.limiter: Limiter | None = None
        self._choices = None
        if self._varies("limit", limit):
            if bucket != (None, None, None):
                raise TypeError("give either a limit or rate= and capacity=, not both")
            if site:
                source = getattr(limit, "dependency", limit)
                self._choices = Choices(place_of_choices(given, site, source, key))
            if not isinstance(self._cost, Mapping):
                as_limiter("1/s", Placement()).hold(None, self._cost)  # Checks the cost.
            return
        limiter = declared_limiter(limit, *bucket, given)
        limiter.hold(None, self._cost)  # Checks the cost, and spends nothing.
        self._check_fit(limiter)
        if site:
            hand_to_web(limiter._members, site, key)
        self.limiter = limiter

    def _check_fit(self, limiter: Limiter) -> None:
        if self.count_if and not any(it.can_refund for it in limiter._policies):
            raise TypeError(f"count_if gives back what does not count, which {limiter!r} cannot")
        if self.per_message and (self.count_if or limiter._holds_permits):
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

    async def admit(
        self,
        driver: Driver,
        data: Any,
        request: Any,
        transaction: Transaction,
        provided: Any = None,
        preflights_free: bool = True,
    ) -> bool:
        """Charge a request, record that in its transaction, and say whether it may go on.

        With its state on this host and no waiting or async callback, this never suspends.
        """
        framework = self._framework
        settings = transaction.settings = self.settings_under(transaction.defaults)
        transaction.latest = None

        method = framework.method(data)
        if self._selects and not self.selection.covers(framework, data, method, settings):
            return True
        is_preflight = method == "OPTIONS" and framework.is_preflight(data)
        if is_preflight and preflights_free and not self.selection.methods:
            return True
        for name in self._exemptions:
            if await self._value(name, driver, request, provided):
                return True

        limiter, cost = self.limiter, self._cost
        if self._choices:
            if (chosen := await self._value("limit", driver, request, provided)) is None:
                return True
            self._check_fit(limiter := self._choices.limiter_for(chosen))
        assert limiter is not None
        if self._cost_varies:
            cost = await self._value("cost", driver, request, provided)
        if self._read_key is None:
            key = await self._value("key", driver, request, provided)
        else:
            key = self._read_key(framework, data, request, settings)
        if self._per_route:
            key = within_route(limiter, key, method, self._route(data, request))

        grant = limiter.hold(key, cost, timeout=self._patience)
        unmet = grant._try()
        if isinstance(unmet, Grant):
            unmet = await self.observer.wait(driver, grant)
        decision = transaction.latest = grant.decision if unmet is None else unmet
        # Clients cannot tell that a dry run is there.
        style = None if self.observer.dry_run else settings.headers
        if unmet is None:
            transaction.spends += (grant,)
            transaction.holds_permits |= limiter._holds_permits
            if self.count_if:
                transaction.tentative += (Tentative(grant, limiter, key, self.count_if, style),)
            else:
                transaction.note(decision, style)
            return True
        public = framework.public(request)
        if not decision and (rest := self.observer.report(limiter, key, decision, public)):
            await rest
        if not self.observer.dry_run:
            transaction.note(decision, style)
        return self.observer.dry_run

    async def _value(self, name: str, driver: Driver, request: Any, provided: Any) -> Any:
        if name in self.provided:
            return provided[name]
        return await self._framework.call(driver, self._callbacks[name], request)

    def _route(self, data: Any, request: Any) -> str:
        if self._framework.knows_route or self.selection.paths is None:
            return self._framework.route(request)
        return self.selection.paths.find(self._framework.path(data)) or ""


class Attachable:
    """The base of what a user puts on views. One is one budget, wherever it is put."""

    def __init__(self, limit: Limit) -> None:
        self._limit = limit

    @property
    def limiter(self) -> Limiter | None:
        """None if the limit is chosen for each request."""
        return self._limit.limiter
