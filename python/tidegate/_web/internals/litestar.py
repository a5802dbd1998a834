"""Litestar builds one declared middleware again for each route, and does not say which."""

from ..._base.frames import frame_running


def declaration_being_built() -> tuple[int, int] | None:
    frame = frame_running("build_route_middleware_stack", "litestar.")
    return None if frame is None else (id(frame.f_locals["app"]), id(frame.f_locals["middleware"]))
