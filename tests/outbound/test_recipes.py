"""Each recipe of docs/recipes.md, as it is written, against real parts."""

import re
import sys
from uuid import uuid4

from tests.shipping.installs import run as run_to_the_end
from tests.shipping.pages import ROOT
from tests.support.servers import environment, run

from .providers import INPUT, OUTPUT


def recipe(title, folder, then, **replaced):
    page = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    source = re.search(rf"## {title}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
    for old, new in replaced.values():
        assert old in source
        source = source.replace(old, new)
    (script := folder / "recipe.py").write_text(source + then, encoding="utf-8")
    return script


def keeps_two_a_second(times):
    return len(times) == 5 and all(b - a > 0.7 for a, b in zip(times, times[2:], strict=False))


def test_langchain(api, tmp_path):
    api.finish.set()
    then = f"""
import asyncio
from tidegate import Limiter
assert model.invoke("a").content == asyncio.run(model.ainvoke("a")).content == "A"
assert "".join(it.content for it in model.stream("bc")) == "BC"
[usage] = Limiter.parse("30000/minute", name="openai/tokens").usage("{api.host}")
assert usage.used == {3 * (INPUT + OUTPUT)}, usage
"""
    script = recipe("LangChain", tmp_path, then, key=("…", "unused"))
    run_to_the_end(sys.executable, script, env=environment())
    assert api.seen == ["a", "a", "bc"]


def test_scrapy(upstream, tmp_path):
    then = f"""
import scrapy.crawler
class Spider(scrapy.Spider):
    name = "spider"
    start_urls = [f"{upstream.url}/{{page}}" for page in range(5)]
    def parse(self, response): ...
process = scrapy.crawler.CrawlerProcess(settings | {{"TELNETCONSOLE_ENABLED": False}})
process.crawl(Spider)
process.start()
"""
    script = recipe("Scrapy", tmp_path, then, store=("shared://crawl", "memory://"))
    run_to_the_end(sys.executable, script, env=environment())
    assert keeps_two_a_second(upstream.times)


def test_celery(upstream, redis_url, tmp_path):
    queue, visit = str(uuid4()), f'client.get("{upstream.url}")'
    recipe(
        "Celery",
        tmp_path,
        f"""
import httpx
from celery.signals import worker_ready
client = httpx.Client()  # Made in a task, it would delay the first requests after their limit.
app.conf.task_default_queue = "{queue}"
worker_ready.connect(lambda **_: [send.delay(number) for number in range(5)], weak=False)
""",
        broker=("redis://localhost:6379", redis_url),
        work=('print("sending to", address)', visit),
    )
    worker = ["-m", "celery", "-A", "recipe", "worker", "-c", "3", "--without-mingle"]
    with run([sys.executable, *worker], cwd=tmp_path) as running:
        running.wait_until(lambda: len(upstream.times) == 5, "five tasks")
    assert keeps_two_a_second(upstream.times)
