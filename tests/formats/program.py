"""For this release and the first. Makes `argv[1]` calls on each limit, and prints what passed."""

import json
import sys

import flask
import httpx
from fastapi import Depends, FastAPI
from starlette.testclient import TestClient

from tidegate import AllOf, Concurrency, FixedWindow, SlidingLog, TokenBucket, rate_limit
from tidegate.fastapi import RateLimit, RateLimitMiddleware, Rule
from tidegate.flask import RateLimiter
from tidegate.httpx import RateLimitTransport

KEYS = [None, "203.0.113.7", "Bearer secret-token", "x" * 200, 7]

named = TokenBucket(1, 5, per=3600, name="named")
first, second = SlidingLog(5, 3600), SlidingLog(5, 3600)
both = AllOf(FixedWindow(5, 3600), daily="9/day")
permits = Concurrency(5)


@rate_limit("5/hour")
def decorated():
    pass


def make_transport():
    return RateLimitTransport("5/hour", transport=httpx.MockTransport(None))


api = FastAPI()
api.add_middleware(RateLimitMiddleware, rules=[Rule("5/hour", paths="/ruled")])
api.get("/ruled")(lambda: None)
api.get("/own", dependencies=[Depends(RateLimit("5/hour"))])(lambda: None)
api.get("/chosen", dependencies=[Depends(RateLimit(lambda request: "5/hour"))])(lambda: None)
site = flask.Flask("site")
site.get("/")(RateLimiter(app=site).limit("5/hour")(lambda: ""))

limiters = [named, first, second, both, decorated.limiter, make_transport().limiter]
calls, admitted = int(sys.argv[1]), []
for limiter in limiters:
    admitted += [sum(limiter.try_acquire(key) for _ in range(calls)) for key in KEYS]
for client, path in [
    *((TestClient(api), it) for it in ("/ruled", "/own", "/chosen")),
    (site.test_client(), "/"),
]:
    admitted.append(sum(client.get(path).status_code == 200 for _ in range(calls)))
was_paused = [not limiter.peek("banned") for limiter in (*limiters, permits)]
for limiter in (*limiters, permits):
    limiter.pause("banned", seconds=7200)
print(json.dumps([sorted(set(admitted)), sorted(set(was_paused))]))
