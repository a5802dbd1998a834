"""What operators have set in a store: modes and overrides. `src/engine/overrides.rs` obeys them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from struct import Struct
from typing import NamedTuple

from .._native import FOREVER, Pool, real_nanos

MOST_SETTINGS = 10_000
#: By their numbers. The first is the absence of a setting.
MODES = ("", "enforce", "dry-run", "off")

_LAYOUT = Struct("<6Q56p")
_FLOAT, _BITS = Struct("<d"), Struct("<Q")


class Setting(NamedTuple):
    #: The mark of the remote store that it was copied from, or 0.
    store: int
    limit: int
    #: 0 for a mode.
    shape: int
    #: 0 for every key.
    key: int
    #: A mode's number, or the bits of an amount.
    value: int
    #: On the clock of the store that holds it. Out of a store, it is the nanoseconds left.
    until: int = FOREVER
    #: The key, as far as it may be kept.
    label: bytes = b""

    @property
    def amount(self) -> float:
        return float(_FLOAT.unpack(_BITS.pack(self.value))[0])


def bits_of(amount: float) -> int:
    return int(_BITS.unpack(_FLOAT.pack(amount))[0])


Change = Callable[[list[Setting]], list[Setting]]


def unpack(data: bytes, now: int) -> list[Setting]:
    """Those that have not ended."""
    settings = map(Setting._make, _LAYOUT.iter_unpack(data))
    return [_shifted(it, -now) for it in settings if it.until > now]


def pack(settings: Iterable[Setting], now: int) -> bytes:
    return b"".join(_LAYOUT.pack(*_shifted(it, now)) for it in settings)


def _shifted(setting: Setting, nanos: int) -> Setting:
    return setting if setting.until == FOREVER else setting._replace(until=setting.until + nanos)


def settings_in(pool: Pool) -> list[Setting]:
    return unpack(pool.settings()[1], real_nanos())


def change_settings_in(pool: Pool, change: Change) -> None:
    while True:
        (version, data), now = pool.settings(), real_nanos()
        changed = pack(change(unpack(data, now)), now)
        if changed == data or pool.replace_settings(version, changed):
            return


def copy_settings(pool: Pool, store: int, settings: list[Setting]) -> None:
    """Give a pool's stand-ins the settings of their store, in place of its earlier ones."""
    copies = [it._replace(store=store, limit=it.limit ^ store) for it in settings]
    change_settings_in(pool, lambda old: [it for it in old if it.store != store] + copies)
