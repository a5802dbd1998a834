"""Calls on the app in apps/web.py."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from tests.support.servers import serve, wait_until


def serve_app(kind, *args, **options):
    wsgi = kind in ("gunicorn", "uwsgi")
    app = f"tests.processes.apps.web:{'wsgi' if wsgi else 'asgi'}"
    return serve(kind, app, args=args, **options)


def get(server, path):
    """(the worker's pid, its answer), over a new connection."""
    connection = HTTPConnection("127.0.0.1", server.port, timeout=30)
    try:
        connection.request("GET", path)
        return json.load(connection.getresponse())
    finally:
        connection.close()


def from_workers(server, path, *, calls, workers):
    """The answers to at least that many calls, from at least that many workers."""
    replies = []

    def enough():
        replies.extend(pool.map(get, [server] * 40, [path] * 40))
        return len(replies) >= calls and len({pid for pid, _ in replies}) >= workers

    with ThreadPoolExecutor(8) as pool:
        wait_until(enough, f"{workers} workers to answer")
    return [answer for _, answer in replies]


def admitted(server, path="/hourly", *, calls=400, workers=4):
    return sum(from_workers(server, path, calls=calls, workers=workers))
