"""LLM providers.

Four processes of eight tasks call a local provider through the `openai` SDK. The provider accepts
150 requests and a number of tokens in any two seconds, answers the rest with 429, and takes 50 ms.
A call uses 70 to 130 tokens. The share is of the ceiling that binds, over the whole run. aiolimiter
has a quarter of each limit in each process and pyrate-limiter shares them; both spend a call's
greatest use, and where no limit is given they are told the first one. The SDK's two retries are on
throughout, and tidegate has `retries=3` in the last rows. Peers run for half as long.
"""

from __future__ import annotations

import asyncio
import json
import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from time import monotonic
from typing import Any
from uuid import uuid4

import httpx2
import openai
import pyrate_limiter
from aiolimiter import AsyncLimiter

from tests.outbound.ceiling import PROCESSES, run_against
from tidegate.httpx2 import AsyncRateLimitTransport

from .harness import OURS, Row

REQUESTS, WINDOW, LATENCY, TASKS = 150, 2, 0.05, 8
PROMPT, PROMPT_TOKENS, OUTPUT = "word " * 32, 40, (30, 90)
AMPLE = 10**6


@dataclass
class Provider:
    tokens: int
    seconds: float
    #: "retry-after", "quota" or "nothing", with which its ceiling also halves midway.
    says: str
    window: deque[tuple[float, int]] = field(default_factory=deque)
    accepted: list[tuple[float, int]] = field(default_factory=list)
    refused: int = 0
    chance: random.Random = field(default_factory=lambda: random.Random(17))

    def limit_at(self, now: float) -> int:
        is_late = self.accepted and now - self.accepted[0][0] > self.seconds / 2
        return REQUESTS // 2 if self.says == "nothing" and is_late else REQUESTS

    @property
    def share(self) -> float:
        """Under a steady ceiling, from the time that it took to accept each further limit."""
        began, rounds = self.accepted[0][0], self.seconds / WINDOW
        if self.says == "nothing":
            in_time = sum(at < began + self.seconds for at, _ in self.accepted)
            return 100 * in_time / (rounds * 0.75 * REQUESTS)
        by_tokens = self.tokens < AMPLE
        units = [it if by_tokens else 1 for _, it in self.accepted]
        limit = self.tokens if by_tokens else REQUESTS
        gaps, ahead, between = [], 0, 0
        for at, (time, _) in enumerate(self.accepted):
            while ahead < len(units) and between < limit:
                between, ahead = between + units[ahead], ahead + 1
            if ahead < len(units):
                gaps.append((self.accepted[ahead][0] - time) * limit / between)
            between -= units[at]
        return 100 * WINDOW * len(gaps) / sum(gaps)

    def answer(self) -> tuple[int, str, bytes]:
        now, used = monotonic(), PROMPT_TOKENS + self.chance.randint(*OUTPUT)
        while self.window and self.window[0][0] <= now - WINDOW:
            self.window.popleft()
        has_tokens = sum(it for _, it in self.window) + used <= self.tokens
        if is_served := has_tokens and len(self.window) < self.limit_at(now):
            self.window.append((now, used))
            self.accepted.append((now, used))
        self.refused += not is_served
        reset, headers = self.window[0][0] + WINDOW - now, ""
        if self.says == "quota":
            figures = {"Limit": REQUESTS, "Remaining": REQUESTS - len(self.window), "Reset": reset}
            headers = "".join(f"X-RateLimit-{name}: {it:.3f}\r\n" for name, it in figures.items())
        if self.says != "nothing" and not is_served:
            headers += f"retry-after-ms: {1000 * reset:.0f}\r\n"
        reply = {"choices": [], "usage": {"total_tokens": used}} if is_served else {"error": {}}
        return 200 if is_served else 429, headers, json.dumps(reply).encode()

    async def talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                status, headers, body = self.answer()
                await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                await asyncio.sleep(LATENCY * (status == 200))
                headers += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
                writer.write(f"HTTP/1.1 {status} \r\n{headers}\r\n".encode() + body)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


class Waiting(httpx2.AsyncHTTPTransport):
    def __init__(self, *waits: Callable[[], Any]) -> None:
        super().__init__()
        self.waits = waits

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        for wait in self.waits:
            await wait()
        return await super().handle_async_request(request)


def with_aiolimiter(tokens: int) -> Waiting:
    calls, words = (AsyncLimiter(it / PROCESSES, WINDOW) for it in (REQUESTS, tokens))
    return Waiting(calls.acquire, partial(words.acquire, PROMPT_TOKENS + OUTPUT[1]))


def with_pyrate(bucket: Any) -> Waiting:
    return Waiting(partial(pyrate_limiter.Limiter(bucket).try_acquire_async, "call"))


def call_for(url: str, start: Any, seconds: float, transport: Any, failures: Any) -> None:
    async def task(client: openai.AsyncOpenAI, end: float) -> None:
        while monotonic() < end:
            try:
                await client.chat.completions.create(
                    model="m", messages=[{"role": "user", "content": PROMPT}], max_tokens=OUTPUT[1]
                )
            except openai.RateLimitError:
                with failures.get_lock():
                    failures.value += 1

    async def main() -> None:
        http = httpx2.AsyncClient(transport=transport())
        async with openai.AsyncOpenAI(api_key="-", base_url=url, http_client=http) as client:
            assert client.chat.completions  # Imports it.
            start.wait()
            await asyncio.gather(*(task(client, monotonic() + seconds) for _ in range(TASKS)))

    asyncio.run(main())


def compared(
    title: str, provider: tuple[int, int, str], bounds: tuple[float, float], **options: Any
) -> Iterator[Row]:
    (tokens, seconds, says), spawn = provider, get_context("spawn")
    calls = min(REQUESTS, tokens // (PROMPT_TOKENS + OUTPUT[1]))
    rates = [pyrate_limiter.Rate(calls, WINDOW * 1000)]
    with spawn.Manager() as manager:
        bucket = pyrate_limiter.MultiprocessBucket(rates, manager.list(), spawn.RLock())
        transports = {
            OURS: partial(AsyncRateLimitTransport, name=str(uuid4()), **options),
            "the SDK's retries": Waiting,
            "aiolimiter": partial(with_aiolimiter, tokens),
            "pyrate-limiter": partial(with_pyrate, bucket),
        }
        shares, refused, failed = {}, {}, {}
        for name, transport in transports.items():
            server = Provider(tokens, seconds if name == OURS else seconds / 2, says)
            failures = spawn.Value("i", 0)
            run_against(server, call_for, server.seconds, transport, failures)
            shares[name], failed[name] = server.share, failures.value
            refused[name] = 100 * server.refused / (server.refused + len(server.accepted))
    yield Row(title, shares.pop(OURS), shares, "%", bound=bounds[0], higher_is_better=True)
    yield Row("The same, refused", refused.pop(OURS), refused, "%", bound=bounds[1])
    if says == "nothing":
        yield Row("The same, calls that failed", failed.pop(OURS), failed, "", bound=0)


def rows() -> Iterator[Row]:
    for binding, tokens in (("requests", AMPLE), ("tokens", 12_000)):
        limits = {"limit": f"{REQUESTS}/{WINDOW}s", "tokens": f"{tokens}/{WINDOW}s"}
        title = f"Limits given, bound by {binding}"
        yield from compared(title, (tokens, 16, "retry-after"), (97, 0), **limits)
    yield from compared("No limit given, headers sent", (AMPLE, 16, "quota"), (95, 0.5))
    title = "No limit given, bare 429s, and a ceiling that halves"
    yield from compared(title, (AMPLE, 48, "nothing"), (80, 4), retries=3)
