"""Which requests a limit covers, by their method, path and client."""

from typing import Any

from .._native import Networks, Paths
from .._placement.settings import PROCESS
from .frameworks import Framework
from .options import Settings, as_list, method_names

_EXEMPTIONS = 'exempt takes paths such as "/health", networks and callables of the request'


def is_path(item: object) -> bool:
    return isinstance(item, str) and item.strip().startswith("/")


class Selection:
    def __init__(self, paths: object, methods: object, exempt: list[object]) -> None:
        """`exempt` is paths and networks."""
        listed = as_list(paths)
        if paths is not None and not (listed and all(isinstance(it, str) for it in listed)):
            raise TypeError(f'paths must be one or more paths such as "/login", not {paths!r}')
        self.paths = None if paths is None else Paths("paths", listed)
        self.methods = method_names(methods)
        free_paths = [str(item) for item in exempt if is_path(str(item))]
        free_networks = [str(item).strip() for item in exempt if not is_path(str(item))]
        self._free_paths = Paths("exempt", free_paths) if free_paths else None
        self._free_networks = Networks(free_networks, _EXEMPTIONS) if free_networks else None

    def covers_route(self, method: str, *spellings: str) -> bool:
        return (
            (self.methods is None or method in self.methods)
            and (self.paths is None or any(map(self.paths.find, spellings)))
            and (self._free_paths is None or not any(map(self._free_paths.find, spellings)))
        )

    def covers(self, framework: Framework, data: Any, method: str, settings: Settings) -> bool:
        if self._free_networks:
            proxies = settings.trusted_proxies or PROCESS.proxies
            header = settings.client_ip_header or PROCESS.client_ip_header
            if self._free_networks.hold_client(proxies, header, framework.origin(data, header)):
                return False
        return self.covers_route(method, framework.path(data), *framework.other_paths(data))
