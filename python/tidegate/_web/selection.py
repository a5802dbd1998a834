"""Reads the options that choose which requests a limit covers."""

from .._native import Networks, Paths, Selection
from .options import as_list, method_names

_EXEMPTIONS = 'exempt takes paths such as "/health", networks and callables of the request'


def is_path(item: object) -> bool:
    return isinstance(item, str) and item.strip().startswith("/")


def selection_of(paths: object, methods: object, exempt: list[object]) -> Selection:
    """`exempt` is paths and networks."""
    listed, names = as_list(paths), method_names(methods)
    if paths is not None and not (listed and all(isinstance(it, str) for it in listed)):
        raise TypeError(f'paths must be one or more paths such as "/login", not {paths!r}')
    free_paths = [str(item) for item in exempt if is_path(str(item))]
    free_networks = [str(item).strip() for item in exempt if not is_path(str(item))]
    return Selection(
        None if paths is None else Paths("paths", listed),
        None if names is None else [*names],
        Paths("exempt", free_paths) if free_paths else None,
        Networks(free_networks, _EXEMPTIONS) if free_networks else None,
    )
