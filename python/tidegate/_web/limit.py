"""One web limit: which requests it applies to, and what each of them is charged."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from typing import Any, cast

from .._base.driver import Driver
from .._base.types import Cost, Key
from .._guarding.arguments import declared_limiter
from .._guarding.callables import check_plain_function
from .._guarding.choices import Choices
from .._guarding.observer import Observer
from .._limiters.classes import Limiter, as_limiter
from .._native import Checkpoint, Decision, Grant, Patience, note_decision, note_spend
from .._placement.binding import list_route
from .._placement.members import Placement
from .._placement.names import Site
from .._placement.rules import hand_to_web, place_of_choices
from .._placement.words import target_text
from .._stores.notes import Notes
from .frameworks import Framework
from .keys import (
    client_ip,
    data_of,
    key_source,
    keyed_by,
    parameter_named,
    unknown_parameter,
    within_route,
)
from .options import (
    DEFAULT_SETTINGS,
    KNOWN_METHODS,
    Settings,
    as_list,
    checked_callback,
    checked_flag,
    checked_names,
    settings_in,
    status_test,
)
from .pauses import Pauses
from .selection import selection_of
from .transaction import TRANSACTION, Tentative, Transaction
from .undecided import Undecided

_OWN_NOTES = ("keyed_by", "ipv4_prefix", "ipv6_prefix", "per_route", "has_plans")
_SECRET = {"header": True, "authorization": True}


class Limit:
    """Checks its options when built, so that a mistake is an error at start-up."""

    def __init__(self, options: Mapping[str, Any], framework: Framework, site: Site | None) -> None:
        """With no `site`, the options are only checked."""
        option = checked_names(options).get
        self.framework = framework
        self._callbacks: dict[str, Callable[..., Any]] = {}
        #: The options whose values the framework supplies to `admit`, such as `Depends(...)`.
        self.provided: dict[str, Any] = {}
        self._overrides = settings_in(options)
        #: The defaults of its latest request, and its settings under those.
        self.last_settings = (DEFAULT_SETTINGS, replace(DEFAULT_SETTINGS, **self._overrides))
        self.count_if = status_test(option("count_if"))
        self.observer = Observer(option("on_refusal"), option("dry_run", False))
        self._patience = Patience(option("wait", False))
        self._rehearsal = Patience(option("wait", False), dry_run=True)
        if not framework.always_async:
            check_plain_function("on_refusal", option("on_refusal"))
        self.per_message = checked_flag("per_message", option("per_message", False))
        if self.per_message and not framework.always_async:
            raise TypeError("per_message is for WebSockets: use tidegate.fastapi or tidegate.asgi")
        self.counts_refused = checked_flag("count_refused", option("count_refused", False))
        self._exemptions: list[str] = []
        fixed = [item for item in as_list(option("exempt")) if not self._exempts_by_request(item)]
        self.selection = selection_of(option("paths"), option("methods"), fixed)
        self._set_key(option("key", "ip"), option("per_route", False))
        self._cost_varies = self._varies("cost", option("cost"))
        self._cost: Cost = 1 if self._cost_varies else option("cost", 1)
        #: The methods and routes that this process has served with `per_route`.
        self.routes: set[tuple[str, str]] = set()
        self._listed_routes: dict[object, object] = {}
        target = target_text(as_list(option("methods")), as_list(option("paths")))
        self._set_limiter(option, site and site.within(target))
        self.pauses = Pauses(self.limiter, self._choices)
        self._undecided = Undecided()
        self._waits = option("wait", False) is not False
        #: Whether a client's usage is spread over keys or limiters that a pause cannot all name.
        self._is_spread = bool(self._per_route or self._choices)
        spend = None
        varies = self._callbacks or self.provided or callable(self._source) or self._per_route
        if self.limiter and not (varies or self.count_if or self.observer.dry_run):
            spend = self.limiter, self._cost, self._patience, _SECRET.get(self._keyed_by)
        source = None if callable(self._source) else self._source
        self.checkpoint = Checkpoint(self.selection, source, spend)

    def _varies(self, name: str, value: object) -> bool:
        """Whether `value` is worked out for each request. If so, it is kept under `name`."""
        if self.framework.provides(value):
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
        #: The `key` option, with "user" as it was written.
        self.key, self._keyed_by = key, keyed_by(key)
        if isinstance(key, str):
            key = self.framework.named_keys.get(key.strip().lower(), key)
        self._key_varies = key is not client_ip and self._varies("key", key)
        named = "ip" if key is client_ip else key
        self._source = None if self._key_varies else key_source(named, self.framework)
        #: The route parameter that is the key, if one is.
        self.parameter = parameter_named(key)
        self._per_route = "path" if per_route == "path" else checked_flag("per_route", per_route)
        if per_route and not (self.framework.knows_route or self.selection.paths):
            raise TypeError(
                "a middleware runs before routing, so per_route needs paths=[...] to split by. "
                "In FastAPI, use FastAPI(dependencies=[Depends(RateLimit(..., per_route=True))])"
            )

    def _set_limiter(self, option: Callable[..., Any], site: Site | None) -> None:
        limit, bucket = option("limit"), (option("rate"), option("capacity"), option("per"))
        given = Placement.given(option("name"), option("store"), option("clock"))
        key = self.key
        if key is client_ip or (isinstance(key, str) and key.strip().lower() == "ip"):
            key = None
        #: None if the limit is chosen for each request.
        self.limiter: Limiter | None = None
        self._choices, self._is_placed = None, site is not None
        if self._varies("limit", limit):
            if bucket != (None, None, None):
                raise TypeError("give either a limit or rate= and capacity=, not both")
            if site:
                source = getattr(limit, "dependency", limit)
                self._choices = Choices(place_of_choices(given, site, source, key), self._adopt)
            if not isinstance(self._cost, Mapping):
                as_limiter("1/s", Placement()).hold(None, self._cost)  # Checks the cost.
            return
        limiter = declared_limiter(limit, *bucket, given)
        limiter.hold(None, self._cost)  # Checks the cost, and spends nothing.
        self._check_fit(limiter)
        if site:
            hand_to_web(limiter._members, site, key)
            self._annotate(limiter)
        self.limiter = limiter

    @property
    def notes(self) -> Notes:
        prefixes = self.settings.ipv4_prefix, self.settings.ipv6_prefix
        return Notes(self._keyed_by, *prefixes, bool(self._per_route), self._choices is not None)

    def _adopt(self, chosen: Limiter) -> None:
        self._check_fit(chosen)
        self._annotate(chosen)

    def _annotate(self, limiter: Limiter) -> None:
        own = zip(_OWN_NOTES, self.notes, strict=False)
        notes = {**dict(own), "dry_run": self.observer.dry_run}
        for _, member in limiter._members:
            member.routes = self.routes
            member.annotate(**notes)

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
        known, settings = self.last_settings
        if known is not defaults:
            settings = replace(defaults, **self._overrides) if self._overrides else defaults
            self.last_settings = (defaults, settings)
            if self.limiter and self._is_placed:
                self._annotate(self.limiter)
        return settings

    @property
    def settings(self) -> Settings:
        """As of its latest request."""
        return self.last_settings[1]

    async def charge(
        self, driver: Driver, data: Any, request: Any, transaction: Transaction, provided: Any
    ) -> bool:
        """For a request that it covers, and whose spend its checkpoint could not work out.

        Says whether it may go on. With its state on this host and no waiting or async callback,
        this never suspends.
        """
        for name in self._exemptions:
            if await self._value(name, driver, request, provided):
                return True
        limiter, cost, chosen, settings = self.limiter, self._cost, None, transaction.settings
        if self._choices:
            if (chosen := await self._value("limit", driver, request, provided)) is None:
                return True
            limiter = self._choices.limiter_for(chosen)
        assert limiter is not None
        if self._cost_varies:
            cost = await self._value("cost", driver, request, provided)
        if self._key_varies:
            client = await self._value("key", driver, request, provided)
        else:
            client = self._named_key(data, request, settings)
        key = self._within_route(limiter, client, data, request) if self._per_route else client

        rehearses = self.observer.dry_run and self.observer.rehearses(limiter)
        origin = data if self._keyed_by == "callable" else _SECRET.get(self._keyed_by)
        grant = limiter._hold_for(
            key, cost, self._rehearsal if rehearses else self._patience, origin
        )
        paused = await self.pauses.refusal(driver, client, chosen) if self._is_spread else None
        unmet = grant._try() if paused is None else grant._call().conclude([paused])
        return await self.conclude(driver, data, request, transaction, limiter, key, grant, unmet)

    async def conclude(
        self,
        driver: Driver,
        data: Any,
        request: Any,
        transaction: Transaction,
        limiter: Limiter,
        key: Key,
        grant: Grant,
        unmet: Any,
    ) -> bool:
        """Wait, refuse or take note of a spend, given what `Grant._try` returned."""
        spend, style = (self, grant, limiter, key), transaction.settings.headers
        if type(unmet) is Grant:
            unmet = await self.observer.wait(driver, limiter, grant)
            may_be_gone = unmet is None and self._waits and grant._has_waited
            if may_be_gone and await self.framework.has_gone(data, request, transaction):
                note_spend(transaction, spend, None)
                transaction.latest = Decision(False, grant.decision.limit, 0)
                await transaction.undo(driver)
                return False
        if self.observer.dry_run and self.observer.rehearses(limiter):
            style = None  # Clients cannot tell that it is there.
        if style == "ietf":
            transaction.policies = (*(transaction.policies or ()), *limiter._policies)
        if unmet is not None:
            goes_on = await self._refuse(driver, request, transaction, limiter, key, unmet, style)
            if not goes_on or unmet._rehearsed is None:
                return goes_on
        note_spend(transaction, spend, None if self.count_if else style)
        if self.count_if:
            style = None if grant.decision._is_lenient else style
            undecided = self._undecided.mark(limiter, key)
            transaction.tentative += (
                Tentative(grant, limiter, key, self.count_if, style, undecided),
            )
        return True

    def _named_key(self, data: Any, request: Any, settings: Settings) -> Key:
        if callable(self._source):
            return self._source(self.framework, data, request, settings)
        return self.checkpoint.key(self.framework.reader, data, settings)

    async def _refuse(
        self,
        driver: Driver,
        request: Any,
        transaction: Transaction,
        limiter: Limiter,
        key: Key,
        decision: Any,
        style: str | None,
    ) -> bool:
        """Report a refusal, and say whether the request goes on all the same."""
        if self.count_if and not decision:
            decision = self._undecided.softened(limiter, key, decision)
        transaction.latest = decision
        public = self.framework.public(request)
        if not (goes_on := bool(decision) or self.observer.rehearses(limiter)):
            note_decision(transaction, decision, style)
            await transaction.undo(driver)
        if rest := self.observer.report(limiter, key, decision, public):
            await rest
        return goes_on

    async def budget_of(self, driver: Driver, request: Any) -> tuple[Limiter, Key] | None:
        """What a request spends, whether or not this limit is on its route. None for no limit."""
        data, framework = data_of(request), self.framework
        if spend := data.get(TRANSACTION) and data[TRANSACTION].spend_of(self):
            return spend[2], spend[3]
        if self.provided:
            raise TypeError("a limit with Depends(...) knows only the requests that it has charged")
        request = request if framework.knows_route else data
        limiter = self.limiter
        if self._choices and (chosen := await self._value("limit", driver, request, None)):
            limiter = self._choices.limiter_for(chosen)
        if limiter is None:
            return None
        if self._key_varies:
            key = await self._value("key", driver, request, None)
        else:
            key = self._named_key(data, request, self.settings)
        return limiter, self._within_route(limiter, key, data, request) if self._per_route else key

    def budgets_of(self, client: Key) -> list[tuple[Limiter, Key]]:
        """A client's key on each route and plan that this process has served."""
        limiters = self._choices.in_use() if self._choices else [cast("Limiter", self.limiter)]
        if not self._per_route:
            return [(limiter, client) for limiter in limiters]
        routes = sorted(self.routes.copy())
        return [(it, within_route(it, client, *route)) for it in limiters for route in routes]

    async def _value(self, name: str, driver: Driver, request: Any, provided: Any) -> Any:
        if name in self.provided:
            return provided[name]
        return await self.framework.call(driver, self._callbacks[name], request)

    def _within_route(self, limiter: Limiter, key: Key, data: Any, request: Any) -> Key:
        """Made-up methods share one budget, as HEAD shares GET's."""
        framework = self.framework
        method = framework.reader.method(data)
        method = "GET" if method == "HEAD" else method if method in KNOWN_METHODS else "OTHER"
        method = "ANY" if self._per_route == "path" else method
        if framework.knows_route or self.selection.paths is None:
            route = framework.route(request)
        else:
            spellings = framework.spellings(data)
            route = next(filter(None, map(self.selection.paths.find, spellings)), "")
        if (
            served := (limiter._members[0][1].placement.name, method, route)
        ) not in self._listed_routes:
            self.routes.add((method, route))
            self._listed_routes[served] = list_route(limiter._members, method, route)
        return within_route(limiter, key, method, route)
