"""With DEBUG on, Django Ninja answers any error with 500. This has it leave a refusal to Django."""

from typing import Any

from ..._base.http_errors import MakeError, refusal_in
from ..._base.lazy import load

_NinjaApi = load("ninja.main").NinjaAPI
_answer = _NinjaApi.on_exception


def _on_exception(api: Any, request: Any, error: Exception) -> Any:
    response = _answer(api, request, error)
    if response.status_code == 500 and refusal_in(error):
        raise error
    return response


def adapt(usual: MakeError) -> MakeError:
    _NinjaApi.on_exception = _on_exception
    return usual
