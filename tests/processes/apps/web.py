"""One app for every server. Each answer says which worker gave it."""

import json
import multiprocessing
import os
from pathlib import Path

from tidegate import SlidingLog, TokenBucket

vars(os).pop("memfd_create", None)  # As in conda's builds of Python.

hourly = SlidingLog(100, 3600)
first, second = TokenBucket(1, 3, per=3600), TokenBucket(1, 3, per=3600)


def spend(calls):
    return sum(hourly.try_acquire() for _ in range(calls))


def spend_in_pool():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(spend, (30,))


def per_connection():
    limiter = SlidingLog(2, 3600)
    return sum(limiter.try_acquire() for _ in range(5))


def segment():
    """The file that this worker has mapped, without the kernel's note that it is deleted."""
    hourly.peek()
    lines = Path("/proc/self/maps").read_text().splitlines()
    return next(line.split()[5] for line in lines if "-server-" in line)


ROUTES = {
    "/hourly": hourly.try_acquire,
    "/degraded": lambda: hourly.peek().degraded,
    "/first": first.try_acquire,
    "/second": second.try_acquire,
    "/per-connection": per_connection,
    "/pool": spend_in_pool,
    "/stats": lambda: hourly.stats()._asdict(),
    "/segment": segment,
    "/pid": os.getpid,
}


def answer(path):
    return json.dumps([os.getpid(), ROUTES[path]()]).encode()


def wsgi(environ, start_response):
    body = answer(environ["PATH_INFO"])
    start_response("200 OK", [("content-length", str(len(body)))])
    return [body]


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        body = answer(scope["path"])
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})
