"""One name for a file, whether it is run or imported."""

import os
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_SCRIPTS = ("__main__", "__mp_main__")
_MARKS_OF_A_PROJECT = ("pyproject.toml", "setup.py", ".git")


def module_name(namespace: Mapping[str, Any]) -> str:
    name, file = str(namespace.get("__name__")), namespace.get("__file__")
    if name in _SCRIPTS:
        name = getattr(namespace.get("__spec__"), "name", name)
    if "." in name or "__path__" in namespace or not isinstance(file, str):
        return name
    return _name_of_file(file) or name


def module_holding(value: object) -> str | None:
    """The module that made a global. `sys.modules` is in the order that imports finished."""
    namespaces = [
        # Looking into a lazy module the usual way would load it.
        object.__getattribute__(module, "__dict__")
        for name, module in sorted(sys.modules.copy().items(), key=lambda it: it[0] in _SCRIPTS)
        if issubclass(type(module), type(sys))
    ]
    holders = (it for it in namespaces if any(held is value for held in [*it.values()]))
    return next(map(module_name, holders), None)


@lru_cache(maxsize=1024)
def _name_of_file(file: str) -> str | None:
    """Its path from the top of its package, or else of its project. A deploy changes neither."""
    if not os.path.isfile(file):
        return None
    folder, base = os.path.split(os.path.realpath(file))
    stem, folders, package_depth = os.path.splitext(base)[0], list[str](), 0
    while not any(os.path.exists(os.path.join(folder, it)) for it in _MARKS_OF_A_PROJECT):
        if os.path.exists(os.path.join(folder, "__init__.py")):
            package_depth = len(folders) + 1
        folder, inner = os.path.split(folder)
        # No project is above, or this is an environment inside one.
        if inner in ("", "site-packages"):
            return ".".join([*reversed(folders[:package_depth]), stem])
        folders.append(inner)
    return ".".join([*reversed(folders[: package_depth or None]), stem])
