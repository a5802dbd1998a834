"""One name in a catalogue: all its periods, plans, routes and hosts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from .._native import encode_key, label
from .._placement.known_keys import keys_known_as
from .._stores.notes import Notes, marks_of
from .._stores.settings import MODES, Setting
from .errors import BadRequest
from .keys import NO_KEY, from_fingerprint, printable
from .places import NO_COUNTS, Entry, Place

_MOST_CHOICES = 20
_FRESH_NANOS = 2 * 10**9


class Limit:
    def __init__(
        self, place: Place, entries: list[Entry], settings: dict[int, list[Setting]]
    ) -> None:
        self.place, self.entries = place, entries
        #: The latest entry of each algorithm and period.
        self.members = [*{it.policy.shape: it for it in entries if _is_spent_on(it)}.values()]
        self.notes: Notes = (self.members or entries)[-1].notes
        self.members.sort(key=lambda it: it.policy.period_nanos)
        self.gates = [*{it.policy.shape: it for it in entries if it.notes.is_gate}.values()]
        self.name = entries[0].name
        self.mark, _ = marks_of(self.name, entries[0].policy, self.notes.store)
        self.settings = settings.get(self.mark, [])

    @property
    def counts(self) -> list[int]:
        return [*map(sum, zip(NO_COUNTS, *(it.counts for it in self.entries), strict=True))]

    @property
    def declared_mode(self) -> str:
        return "dry-run" if self.notes.dry_run else "enforce"

    @property
    def mode(self) -> str:
        return next((MODES[it.value] for it in self.settings if not it.shape), self.declared_mode)

    @property
    def readings(self) -> tuple[float | None, int | None]:
        """The wait in seconds and the limit. A middleware's count only while they are fresh."""
        wait, limit = getattr(self.members[0].handle, "readings", (None, None))
        is_fresh = limit and (limit[1] < _FRESH_NANOS or not self.notes.sheds)
        seconds = wait and wait[0] / 1e6 * (wait[1] < _FRESH_NANOS)
        return seconds, limit[0] if limit and is_fresh else None

    def shape_of(self, entry: Entry) -> int:
        return marks_of(self.name, entry.policy)[1]

    @cached_property
    def routes(self) -> list[list[str]]:
        return [it.split(" ", 1) for it in sorted({it.notes.route for it in self.entries} - {""})]

    def clients(self, known: Any) -> list[bytes]:
        """The encoded keys that an operator's key stands for. The likeliest comes last."""
        if isinstance(known, str):
            if key := from_fingerprint(known) or self._listed_as(known.strip()):
                return [self._checked(key)]
            known = None if known.strip() == NO_KEY else known
        if known is not None and self.notes.keyed_by == "none":
            raise BadRequest(f"{printable(self.name)} has one budget for everybody, and no keys")
        try:
            return [*map(encode_key, [None] if known is None else keys_known_as(known, self.notes))]
        except (ValueError, TypeError) as error:
            raise BadRequest(str(error)) from None

    def _listed_as(self, text: str) -> bytes | None:
        """For what does not read back as itself, such as a tuple or a key with escapes."""
        listed = [(busy.shown, busy.key) for entry in self.entries for busy in entry.busiest]
        listed += [(self.place.shown(it), it.label) for it in self.settings if it.key]
        keys = {key for shown, key in listed if shown == text}
        return keys.pop() if len(keys) == 1 and (text.startswith("(") or "\\" in text) else None

    def _checked(self, key: bytes) -> bytes:
        is_remote = self.place.budget((self.members or self.entries)[0]).store is not None
        if key[:1] == (b"#" if is_remote else b"h"):
            raise BadRequest("that fingerprint is from another store")
        return key

    def label_of(self, client: bytes) -> bytes:
        """What a setting may keep of a key. One that a callable gives may be from a header."""
        if client[:1] in b"h#":
            return client if client[:1] == b"h" else b"h"
        is_listed = any(busy.key == client for it in self.entries for busy in it.busiest)
        return label(client, self.notes.keyed_by in _MAY_BE_SECRET and not is_listed)

    def spent_keys(self, client: bytes) -> Iterator[tuple[str, bytes]]:
        """Each key that a client's usage is under, with its route if that is part of it."""
        if not self.notes.per_route:
            yield "", client
            return
        if client[:1] in b"h#":
            raise BadRequest(
                "this limit counts by route, so it needs the key and not a fingerprint"
            )
        for method, route in self.routes:
            item = len(client).to_bytes(4, "little") + client
            yield f"{method} {route}", encode_key((method, route)) + item


_MAY_BE_SECRET = ("header", "authorization", "callable")


def _is_spent_on(entry: Entry) -> bool:
    return not (entry.notes.is_gate or entry.notes.route)


def limits_in(places: Iterable[Place], *, with_busiest: bool = False) -> list[Limit]:
    limits = []
    for place in places:
        names: dict[tuple[str, str], list[Entry]] = {}
        settings: dict[int, list[Setting]] = {}
        for entry in place.entries(with_busiest):
            if place.lists_stand_ins or not entry.notes.store:
                names.setdefault((entry.name, entry.notes.store), []).append(entry)
        for setting in place.settings():
            settings.setdefault(setting.limit, []).append(setting)
        limits += [Limit(place, entries, settings) for entries in names.values()]
    return [limit for limit in limits if limit.members]


def find(limits: list[Limit], text: str) -> Limit:
    """By its name, or by any part of its name that no other has. Case and spacing come second."""
    loose = _loosely(text)
    rules: tuple[Callable[[str], bool], ...] = (
        lambda name: text in (name, printable(name)),
        lambda name: loose == _loosely(name),
        lambda name: bool(loose) and loose in _loosely(name),
    )
    for matches in rules:
        if len(found := [limit for limit in limits if matches(limit.name)]) == 1:
            return found[0]
        if found:
            raise BadRequest(_choices(f"{text!r} could be any of", [it.name for it in found]))
    # A name is often long, and what was typed is close to only one of its words.
    by_word = {word: it.name for it in limits for word in _words_of(it.name)}
    close = get_close_matches(loose, by_word, 3, 0.5)
    if nearest := [*dict.fromkeys(by_word[word] for word in close)]:
        raise BadRequest(_choices(f"no limit is named {text!r}. Did you mean", nearest))
    raise BadRequest(f"no limit is named {text!r}. `tidegate ls` lists those that have been used")


def _loosely(text: str) -> str:
    return " ".join(text.casefold().split())


def _words_of(name: str) -> list[str]:
    whole = _loosely(name)
    return [*"".join(it if it.isalnum() else " " for it in whole).split(), whole]


def _choices(heading: str, names: list[str]) -> str:
    more = [f"and {len(names) - _MOST_CHOICES} more"] * (len(names) > _MOST_CHOICES)
    return "\n  ".join([f"{heading}:", *map(printable, sorted(names)[:_MOST_CHOICES]), *more])
