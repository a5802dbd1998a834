"""Every supported client behind one blocking interface, so that each test covers them all."""

import asyncio
import threading
from contextlib import ExitStack

import aiohttp
import httpx
import httpx2
import requests

import tidegate.httpx
import tidegate.httpx2
from tidegate.aiohttp import rate_limit_middleware
from tidegate.requests import RateLimitAdapter


class Httpx(ExitStack):
    library, module = httpx, tidegate.httpx

    def __init__(self, *limit, connections=100, **options):
        super().__init__()
        limits = self.library.Limits(max_connections=connections)
        plain = self.library.HTTPTransport(verify=False, limits=limits)  # Certificates load slowly.
        transport = self.module.RateLimitTransport(*limit, transport=plain, **options)
        self.limiter, self.broken = transport.limiter, self.library.TransportError
        client = self.library.Client(transport=transport, follow_redirects=True)
        self.client = self.enter_context(client)

    def fetch(self, url, body=None):
        """The status, once the whole answer is read. A list is a body that can be sent once."""
        content = iter(body) if isinstance(body, list) else body
        return self.client.request("POST" if body else "GET", url, content=content).status_code

    def open(self, url):
        return self.client.send(self.client.build_request("GET", url), stream=True)

    def read(self, response):
        return response.read()

    def shut(self, response):
        response.close()


class Requests(Httpx):
    def __init__(self, *limit, connections=100, **options):
        ExitStack.__init__(self)
        plain = requests.adapters.HTTPAdapter(pool_maxsize=connections, pool_block=True)
        adapter = RateLimitAdapter(*limit, **{"adapter": plain} | options)
        self.limiter, self.broken = adapter.limiter, requests.ConnectionError
        self.client = self.enter_context(requests.Session())
        self.client.trust_env = False
        self.client.mount("http://", adapter)

    def fetch(self, url, body=None):
        data = iter(body) if isinstance(body, list) else body
        return self.client.request("POST" if body else "GET", url, data=data).status_code

    def open(self, url):
        return self.client.get(url, stream=True)

    def read(self, response):
        return response.content


class OnALoop(ExitStack):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self.loop.run_forever)
        thread.start()
        self.callback(self.loop.close)
        self.callback(thread.join)
        self.callback(self.loop.call_soon_threadsafe, self.loop.stop)
        self.callback(lambda: self.run(self.loop.shutdown_asyncgens))

    def start(self, function, *arguments, **options):
        async def call():
            result = function(*arguments, **options)
            return await result if hasattr(result, "__await__") else result

        return asyncio.run_coroutine_threadsafe(call(), self.loop)

    def run(self, function, *arguments, **options):
        return self.start(function, *arguments, **options).result()

    @staticmethod
    def content(body):
        async def chunks():
            for chunk in body:
                yield chunk

        return chunks() if isinstance(body, list) else body


class AsyncHttpx(OnALoop):
    library, module = httpx, tidegate.httpx

    def __init__(self, *limit, connections=100, **options):
        limits = self.library.Limits(max_connections=connections)
        plain = self.library.AsyncHTTPTransport(verify=False, limits=limits)
        transport = self.module.AsyncRateLimitTransport(*limit, transport=plain, **options)
        super().__init__()
        self.limiter, self.broken = transport.limiter, self.library.TransportError
        self.client = self.library.AsyncClient(transport=transport, follow_redirects=True)
        self.callback(self.run, self.client.aclose)

    def fetch(self, url, body=None):
        method = "POST" if body else "GET"
        return self.run(self.client.request, method, url, content=self.content(body)).status_code

    def open(self, url):
        return self.run(self.client.send, self.client.build_request("GET", url), stream=True)

    def read(self, response):
        return self.run(response.aread)

    def shut(self, response):
        self.run(response.aclose)


class Aiohttp(OnALoop):
    def __init__(self, *limit, connections=100, **options):
        middleware = rate_limit_middleware(*limit, **options)
        super().__init__()
        self.limiter, self.broken = middleware.limiter, aiohttp.ClientConnectionError
        connector = self.run(aiohttp.TCPConnector, limit=connections)
        self.client = self.run(aiohttp.ClientSession, connector=connector, middlewares=[middleware])
        self.callback(self.run, self.client.close)

    def fetch(self, url, body=None):
        method = "POST" if body else "GET"
        response = self.run(self.client.request, method, url, data=self.content(body))
        self.read(response)
        return response.status

    def open(self, url):
        return self.run(self.client.get, url)

    def read(self, response):
        return self.run(response.read)

    def shut(self, response):
        self.run(response.close)


class Httpx2(Httpx):
    library, module = httpx2, tidegate.httpx2


class AsyncHttpx2(AsyncHttpx):
    library, module = httpx2, tidegate.httpx2


CLIENTS = [Httpx, Httpx2, AsyncHttpx, AsyncHttpx2, Requests, Aiohttp]
