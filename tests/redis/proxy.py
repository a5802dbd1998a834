"""A loopback relay in front of a test's own server, which counts, delays or loses what passes."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        #: Each read from a client.
        self.requests = []
        self.reply_delay = 0
        #: The next reply is lost, and its connection is cut.
        self.lose_reply = False
        #: While this is clear, the requests that have been read are held back.
        self.requests_pass = threading.Event()
        self.requests_pass.set()
        self._sockets = [self._listener]
        self._threads = []

    def __enter__(self):
        self._start(self._accept)
        return self

    def __exit__(self, *_):
        self.requests_pass.set()
        _cut(self._listener)
        self._threads[0].join()
        _cut(*self._sockets)
        for thread in self._threads:
            thread.join()
        for sock in self._sockets:
            sock.close()

    def _start(self, work, *arguments):
        self._threads.append(threading.Thread(target=work, args=arguments))
        self._threads[-1].start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                server = socket.create_connection(self._target)
                self._sockets.append(server)
                self._start(self._relay_requests, client, server)
                self._start(self._relay_replies, server, client)

    def _relay_requests(self, client, server):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                passes = self.requests_pass
                self.requests.append(data)
                passes.wait()
                server.sendall(data)

    def _relay_replies(self, server, client):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                if self.lose_reply:
                    self.lose_reply = False
                    break
                time.sleep(self.reply_delay)
                client.sendall(data)
        _cut(client)

    def hold_next_request(self, send):
        """Run `send` so that its request is held back and later ones pass. Returns the gate."""
        gate, passes, seen = threading.Event(), self.requests_pass, len(self.requests)
        self.requests_pass = gate
        send()
        while len(self.requests) == seen:
            time.sleep(0.001)
        self.requests_pass = passes
        return gate


def _cut(*sockets):
    for sock in sockets:
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)
