"""`tokens=`, with the real SDKs and with each client."""

import asyncio
import gc
import json
import pickle
import random
from uuid import uuid4

import anthropic
import httpx2
import openai
import pytest

from tests.support.servers import wait_until
from tidegate import Concurrency, LeakyBucket, RedisStore, SlidingLog
from tidegate._native import Op
from tidegate._outbound.tokens import Estimate, Meter, estimate
from tidegate.httpx2 import AsyncRateLimitTransport, RateLimitTransport
from tidegate.requests import RateLimitAdapter

from . import providers
from .providers import INPUT, OUTPUT

ASK = {"model": "m", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 500}
STREAM = {"stream": True}
WITH_USAGE = STREAM | {"stream_options": {"include_usage": True}}
CALLS = {
    "chat": (openai, lambda it: it.chat.completions.create(**ASK)),
    "chat stream": (openai, lambda it: it.chat.completions.create(**ASK, **WITH_USAGE)),
    "responses": (openai, lambda it: it.responses.create(model="m", input="hi")),
    "responses stream": (openai, lambda it: it.responses.create(model="m", input="hi", **STREAM)),
    "messages": (anthropic, lambda it: it.messages.create(**ASK)),
    "messages stream": (anthropic, lambda it: it.messages.create(**ASK, **STREAM)),
}


def sdk(vendor, *limit, **options):
    plain = httpx2.HTTPTransport(verify=False)  # Loading certificates is slow.
    transport = RateLimitTransport(*limit, transport=plain, key=None, **options)
    kind = openai.OpenAI if vendor is openai else anthropic.Anthropic
    return kind(http_client=httpx2.Client(transport=transport)), transport.limiter


def async_sdk(vendor, *limit, **options):
    plain = httpx2.AsyncHTTPTransport(verify=False)
    transport = AsyncRateLimitTransport(*limit, transport=plain, key=None, **options)
    kind = openai.AsyncOpenAI if vendor is openai else anthropic.AsyncAnthropic
    return kind(http_client=httpx2.AsyncClient(transport=transport)), transport.limiter


def tokens_used(limiter, key=None):
    return limiter.usage(key)[-1].used


@pytest.mark.parametrize("name", CALLS)
def test_the_true_use_is_settled(name, api, clock):
    api.finish.set()
    vendor, call = CALLS[name]
    client, limiter = sdk(vendor, "100/minute", tokens="30000/minute")
    with client:
        assert list(call(client))
    assert [it.used for it in limiter.usage()] == [1, INPUT + OUTPUT]


@pytest.mark.parametrize("name", CALLS)
def test_the_same_for_async_calls_with_no_limit_on_requests(name, api, clock):
    async def main():
        async with client:
            reply = await call(client)
            assert [it async for it in reply] if "stream" in name else reply

    api.finish.set()
    vendor, call = CALLS[name]
    client, limiter = async_sdk(vendor, tokens="30000/minute")
    asyncio.run(main())
    assert tokens_used(limiter) == INPUT + OUTPUT


@pytest.mark.parametrize("more", [{}, WITH_USAGE], ids=["whole", "stream"])
def test_every_client_counts_tokens(paced, api, clock, more):
    api.finish.set()
    client = paced("100/minute", tokens="30000/minute")
    assert client.fetch(f"{api.url}/chat/completions", json.dumps(ASK | more).encode()) == 200
    assert tokens_used(client.limiter, api.host) == INPUT + OUTPUT


def test_a_call_waits_for_its_estimate_and_goes_when_another_gives_back(api, clock, later):
    client, limiter = sdk(openai, "100/minute", tokens=(tokens := SlidingLog(2400, 60)))
    tokens.acquire(cost=2000)
    with client:
        reply = later(CALLS["chat"][1], client)
        assert not api.seen
        api.finish.set()
        tokens.refund(cost=200)
        assert reply.result().usage.total_tokens == INPUT + OUTPUT
    assert tokens_used(limiter) == 1800 + INPUT + OUTPUT


def test_the_sdks_own_retry_is_paced_and_a_refusal_costs_no_tokens(api, clock, later):
    api.finish.set()
    api.script.append((429, {"retry-after-ms": "1"}))
    client, limiter = sdk(anthropic, "100/minute", tokens="30000/minute")
    with client:
        reply = later(CALLS["messages"][1], client)
        assert (len(api.seen), tokens_used(limiter)) == (1, 0)
        clock.advance(1)
        assert reply.result().content[0].text == "HELLO"
    assert [it.used for it in limiter.usage()] == [2, INPUT + OUTPUT]


@pytest.mark.parametrize(("text", "least"), [("hello", 500), ("long " * 300, 1500)])
def test_a_stream_with_no_usage_never_costs_less_than_it_showed(api, clock, text, least):
    api.finish.set()
    client, limiter = sdk(openai, "100/minute", tokens="30000/minute")
    with client:
        ask = ASK | STREAM | {"messages": [{"role": "user", "content": text}]}
        assert all(chunk.choices for chunk in client.chat.completions.create(**ask))
    assert least < tokens_used(limiter) < 3 * least


def test_tokens_live_on_redis_with_their_limit(api, redis_url):
    api.finish.set()
    store, name = RedisStore(redis_url, timeout=10), str(uuid4())
    client, _ = sdk(openai, SlidingLog(9, 3600, name=name, store=store), tokens="30000/hour")
    with client:
        CALLS["chat"][1](client)
    elsewhere = SlidingLog(30_000, 3600, name=f"{name}/tokens", store=store)
    assert tokens_used(elsewhere) == INPUT + OUTPUT


def test_headers_about_tokens_are_kept_to_with_no_budget_given(api, clock, later):
    api.finish.set()
    left = {"limit": 60_000, "remaining": 100, "reset": "59.9s"}
    api.script.append((200, {f"x-ratelimit-{name}-tokens": it for name, it in left.items()}))
    client, _ = sdk(openai)
    with client:
        CALLS["chat"][1](client)
        clock.advance(0.2)
        reply = later(CALLS["chat"][1], client)
        clock.advance(0.25)  # A thousand come back in a second.
        assert reply.result()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore:unclosed")
def test_streams_that_are_left_after_a_break_do_not_hold_up_later_calls(api, clock):
    async def first_chunk():
        async for chunk in await client.chat.completions.create(**ASK, **STREAM):
            return chunk

    async def main():
        async with client, asyncio.timeout(30):
            return await asyncio.gather(*(first_chunk() for _ in range(5)))

    client, _ = async_sdk(openai, Concurrency(3))
    client.base_url = f"{api.url}/slow"
    gc.disable()
    try:
        assert all(asyncio.run(main()))
    finally:
        gc.enable()
        gc.collect()


def test_a_stream_that_is_kept_unread_is_named_as_the_cause(api, clock, caplog, monkeypatch):
    monkeypatch.setattr("tidegate._outbound.streams._LOOKS_TO_LOG", 1)
    client, _ = sdk(openai, Concurrency(1))
    client.base_url = f"{api.url}/slow"
    with client, client.chat.completions.create(**ASK, **STREAM):
        wait_until(lambda: "Close each stream" in caplog.text, "the warning")


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ({"model": "", "input": "abc" * 100}, (103, 1024)),
        ({"model": "", "input": "語" * 100, "max_output_tokens": 9, "n": 3}, (111, 27)),
        ({"model": "", "input": [1] * 100, "encoding_format": ""}, (108, 0)),
        ({"model": "", "input": "data:" + "A" * 10**6, "max_tokens": None}, (1607, 1024)),
        ({"model": "", "input": "a b" * 10**5, "max_tokens": 10**30}, (7500, 2500)),
        ({"name": "not a model's call"}, None),
        ([], None),
    ],
)
def test_estimates(call, expected):
    assert estimate(json.dumps(call), 10_000) == expected


@pytest.mark.parametrize("body", [None, b"", b"\xff{", b"[" * 100_000, '{"model": ' * 900 + "1"])
def test_other_bodies_cost_no_tokens(body):
    assert estimate(body, 10_000) is None


@pytest.mark.parametrize("form", [providers.chat, providers.responses, providers.messages])
def test_a_reply_is_read_alike_however_it_is_cut(form, clock):
    chance, limiter = random.Random(17), SlidingLog(10_000, 60)
    text = '"usage": {"total_tokens": 9999} "type": "message_start"'
    for key, call in enumerate([{}, WITH_USAGE] * 50):
        reply = form(call, text)
        data = (reply if call else json.dumps(reply, indent=key % 3)).encode()
        spend = limiter._call(Op.TAKE, key, 1000)
        parts = [spend.parts[0].costing(1000, spend.run_here()[0]._receipt)]
        meter, at = Meter(spend.replace(parts=parts), Estimate(100, 900)), 0
        while chunk := data[at : (at := at + chance.choice([1, 7, 60, 900]))]:
            for change in meter.feed(chunk):
                change.run_here()
                assert tokens_used(limiter, key) == INPUT + OUTPUT
        assert tokens_used(limiter, key) == INPUT + OUTPUT


@pytest.mark.parametrize("tokens", [30_000, Concurrency(5), LeakyBucket(1, 1)])
def test_a_budget_that_cannot_count_tokens_is_refused(tokens):
    with pytest.raises(TypeError, match="tokens"):
        RateLimitTransport("1/s", tokens=tokens)


def test_a_pickled_adapter_keeps_its_budget_of_tokens():
    adapter = RateLimitAdapter(tokens="500/hour")
    adapter.limiter.charge("key", {"tokens": 7})
    assert tokens_used(pickle.loads(pickle.dumps(adapter)).limiter, "key") == 7
