"""Path patterns: "/login", "/users/{id}" and "/static/*"."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

_REST = re.compile(r"\*|\{\w+:path\}|<path:\w+>")
_PLACEHOLDER = re.compile(r"\{[\w:]+\}|<[\w:]+>")


class Paths:
    """Matches every spelling that some router takes for the same path.

    Routers variously merge slashes and ignore a final slash or newline. A stricter match here
    would let a request reach its route and miss its limit.
    """

    def __init__(self, option: str, patterns: Iterable[str]) -> None:
        self.patterns = [pattern.strip() for pattern in patterns]
        choices = "|".join(f"({_regex(option, pattern)})" for pattern in self.patterns)
        self._match = re.compile(choices, re.DOTALL).fullmatch

    def find(self, path: str) -> str | None:
        """The first pattern that matches."""
        match = self._match(path)
        return self.patterns[match.lastindex - 1] if match and match.lastindex else None


def _regex(option: str, pattern: str) -> str:
    if not pattern.startswith("/"):
        raise ValueError(f'{option}: a path starts with "/", so write "/{pattern}"')
    segments = [segment for segment in pattern.split("/") if segment]
    ending = r"[/\n]*+"
    if segments and _REST.fullmatch(segments[-1]):
        segments.pop()
        ending = r"(?:[/\n].*+)?"
    regex = ""
    for segment in segments:
        if _PLACEHOLDER.fullmatch(segment) and not _REST.fullmatch(segment):
            regex += "/++[^/]++"
        elif re.search(r"[*?{}<>]", segment):
            raise ValueError(
                f"{option}: cannot read {segment!r} in {pattern!r}. A segment is plain text, "
                '"{name}" for any one segment, or at the end "*" for all the rest'
            )
        else:
            regex += "/++" + re.escape(segment)
    return regex + ending
