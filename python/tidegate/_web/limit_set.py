"""A middleware's limit and rules, which a request passes together or not at all."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from dataclasses import replace
from typing import Any, Unpack

from .._base.driver import Driver
from .._limiters.classes import Limiter
from .._native import pass_limits
from .._placement.members import Placement
from .._placement.names import Site
from .._placement.rules import combine
from .._stores.migrations import names_1
from .controls import Controls
from .frameworks import Framework
from .limit import Limit
from .options import (
    DEFAULT_SETTINGS,
    WebOptions,
    as_list,
    checked_names,
    refuse_iterator,
    settings_in,
)
from .selection import is_path
from .transaction import Transaction

_INHERITED = ("key", "store", "clock", "on_refusal", "dry_run")
_OWN_LIMIT = ("limit", "rate", "capacity", "per")
_NEED_A_LIMIT = (
    "name",
    "cost",
    "wait",
    "paths",
    "methods",
    "per_route",
    "per_message",
    "count_if",
    "count_refused",
)


class Rule(Controls):
    """One more limit for a middleware's `rules`, usually on some `paths` or `methods`."""

    def __init__(self, limit: Any = None, **options: Unpack[WebOptions]) -> None:
        self.options = checked_names({"limit": limit, **options})
        self._limits = []


class LimitSet:
    def __init__(
        self,
        options: Mapping[str, Any],
        rules: object,
        framework: Framework,
        site: Site | None,
    ) -> None:
        self._options = options = checked_names(options)
        self._overrides = settings_in(options)
        self.settings = replace(DEFAULT_SETTINGS, **self._overrides)
        refuse_iterator("rules", rules)
        self._exempt = as_list(options.get("exempt"))
        self.limits: list[Limit] = []
        if any(options.get(name) is not None for name in _OWN_LIMIT):
            own = {k: value for k, value in self._options.items() if k not in self._overrides}
            self.limits.append(Limit(own, framework, site))
        elif idle := [name for name in _NEED_A_LIMIT if name in options]:
            raise TypeError(f"{idle[0]} has no effect without a limit: give it to a rule")
        for rule in [rules] if isinstance(rules, Mapping) else as_list(rules):
            if not isinstance(rule, Rule | Mapping):
                raise TypeError(
                    f'rules must be like Rule("5/minute", paths="/login"), not {rule!r}'
                )
            given = rule.options if isinstance(rule, Rule) else checked_names(rule)
            paths = as_list(given.get("paths"))
            named = site and site._replace(former=names_1.of_rule(site.former, paths))
            self.limits.append(Limit(self.inherited(given, "paths" in given), framework, named))
            if site and isinstance(rule, Rule):
                rule._limits = self.limits[-1:]
        for limit in self.limits:
            limit.settings_under(self.settings)
        self.by_message = [limit for limit in self.limits if limit.per_message]
        self.by_connection = [limit for limit in self.limits if not limit.per_message]

    def inherited(self, options: Mapping[str, Any], targeted: bool) -> dict[str, Any]:
        """`options` over this set's. A limit aimed at a path is not lifted by an exempt path."""
        defaults = {name: self._options[name] for name in _INHERITED if name in self._options}
        limit = options.get("limit")
        if isinstance(limit, Limiter):
            store, clock = defaults.pop("store", None), defaults.pop("clock", None)
            combine(limit._members, Placement.given(None, store, clock))
        exempt = [item for item in self._exempt if not (targeted and is_path(item))]
        return {**defaults, **options, "exempt": exempt + as_list(options.get("exempt"))}

    def take_settings_of(self, other: LimitSet) -> None:
        self.settings, self._overrides = other.settings, other._overrides

    def join(self, transaction: Transaction) -> None:
        """Take part in a transaction that an outer middleware opened."""
        transaction.defaults = transaction.settings = replace(
            transaction.defaults, **self._overrides
        )


def admit_all(
    limits: list[Limit],
    driver: Driver,
    data: Any,
    request: Any,
    transaction: Transaction,
    provided: Any = None,
    preflights_free: bool = True,
) -> Coroutine[Any, Any, bool] | None:
    """Charge a request. None if it may go on, or else what is left to do, which then says."""
    stop = pass_limits(limits, 0, data, transaction, preflights_free)
    return stop and _go_on(
        stop, limits, (driver, data, request, transaction), provided, preflights_free
    )


async def _go_on(
    stop: Any,
    limits: list[Limit],
    visit: tuple[Driver, Any, Any, Transaction],
    provided: Any,
    preflights_free: bool,
) -> bool:
    _, data, _, transaction = visit
    while stop:
        index, begun = stop
        limit: Any = limits[index]
        if not await (
            limit.conclude(*visit, limit.limiter, *begun)
            if begun
            else limit.charge(*visit, provided)
        ):
            return False
        stop = pass_limits(limits, index + 1, data, transaction, preflights_free)
    return True
