"""Imports that are too slow for `import tidegate`, made when a call first needs them."""

import os
from _thread import RLock
from functools import cache
from importlib import import_module
from typing import Any

_importing = RLock()


@cache
def load(module: str) -> Any:
    """`fork` waits for it: a child would hang on the lock of a module that is half imported."""
    with _importing:
        return import_module(module)


if hasattr(os, "register_at_fork"):
    _end = _importing.release
    os.register_at_fork(before=_importing.acquire, after_in_parent=_end, after_in_child=_end)
