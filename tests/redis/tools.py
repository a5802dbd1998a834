"""What several of these test modules need."""

import asyncio
import subprocess
import sys
import threading
from contextlib import contextmanager
from textwrap import dedent

from tests.support.redis import wait_until


def usage_keys(client, prefix="*"):
    """Every key but the catalogue."""
    return client.keys(f"{prefix}:*}}:*")


def scripts_run(client):
    stats = client.info("commandstats")
    rows = [stats.get(f"cmdstat_{name}", {}) for name in ("eval", "evalsha")]
    return sum(row.get("calls", 0) - row.get("failed_calls", 0) for row in rows)


def wait_for_recovery(limiter, key=None):
    wait_until(lambda: not limiter.peek(key).degraded)


def python(code, *arguments):
    """The command that runs this code, with warnings as errors."""
    return [sys.executable, "-W", "error", "-c", dedent(code), *map(str, arguments)]


def output_of(code, *arguments, **options):
    done = subprocess.run(python(code, *arguments), capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


class Load:
    """Threads and tasks that hit some keys in turn, and keep every decision."""

    def __init__(self, limiter, keys):
        self.limiter, self.keys = limiter, keys
        self.decisions, self.errors = [], []
        self.stopped = False

    def in_thread(self):
        while not self.stopped:
            for key in self.keys:
                self.decisions.append(self.limiter.hit(key))
            threading.Event().wait(0.002)

    def in_tasks(self):
        async def task():
            while not self.stopped:
                for key in self.keys:
                    self.decisions.append(await self.limiter.hit_async(key))
                await asyncio.sleep(0.002)

        async def tasks():
            await asyncio.gather(*(task() for _ in range(8)))

        asyncio.run(tasks())

    def noting_errors(self, work):
        try:
            work()
        except BaseException as error:
            self.errors.append(error)

    def wait_for(self, count, *, degraded):
        """Until the newest `count` decisions are all new, and all degraded or all not."""
        start = len(self.decisions)

        def reached():
            if self.errors:
                raise self.errors[0]
            newest = self.decisions[-count:] if len(self.decisions) >= start + count else []
            return {decision.degraded for decision in newest} == {degraded}

        wait_until(reached, 60)


@contextmanager
def under_load(limiter, keys=("a", "b", "c")):
    load = Load(limiter, keys)
    threads = [
        threading.Thread(target=load.noting_errors, args=[work])
        for work in (load.in_thread, load.in_thread, load.in_tasks)
    ]
    for thread in threads:
        thread.start()
    try:
        load.wait_for(50, degraded=False)
        yield load
    finally:
        load.stopped = True
        for thread in threads:
            thread.join()
    assert not load.errors


# As Redis's own `struct`: it reads every number as a float, and cuts off a fraction to write one.
STRUCT = """
struct = {}
function struct.unpack(...)
  local values = { string.unpack(...) }
  for at = 1, #values - 1 do
    values[at] = math.type(values[at]) and values[at] + 0.0 or values[at]
  end
  return table.unpack(values)
end
struct.pack = string.pack
"""
