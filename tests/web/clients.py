"""Calls ASGI and WSGI apps as a server would, with the peer and the header bytes of our choice."""

import asyncio
import io
import json
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_to_bytes
from wsgiref.util import setup_testing_defaults

CLIENT = "203.0.113.7"


@dataclass
class Reply:
    status: int = 0
    lines: list = field(default_factory=list)
    body: bytes = b""
    request_body_read: bool = False

    @property
    def headers(self):
        names = [name.lower() for name, _ in self.lines]
        assert len(names) == len(set(names)), f"a header is repeated in {self.lines}"
        return {name.lower(): value for name, value in self.lines}

    def json(self):
        return json.loads(self.body)


def _pairs(headers):
    return list(headers.items() if isinstance(headers, dict) else headers)


def asgi_scope(target="/", method="GET", ip=CLIENT, headers=(), **more):
    path, _, query = target.partition("?")
    lines = [("host", "localhost"), *_pairs(headers)]
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "scheme": "http",
        "method": method,
        "root_path": "",
        "path": unquote(path),
        "raw_path": path.encode("latin-1"),
        "query_string": query.encode("latin-1"),
        "headers": [(name.lower().encode(), value.encode("latin-1")) for name, value in lines],
        "client": ip and (ip, 50000),
        "server": ("localhost", 80),
        **more,
    }


async def call_asgi(app, *args, on_chunk=None, **request):
    """The client hangs up when `on_chunk` returns true."""
    reply, gone = Reply(), asyncio.Event()

    async def receive():
        if not reply.request_body_read:
            reply.request_body_read = True
            return {"type": "http.request", "body": b""}
        await gone.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        if message["type"] == "http.response.start":
            assert not reply.status, "the response was started twice"
            reply.status = message["status"]
            reply.lines = [(n.decode(), v.decode("latin-1")) for n, v in message["headers"]]
        elif message.get("body") and not gone.is_set():
            reply.body += message["body"]
            if on_chunk and await asyncio.to_thread(on_chunk):
                gone.set()
                await asyncio.sleep(0)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            gone.set()

    await app(asgi_scope(*args, **request), receive, send)
    return reply


class Asgi:
    def __init__(self, app):
        self.app = app

    def __call__(self, *args, **request):
        return asyncio.run(call_asgi(self.app, *args, **request))


class Wsgi:
    def __init__(self, app):
        self.app = app

    def __call__(self, target="/", method="GET", ip=CLIENT, headers=(), on_chunk=None):
        path, _, query = target.partition("?")
        reply, sent = Reply(), io.BytesIO(b"unread")
        environ = {
            "REQUEST_METHOD": method,
            "SCRIPT_NAME": "",
            "PATH_INFO": unquote_to_bytes(path).decode("latin-1"),
            "QUERY_STRING": query,
            "REMOTE_ADDR": ip or "",
            "HTTP_HOST": "localhost",
            "wsgi.input": sent,
        }
        for name, value in _pairs(headers):
            name = name.upper().replace("-", "_")
            name = name if name.startswith("CONTENT_") else f"HTTP_{name}"
            environ[name] = f"{environ[name]},{value}" if name in environ else value
        setup_testing_defaults(environ)

        def start_response(status, lines, exc_info=None):
            assert exc_info or not reply.status, "the response was started twice"
            reply.status, reply.lines = int(status[:3]), lines

        body = self.app(environ, start_response)
        try:
            for chunk in body:
                reply.body += chunk
                if on_chunk and on_chunk():
                    break
        finally:
            if hasattr(body, "close"):
                body.close()
        reply.request_body_read = sent.tell() > 0
        return reply


def start_up(app):
    """The first message that an ASGI app answers a server's start-up with."""
    events, answers = [{"type": "lifespan.shutdown"}, {"type": "lifespan.startup"}], []

    async def receive():
        return events.pop()

    async def send(message):
        answers.append(message)

    with suppress(Exception):  # Servers take one to mean that lifespan is not supported.
        asyncio.run(app({"type": "lifespan", "state": {}}, receive, send))
    return answers[0]


def statuses(site, count, *args, **request):
    return [site(*args, **request).status for _ in range(count)]
