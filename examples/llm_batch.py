"""A batch of prompts within a provider's limits, with a progress bar.

    OPENAI_API_KEY=... python examples/llm_batch.py MODEL < prompts.txt

Each line of input is a prompt, and one that starts with "!" goes ahead of the rest. Set
OPENAI_BASE_URL for another server with the same API. It needs `openai` and `rich`.
"""

import asyncio
import sys

import openai
from rich.console import Console
from rich.progress import track

import tidegate
from tidegate.httpx2 import AsyncRateLimitTransport


def make_client() -> openai.AsyncOpenAI:
    transport = AsyncRateLimitTransport("500/minute", tokens="30000/minute")
    return openai.AsyncOpenAI(http_client=openai.DefaultAsyncHttpxClient(transport=transport))


async def ask(client: openai.AsyncOpenAI, model: str, prompt: str) -> str:
    with tidegate.priority(1 if prompt.startswith("!") else 0):
        reply = await client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": prompt.removeprefix("!")}],
            max_completion_tokens=300,
        )
    return reply.choices[0].message.content or ""


async def ask_all(model: str, prompts: list[str]) -> list[str | BaseException]:
    """An answer or an error for each prompt, in order."""
    async with make_client() as client:
        tasks = [asyncio.create_task(ask(client, model, prompt)) for prompt in prompts]
        finished = asyncio.as_completed(tasks)
        for task in track(finished, "Asking", len(tasks), console=Console(stderr=True)):
            await asyncio.gather(task, return_exceptions=True)
        return await asyncio.gather(*tasks, return_exceptions=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    answers = asyncio.run(ask_all(sys.argv[1], [*filter(None, map(str.strip, sys.stdin))]))
    for answer in answers:
        print(repr(answer))
    sys.exit(any(isinstance(answer, BaseException) for answer in answers))
