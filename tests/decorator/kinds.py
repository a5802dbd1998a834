"""The four kinds of callable, each made from a plain body and run to its end."""

import asyncio
import inspect


def function(body):
    def made(user="ann"):
        return body()

    return made


def coroutine(body):
    async def made(user="ann"):
        return body()

    return made


def generator(body):
    def made(user="ann"):
        yield body()

    return made


def async_generator(body):
    async def made(user="ann"):
        yield body()

    return made


KINDS = [function, coroutine, generator, async_generator]


def run(limited, *args, **kwargs):
    """What the body returned."""

    async def collect():
        return [item async for item in result]

    result = limited(*args, **kwargs)
    if inspect.iscoroutine(result):
        return asyncio.run(result)
    if inspect.isasyncgen(result):
        [result] = asyncio.run(collect())
    elif inspect.isgenerator(result):
        [result] = result
    return result
