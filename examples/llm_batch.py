"""A batch LLM client: requests a minute, tokens a minute and 20 in flight.

    OPENAI_API_KEY=... python examples/llm_batch.py MODEL < prompts.txt

Each line of input is a prompt. Set OPENAI_BASE_URL for another server with the same API.
"""

import asyncio
import sys
from collections.abc import Iterable

import openai

from tidegate import AllOf, Concurrency, SlidingLog
from tidegate.httpx2 import AsyncRateLimitTransport

LONGEST_ANSWER = 300
ATTEMPTS = 3

# At module level, so every worker that this program starts draws on the same budget.
budget = AllOf(
    requests=SlidingLog(500, 60),
    tokens=SlidingLog(30_000, 60),
    in_flight=Concurrency(20),
)


def make_client() -> openai.AsyncOpenAI:
    # `ask` spends the budget. At no cost, the transport only pauses it when the server says so.
    transport = AsyncRateLimitTransport(budget, key=None, cost=0)
    # The SDK's own retries would go round the budget.
    return openai.AsyncOpenAI(
        http_client=openai.DefaultAsyncHttpxClient(transport=transport), max_retries=0
    )


async def ask(client: openai.AsyncOpenAI, model: str, prompt: str, attempts: int = ATTEMPTS) -> str:
    estimate = len(prompt.encode()) // 3 + LONGEST_ANSWER
    async with budget.hold(cost={"tokens": estimate}) as grant:
        try:
            reply = await client.chat.completions.create(
                model=model,
                messages=[{"role": "user", "content": prompt}],
                max_completion_tokens=LONGEST_ANSWER,
            )
        except openai.RateLimitError:
            await grant.settle_async({"tokens": 0})
            if attempts == 1:
                raise
        else:
            if reply.usage:
                await grant.settle_async({"tokens": reply.usage.total_tokens})
            return reply.choices[0].message.content or ""
    return await ask(client, model, prompt, attempts - 1)


async def ask_all(model: str, prompts: Iterable[str]) -> list[str | BaseException]:
    """An answer or an error for each prompt, in order."""
    async with make_client() as client:
        asked = (ask(client, model, prompt) for prompt in prompts)
        return await asyncio.gather(*asked, return_exceptions=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    answers = asyncio.run(ask_all(sys.argv[1], filter(None, map(str.strip, sys.stdin))))
    for answer in answers:
        print(repr(answer))
    sys.exit(any(isinstance(answer, BaseException) for answer in answers))
