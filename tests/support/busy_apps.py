"""Apps that can answer `CAPACITY` requests a second. `GUARD` is "shed", "fixed" or "none"."""

import asyncio
import os
import time

import anyio.to_thread
from fastapi import Depends, FastAPI, Response

import tidegate.asgi
import tidegate.wsgi
from tidegate import Concurrency

CAPACITY = 125
POOL = 4
PRIORITIES = {"/pay": 1}


def compute():
    end = time.thread_time() + 1 / CAPACITY
    while time.thread_time() < end:
        pass


def guarded(app, module):
    guard = os.environ["GUARD"]
    if guard == "fixed":
        return module.RateLimitMiddleware(app, limit=Concurrency(2 * POOL))
    return module.LoadShedMiddleware(app, priority=PRIORITIES) if guard == "shed" else app


def asgi():
    app, pool = FastAPI(), asyncio.Semaphore(POOL)

    @app.get("/")
    @app.get("/pay")
    async def cpu():
        compute()
        return Response()

    @app.get("/pool")
    async def pooled():
        async with pool:
            await asyncio.sleep(POOL / CAPACITY)
        return Response()

    async def limit_threads():
        anyio.to_thread.current_default_thread_limiter().total_tokens = POOL

    @app.get("/threads", dependencies=[Depends(limit_threads)])
    def threaded():
        time.sleep(POOL / CAPACITY)
        return Response()

    @app.get("/stall")
    async def stall():
        time.sleep(0.5)
        return Response()

    return guarded(app, tidegate.asgi)


def wsgi():
    def app(environ, start_response):
        compute()
        start_response("200 OK", [("Content-Length", "0")])
        return [b""]

    return guarded(app, tidegate.wsgi)
