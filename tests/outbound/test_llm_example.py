"""examples/llm_batch.py, with the real `openai` package against a local server."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from examples import llm_batch
from tests.support.servers import ROOT, wait_until


@pytest.fixture
def batch(api, clock):
    with ThreadPoolExecutor() as pool:
        yield lambda prompts: pool.submit(asyncio.run, llm_batch.ask_all("model", prompts))
        api.finish.set()
        clock.advance(3600)


def test_estimates_hold_calls_back_until_settled_and_priority_goes_first(api, batch, clock):
    # The estimates come to more than a minute's tokens, and the clock stands still.
    prompts = [*(f"p{number}" for number in range(130)), "!now"]
    answers = batch(prompts)
    wait_until(lambda: len(api.seen) > 80 and clock._alarms, "calls to wait")
    assert len(api.seen) < 100
    api.finish.set()
    assert answers.result() == [prompt.upper().removeprefix("!") for prompt in prompts]
    assert api.seen.index("now") < api.seen.index("p129")


def test_a_prompt_that_fails_ends_in_its_error(api, batch):
    api.finish.set()
    api.script.append((400, {}))
    [answer] = batch(["a"]).result()
    assert isinstance(answer, openai.BadRequestError)


def test_it_runs_as_a_program(api):
    api.finish.set()
    command = [sys.executable, ROOT / "examples/llm_batch.py", "model"]
    done = subprocess.run(command, input="a\n\nb\n", text=True, capture_output=True, check=True)
    assert (done.stdout, "100%" in done.stderr) == ("'A'\n'B'\n", True)
