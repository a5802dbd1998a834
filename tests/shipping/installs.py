"""Packages from `make dist`, installed as a user would: in a clean environment, elsewhere."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shipping.pages import README, ROOT, blocks

WHEEL = "*-abi3-*.whl"
FREE_THREADED_WHEEL = "*-cp314t-*.whl"
SDIST = "*.tar.gz"


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    if done.returncode:
        pytest.fail(f"{command} exited with {done.returncode}:\n{done.stdout}", pytrace=False)
    return done.stdout


def built(pattern):
    found = list((ROOT / "dist").glob(pattern))
    if not found:
        give_up = pytest.fail if os.getenv("CI") else pytest.skip
        give_up(f"there is no dist/{pattern}: `make test` builds it")
    (package,) = found
    return package


class Environment:
    """A virtual environment that holds one package and knows nothing of the checkout."""

    def __init__(self, folder, python, package):
        self.folder = folder
        self.python = folder / "venv" / "bin" / "python"
        self.run(python, "-m", "venv", "--without-pip", "venv")
        self.run(sys.executable, "-m", "pip", "--python", self.python, "install", package)

    def run(self, *command):
        inherited = ("PYTHONPATH", "PYO3_PYTHON", "VIRTUAL_ENV")
        env = {name: value for name, value in os.environ.items() if name not in inherited}
        return run(*command, cwd=self.folder, env=env)

    def evaluate(self, source):
        (self.folder / "program.py").write_text(source, encoding="utf-8")
        return self.run(self.python, "-W", "error", "program.py").strip()

    def check_first_example(self):
        location = self.evaluate("import tidegate; print(tidegate.__file__)")
        assert Path(location).is_relative_to(self.folder)
        assert self.evaluate("from tidegate import _native; print(_native.DEBUG_BUILD)") == "False"
        first_example, _ = blocks(README)[0]
        self.evaluate(first_example)
