"""A middleware's limit and rules, which a request passes together or not at all."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .._all_of import _filled_in
from .._limiter import Limiter
from .._scope import Scope
from .ledger import Ledger
from .limit import Limit
from .options import DEFAULT_SETTINGS, Rule, as_list, checked_names, refuse_iterator, settings_in

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine

    from .._io import Io
    from .frameworks import Framework
    from .identity import Namer

_INHERITED = ("key", "store", "clock", "on_refusal", "dry_run")
_OWN_LIMIT = ("limit", "rate", "capacity", "per")
_NEED_A_LIMIT = ("name", "cost", "wait", "paths", "methods", "per_route", "per_message", "count_if")


class Gate:
    def __init__(
        self,
        options: Mapping[str, Any],
        rules: object,
        framework: Framework,
        name_for: Namer | None,
    ) -> None:
        self._options = checked_names(options)
        self._overrides = settings_in(options)
        self.settings = replace(DEFAULT_SETTINGS, **self._overrides)
        refuse_iterator("rules", rules)
        self._exempt = as_list(options.get("exempt"))
        self.limits: list[Limit] = []
        if any(options.get(name) is not None for name in _OWN_LIMIT):
            own = {k: value for k, value in self._options.items() if k not in self._overrides}
            self.limits.append(Limit(own, framework, name_for))
        elif idle := [name for name in _NEED_A_LIMIT if name in options]:
            raise TypeError(f"{idle[0]} has no effect without a limit: give it to a rule")
        for rule in [rules] if isinstance(rules, Mapping) else as_list(rules):
            if not isinstance(rule, Rule | Mapping):
                raise TypeError(
                    f'rules must be like Rule("5/minute", paths="/login"), not {rule!r}'
                )
            given = rule.options if isinstance(rule, Rule) else rule
            named = name_for and _naming_by_target(name_for, given)
            self.limits.append(Limit(self.inherited(given, "paths" in given), framework, named))
        self.by_message = [limit for limit in self.limits if limit.per_message]
        self.by_connection = [limit for limit in self.limits if not limit.per_message]
        #: The only limit, if it shares this gate's settings and so can `decide_at_once` for it.
        self.sole = self.limits[0] if len(self.limits) == 1 and not as_list(rules) else None
        #: As `Limit.admit`, which it is when there is only one.
        self.admit: Callable[[Io, Any, Any, Ledger], Coroutine[Any, Any, bool]]
        self.admit = self.limits[0].admit if len(self.limits) == 1 else self._admit_all

    def inherited(self, options: Mapping[str, Any], targeted: bool) -> dict[str, Any]:
        """`options` over this gate's. A limit aimed at a path is not lifted by an exempt path."""
        defaults = {name: self._options[name] for name in _INHERITED if name in self._options}
        limit = options.get("limit")
        if isinstance(limit, Limiter):
            scope = Scope.given(None, defaults.pop("store", None), defaults.pop("clock", None))
            for _, member in limit._members:
                if (filled := _filled_in(member, scope)) != member._scope:
                    member._move(filled)
        exempt = [item for item in self._exempt if not (targeted and _is_path(item))]
        return {**defaults, **options, "exempt": exempt + as_list(options.get("exempt"))}

    def without_limits(self) -> Gate:
        """The settings alone, for a layer that only opens and finishes the ledger."""
        bare = copy(self)
        bare.limits = []
        return bare

    def join(self, ledger: Ledger) -> None:
        """Take part in a ledger that an outer middleware opened."""
        ledger.defaults = ledger.settings = replace(ledger.defaults, **self._overrides)

    async def _admit_all(self, io: Io, data: Any, request: Any, ledger: Ledger) -> bool:
        return await admit_all(self.limits, io, data, request, ledger)


async def admit_all(
    limits: list[Limit], io: Io, data: Any, request: Any, ledger: Ledger, provided: Any = None
) -> bool:
    """A refusal gives back what the earlier limits took, so one client cannot drain them."""
    before = len(ledger.spends)
    for limit in limits:
        if not await limit.admit(io, data, request, ledger, provided, limit is not limits[-1]):
            await ledger.undo_since(io, before)
            return False
    return True


def _naming_by_target(name_for: Namer, options: Mapping[str, Any]) -> Namer:
    """Rules keep their state when a deploy adds or reorders others."""
    target = sorted(map(str, as_list(options.get("paths"))))
    return lambda declared: name_for(f"{','.join(target)}:{declared}")


def _is_path(item: object) -> bool:
    return isinstance(item, str) and item.strip().startswith("/")
