"""A remote store's options, from its arguments and its URL."""

from __future__ import annotations

from typing import Any

from .._base.truths import TRUTHS
from .._native import to_nanos
from .breaker import OUTAGE_POLICIES

_POLICIES = tuple(OUTAGE_POLICIES)
_SHORTEST = {"timeout": 0.001, "lease": 0.1}
_LONGEST_SECONDS = 86_400


def checked_options(from_url: dict[str, str], arguments: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, in their plain form. An argument overrides the URL."""
    given: dict[str, Any] = {**from_url, **arguments}
    for name in _SHORTEST.keys() & given.keys():
        given[name] = _seconds(name, given[name], is_text=name not in arguments)
    for name in {"prefix", "on_error"} & given.keys():
        if not isinstance(given[name], str):
            raise TypeError(f"{name} must be a str, not {type(given[name]).__name__}")
        given[name] = given[name].strip()
    if "prefix" in given and not (given["prefix"] and given["prefix"].isprintable()):
        raise ValueError(f"prefix must be printable text and not empty, not {given['prefix']!r}")
    if "on_error" in given:
        if given["on_error"].lower() not in _POLICIES:
            raise ValueError(f"on_error must be one of {_POLICIES}, not {given['on_error']!r}")
        given["on_error"] = given["on_error"].lower()
    if "prepay" in from_url and "prepay" not in arguments:
        given["prepay"] = TRUTHS.get(text := from_url["prepay"].strip().lower(), text)
    if not isinstance(given.get("prepay", True), bool):
        kind = TypeError if "prepay" in arguments else ValueError
        raise kind(f"prepay must be True or False, not {given['prepay']!r}")
    return given


def _seconds(name: str, value: Any, *, is_text: bool) -> float:
    if is_text:
        try:
            value = float(value)
        except ValueError:
            raise ValueError(f"{name} must be a number of seconds, not {value!r}") from None
    seconds = to_nanos(name, value) / 1e9
    if not _SHORTEST[name] <= seconds <= _LONGEST_SECONDS:
        raise ValueError(f"{name} must be from {_SHORTEST[name]} seconds to a day, not {value!r}")
    return seconds
