"""What a catalogue says of a limit beside its name: all that an operator needs to act on it."""

from __future__ import annotations

from typing import NamedTuple

from .._base.lazy import load
from .._native import Policy, mark_of

_LONGEST_NAME = 1000


class Notes(NamedTuple):
    #: What a web limit's keys are: "ip", "header", "authorization", "parameter", "callable" or
    #: "none". A query counts as a header, and `key="user"` as a parameter. Otherwise "".
    keyed_by: str = ""
    ipv4_prefix: int = 32
    ipv6_prefix: int = 56
    per_route: bool = False
    #: Whether a callable chooses the amount for each request.
    has_plans: bool = False
    #: An entry that only holds the pauses of a limit with plans.
    is_gate: bool = False
    #: An entry that only says that this method and route have been served.
    route: str = ""
    dry_run: bool = False
    #: For an `AdaptiveConcurrency`, its least limit. Its policy has the greatest.
    adapts_from: int = 0
    #: An entry that stands for a `LoadShedMiddleware`.
    sheds: bool = False
    #: For a learnt limit that goes with another and is not listed: "requests" or "tokens".
    follows: str = ""
    is_automatic: bool = False
    #: For a stand-in: the URL of the store that has the limit, with no login.
    store: str = ""


def policy_repr(policy: Policy, notes: Notes) -> str:
    """As it was declared."""
    if notes.adapts_from:
        return f"AdaptiveConcurrency(min={notes.adapts_from}, max={policy.limit})"
    return "LoadShedMiddleware" if notes.sheds else repr(policy)


def describe(policy: Policy, notes: Notes) -> str:
    """One line: the policy, then a tab before each note that is not the default."""
    given = zip(Notes._fields, notes, Notes(), strict=True)
    return "\t".join(
        [repr(policy), *(f"{name}={it!a}" for name, it, usual in given if it != usual)]
    )


def read_description(text: str) -> tuple[Policy, Notes]:
    """Notes that a later release has added are passed over."""
    call, *notes = text.split("\t")
    read = load("ast").literal_eval
    pairs = (note.partition("=") for note in notes)
    known = Notes(**{name: read(value) for name, _, value in pairs if name in Notes._fields})
    parsed = load("ast").parse(call, mode="eval").body
    kind = load("re").sub("(?<=.)([A-Z])", r"_\1", parsed.func.id).lower()
    arguments = [read(keyword.value) for keyword in parsed.keywords]
    if kind == "fixed_window" and len(arguments) == 2:
        arguments.append(False)
    elif kind == "quota":
        # A zone with no name is not there to read. No operator's call opens a period.
        arguments[2:] = [
            arguments[2] if isinstance(arguments[2], str) else "UTC",
            [None, *arguments[3:]][-1],
        ]
    return Policy(kind, tuple(arguments)), known


def listed_name(name: str) -> str:
    """As a catalogue has it."""
    return name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")


def marks_of(name: str, policy: Policy, store: str = "") -> tuple[int, int]:
    """What settings call a limit, and its algorithm and period. `store` is a stand-in's."""
    return mark_of(listed_name(name).encode()) ^ store_mark(store), mark_of(policy.shape.encode())


def store_mark(store: str) -> int:
    return mark_of(store.encode(errors="replace")) if store else 0
