"""A separately started interpreter that a test drives, one piece of source at a time."""

import ast
import pickle
import subprocess
import sys
from contextlib import contextmanager

from tests.support.servers import ROOT, environment


class Peer:
    def __init__(self, process):
        self.process = process
        self.pid = process.pid

    def __call__(self, source):
        """Run `source` at module level, and return the value of its last expression."""
        self.send(source)
        return self.receive()

    def send(self, source):
        pickle.dump(source, self.process.stdin)
        self.process.stdin.flush()

    def receive(self):
        value, error = pickle.load(self.process.stdout)
        if error:
            raise error
        return value

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait(30) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def start(directories=None, launcher=()):
    """With `directories`, segments go there and not among those of other tests."""
    with subprocess.Popen(
        [*launcher, sys.executable, "-W", "error", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment(),
        cwd=ROOT,
    ) as process:
        peer = Peer(process)
        try:
            peer("import os, sys, time; from tidegate import *")
            if directories:
                peer(f"from {__name__} import confine; confine({list(map(str, directories))})")
            yield peer
        finally:
            peer.kill()


def confine(directories):
    from tidegate._stores.host import segment_file

    segment_file.directories = lambda: directories


def _evaluate(source, namespace):
    module = ast.parse(source)
    last = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(module, "<peer>", "exec"), namespace)
    expression = ast.fix_missing_locations(ast.Expression(last))
    return eval(compile(expression, "<peer>", "eval"), namespace)


def _serve():
    from textwrap import dedent

    namespace = {"__name__": "peer"}
    while sys.stdin.buffer.peek(1):
        try:
            reply = _evaluate(dedent(pickle.load(sys.stdin.buffer)), namespace), None
        except Exception as error:
            reply = None, error
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
