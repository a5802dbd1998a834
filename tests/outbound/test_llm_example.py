"""examples/llm_batch.py, with the real `openai` package against a local server."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from examples import llm_batch
from tests.support.servers import ROOT, wait_until
from tidegate import AllOf

from .upstream import Handler, serving

TOKENS_USED = 50


class Completions(Handler):
    def do_POST(self):
        prompt = json.loads(self.body())["messages"][0]["content"]
        self.server.seen.append(prompt)
        self.server.finish.wait()
        status, headers = self.server.script.popleft() if self.server.script else (200, {})
        reply = {
            "choices": [{"message": {"role": "assistant", "content": prompt.upper()}}],
            "usage": {"total_tokens": TOKENS_USED},
        }
        body = json.dumps(reply).encode()
        self.head(status, {**headers, "Content-Type": "application/json"}, len(body))
        self.wfile.write(body)


@pytest.fixture
def api(monkeypatch):
    with serving(Completions) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        yield server


@pytest.fixture
def batch(api, clock):
    with ThreadPoolExecutor() as pool:
        yield lambda prompts: pool.submit(asyncio.run, llm_batch.ask_all("model", prompts))
        api.finish.set()
        clock.advance(3600)


def remaining():
    members = llm_batch.budget._members
    return {name: AllOf._of([(None, it)]).peek(cost=0).remaining for name, it in members}


def test_twenty_fly_at_once_and_true_use_is_settled(api, batch):
    # The estimates come to more than a minute's tokens, and the clock stands still.
    prompts = [f"p{number % 10}" for number in range(120)]
    answers = batch(prompts)
    wait_until(lambda: len(api.seen) >= 20, "twenty requests")
    assert remaining() == {"requests": 480, "tokens": 30_000 - 20 * 300, "in_flight": 0}
    api.finish.set()
    assert answers.result() == [prompt.upper() for prompt in prompts]
    assert remaining() == {"requests": 380, "tokens": 30_000 - 120 * TOKENS_USED, "in_flight": 20}


def test_a_429_pauses_the_batch_and_the_prompt_is_asked_again(api, batch, clock):
    api.finish.set()
    api.script.append((429, {"retry-after-ms": "2500"}))
    answers = batch(["a"])
    wait_until(lambda: clock._alarms, "the pause")
    assert (api.seen, llm_batch.budget.peek().retry_after) == (["a"], 2.5)
    clock.advance(2.5)
    assert answers.result() == ["A"]
    assert remaining() == {"requests": 498, "tokens": 30_000 - TOKENS_USED, "in_flight": 20}


def test_a_prompt_that_is_always_refused_ends_in_its_error(api, batch):
    api.finish.set()
    api.script += [(429, {})] * 5
    [answer] = batch(["a"]).result()
    assert isinstance(answer, openai.RateLimitError)
    assert len(api.seen) == llm_batch.ATTEMPTS


def test_it_runs_as_a_program(api):
    api.finish.set()
    command = [sys.executable, ROOT / "examples/llm_batch.py", "model"]
    assert subprocess.check_output(command, input="a\n\nb\n", text=True) == "'A'\n'B'\n"
