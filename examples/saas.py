"""An API whose customers have plans.

    uvicorn examples.saas:app --workers 4
    curl -i -H "X-API-Key: free-key" localhost:8000/search

The limits hold across the workers, and the monthly quotas, in quotas.db, across restarts. Set
TIDEGATE_STORE to a Redis URL to hold them all across hosts.
"""

import asyncio
import os
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import StreamingResponse

from tidegate import AllOf, Concurrency, Decision, Limiter, Quota
from tidegate.fastapi import RateLimit, RateLimitMiddleware

# Each plan's burst limit and calls a month. A customer who changes plan keeps what they have used.
PLANS = {"free": ("10/minute", 100), "pro": ("100/minute", 10_000), "enterprise": None}
QUOTAS = os.getenv("TIDEGATE_STORE") or "sqlite:///quotas.db"


@dataclass
class Account:
    id: int
    plan: str
    billing_day: date = date(2027, 1, 1)
    time_zone: str = "UTC"


ACCOUNTS = {
    "free-key": Account(1, "free"),
    "pro-key": Account(2, "pro", date(2026, 10, 31), "Asia/Tokyo"),
    "enterprise-key": Account(3, "enterprise"),
}


async def signed_in(x_api_key: Annotated[str, Header()] = "") -> Account:
    if x_api_key not in ACCOUNTS:
        raise HTTPException(401, "Unknown API key")
    return ACCOUNTS[x_api_key]


async def account_id(account: Annotated[Account, Depends(signed_in)]) -> int:
    return account.id


@lru_cache(maxsize=10_000)
def limit_of(burst: str, calls: int, time_zone: str, billing_day: date) -> Limiter:
    monthly = Quota(calls, "month", tz=time_zone, anchor=billing_day, name="calls", store=QUOTAS)
    return AllOf(burst, monthly)


async def plan_limit(account: Annotated[Account, Depends(signed_in)]) -> Limiter | None:
    plan = PLANS[account.plan]
    return plan and limit_of(*plan, account.time_zone, account.billing_day)


by_plan = RateLimit(Depends(plan_limit), key=Depends(account_id))
one_export_at_a_time = RateLimit(Concurrency(1), key=Depends(account_id))
# An answer is charged an estimate before it starts, and its true size when it ends.
tokens = RateLimit("10000/hour", key=Depends(account_id), cost=500)

api = APIRouter(dependencies=[Depends(by_plan)])


@api.get("/search")
async def search(q: str = "") -> dict[str, list[str]]:
    return {"results": [plan for plan in PLANS if q in plan]}


@api.get("/usage")
async def usage(decision: Annotated[Decision | None, Depends(by_plan)]) -> dict[str, int | None]:
    return {"remaining": None if decision is None else decision.remaining}


@api.get("/usage/details")
async def details(request: Request, account: Annotated[Account, Depends(signed_in)]) -> dict:
    return {
        "requests": [it._asdict() for it in await by_plan.usage_async(request)],
        "tokens": [it._asdict() for it in await tokens.usage_async(account.id)],
    }


@api.get("/answer", dependencies=[Depends(tokens)])
async def answer(request: Request, q: str = "") -> StreamingResponse:
    async def words():
        sent = 0
        try:
            for word in f"You asked about {q}".split():
                await asyncio.sleep(0.01)
                sent += 1
                yield f"{word} "
        finally:
            # Shielded, so that a client which hangs up pays for what it got.
            await asyncio.shield(tokens.settle_async(request, sent))

    return StreamingResponse(words(), media_type="text/plain")


@api.get("/export", dependencies=[Depends(one_export_at_a_time)])
async def export() -> StreamingResponse:
    async def rows():
        for number in range(5):
            await asyncio.sleep(0.05)
            yield f"row {number}\n"

    return StreamingResponse(rows(), media_type="text/plain")


app = FastAPI(title="A SaaS API with plans")
app.include_router(api)
# Before any key is looked up, a ceiling for each address.
app.add_middleware(RateLimitMiddleware, limit="1000/minute", exempt=["/health"])


@app.get("/health")
async def health() -> str:
    return "ok"
