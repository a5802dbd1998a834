"""Apps that can answer `CAPACITY` requests a second, less their server's own work.

`GUARD` is "shed", "none" or the size of a fixed `Concurrency`.
"""

import asyncio
import os
import time

import anyio.to_thread
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import StreamingResponse

import tidegate.asgi
import tidegate.wsgi
from tidegate import Concurrency

CAPACITY = 125
POOL = 4
PRIORITIES = {"/pay": 1}


def compute(seconds=1 / CAPACITY):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def guarded(app, module):
    guard = os.environ["GUARD"]
    if guard.isdigit():
        return module.RateLimitMiddleware(app, limit=Concurrency(int(guard)), key=None)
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

    @app.get("/compute/{millis}")
    async def computing(millis: int):
        compute(millis / 1000)
        return Response()

    @app.get("/dependency/{millis}")
    async def depending(millis: int):
        await asyncio.sleep(millis / 1000)
        return Response()

    @app.get("/stream")
    async def stream():
        async def events():
            yield b"."
            await asyncio.Event().wait()

        return StreamingResponse(events())

    @app.post("/pool")
    async def upload(request: Request):
        await request.body()
        return await pooled()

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
