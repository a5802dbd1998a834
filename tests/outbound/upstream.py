"""A local server that answers as a test tells it to."""

import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Upstream(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        #: The path and body of each request.
        self.seen = []
        self.times = []
        #: The status and headers of the next answers. After them comes 200.
        self.script = deque()
        #: The body of /slow stops halfway, and /held has no answer, until this is set.
        self.finish = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.times.append(time.monotonic())
        self.server.seen.append((self.path, self.body()))
        if self.path == "/drop":
            self.close_connection = True
            return
        if self.path == "/held":
            self.server.finish.wait()
        self.head(*(self.server.script.popleft() if self.server.script else (200, {})), length=2)
        self.wfile.write(b"o")
        if self.path == "/slow":
            self.server.finish.wait()
        self.wfile.write(b"k")

    do_POST = do_GET

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def head(self, status, headers, length):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": length}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(handler=Handler):
    with Upstream(handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield server
        finally:
            server.finish.set()
            server.shutdown()
