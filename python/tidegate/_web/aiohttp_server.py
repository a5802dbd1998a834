"""A refusal in aiohttp's server, where an HTTP error is the response itself."""

from aiohttp.web import HTTPTooManyRequests

from .._base.errors import RateLimitExceeded
from .._base.frames import frame_running
from .._base.http_errors import DEFAULT_DETAIL, MakeError, json_body
from .._native import Decision


class _Refusal(HTTPTooManyRequests, RateLimitExceeded):
    def __init__(self, decision: Decision) -> None:
        body = json_body(DEFAULT_DETAIL).decode()
        super().__init__(headers=decision.headers(), text=body, content_type="application/json")
        self.args = (decision,)


def adapt(usual: MakeError) -> MakeError:
    """That type mixes with no other framework's, so it is only for aiohttp's own requests."""
    return lambda decision: (
        _Refusal if frame_running("_handle_request", "aiohttp.web_protocol") else usual
    )(decision)
