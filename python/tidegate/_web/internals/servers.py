"""A request's socket and its server's queue, which neither ASGI nor WSGI has a way to ask for."""

import sys
import threading
from typing import Any


def asgi_socket(*callables: Any) -> Any:
    """uvicorn's `receive` and `send` are methods of an object with the transport."""
    for method in callables:
        if transport := getattr(getattr(method, "__self__", None), "transport", None):
            return transport.get_extra_info("socket")
    return None


def wsgi_socket(environ: Any) -> Any:
    """A socket, a descriptor or None."""
    if "uwsgi.version" in environ:
        return sys.modules["uwsgi"].connection_fd()
    return environ.get("gunicorn.socket") or environ.get("werkzeug.socket")


def requests_without_a_thread(environ: Any) -> int | None:
    """gunicorn's threaded worker accepts at once, and queues for a `ThreadPoolExecutor`."""
    pools = sys.modules.get("concurrent.futures.thread")
    if "gunicorn.socket" not in environ or not pools:
        return None
    queue = pools._threads_queues.get(threading.current_thread())
    return None if queue is None else int(queue.qsize())
