"""Django has no error type for 429. This has it answer a refusal that no view has caught."""

from typing import Any

from django.core.handlers import exception
from django.http import HttpResponse

from ..._base.http_errors import DEFAULT_DETAIL, MakeError, json_body, refusal_in

_respond = exception.response_for_exception


def _response_for_exception(request: Any, error: Exception) -> Any:
    if (refusal := refusal_in(error)) is None:
        return _respond(request, error)
    body, headers = json_body(DEFAULT_DETAIL), refusal.decision.headers()
    return HttpResponse(body, "application/json", 429, headers=headers)


def adapt(usual: MakeError) -> MakeError:
    exception.response_for_exception = _response_for_exception  # type: ignore[assignment]
    return usual
