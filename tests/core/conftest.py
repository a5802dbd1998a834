import os
import subprocess
import sys
from contextlib import closing
from textwrap import dedent

import pytest

from tests.conformance.crowd import Crowd
from tidegate.testing import ManualClock


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture(params=["threads", "tasks"])
def crowd(request, monkeypatch):
    with closing(Crowd(request.param, monkeypatch)) as crowd:
        yield crowd


@pytest.fixture
def run(tmp_path):
    """Runs a program in a new interpreter. It must succeed with nothing on stderr."""

    def run(source, *arguments, **environment):
        script = tmp_path / "program.py"
        script.write_text(dedent(source))
        # From 3.12, Python warns about `fork` in a process that has threads.
        flags = ["-W", "error", "-W", "ignore:This process:DeprecationWarning"]
        done = subprocess.run(
            [sys.executable, *flags, script, *arguments],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run
