"""The app that the operator's tests serve."""

from fastapi import Depends, FastAPI, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, generate_latest

from tidegate.fastapi import RateLimit
from tidegate.prometheus import LimiterCollector

app, registry = FastAPI(), CollectorRegistry()
registry.register(LimiterCollector())


def plan(request: Request):
    return "4/hour" if request.query_params.get("plan") == "pro" else "2/hour"


def route(path, limit):
    app.get(path, dependencies=[Depends(limit)])(lambda: "ok")


route("/login", RateLimit("3/hour; 10/day", name="login", trusted_proxies=1))
route("/api", RateLimit(plan, key="header:X-Api-Key", name="api"))
route("/trial", RateLimit("1/hour", name="trial", dry_run=True))
route("/own", RateLimit("1/hour", name="own", key=lambda it: it.headers.get("x-token", "ada")))
each = RateLimit("1/hour", name="each", per_route=True)
route("/a", each)
route("/b", each)


@app.get("/metrics", response_class=PlainTextResponse)
def metrics():
    return generate_latest(registry)
