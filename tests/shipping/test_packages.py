"""What the wheel and the sdist hold, and what a user gets from installing a wheel."""

import sys
import tarfile
import zipfile
from fnmatch import fnmatch

import pytest

from tests.shipping.installs import FREE_THREADED_WHEEL, SDIST, WHEEL, Environment, built
from tests.shipping.pages import ROOT

USER_PROGRAM = """
from collections.abc import Callable
from typing import assert_type

from tidegate import Decision, TokenBucket, rate_limit


@rate_limit("10/s", key="user")
def search(user: str, *, page: int = 1) -> list[str]:
    return [user] * page


@rate_limit(rate=15, capacity=100)
async def fetch(url: str) -> bytes:
    return url.encode()


async def main() -> None:
    assert_type(search("ada", page=2), list[str])
    assert_type(await fetch("/"), bytes)
    assert_type(TokenBucket(15, 100).hit("ada"), Decision)


callback: Callable[[str], list[str]] = search
search(1)  # type: ignore[arg-type]  # pyright: ignore[reportArgumentType]
search("ada", pages=2)  # type: ignore[call-arg]  # pyright: ignore[reportCallIssue]
"""

PYRIGHT_SETTINGS = """{
    "include": ["user.py"],
    "typeCheckingMode": "strict",
    "enableTypeIgnoreComments": false,
    "reportUnnecessaryTypeIgnoreComment": "error"
}"""


def sources(folder, *patterns):
    found = (path for pattern in patterns for path in folder.rglob(pattern))
    return {path.relative_to(folder).as_posix() for path in found}


def python_sources():
    return sources(ROOT / "python", "*.py", "*.pyi", "*.lua", "py.typed")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("user"), sys.executable, built(WHEEL))
    (environment.folder / "user.py").write_text(USER_PROGRAM)
    return environment


@pytest.mark.parametrize("pattern", [WHEEL, FREE_THREADED_WHEEL])
def test_a_wheel_holds_the_sources_and_one_extension(pattern):
    with zipfile.ZipFile(built(pattern)) as wheel:
        files = {name for name in wheel.namelist() if ".dist-info/" not in name}
    extensions = {name for name in files if fnmatch(name, "tidegate/_native.*.so")}
    assert len(extensions) == 1
    assert files - extensions == python_sources()


def test_the_sdist_holds_what_a_build_needs_and_nothing_else():
    with tarfile.open(built(SDIST)) as sdist:
        files = {member.name.partition("/")[2] for member in sdist if member.isfile()}
    assert files == {
        *(".cargo/config.toml", "build.rs", "Cargo.lock", "Cargo.toml", "pyproject.toml"),
        *("CHANGELOG.md", "LICENSE", "PKG-INFO", "README.md", "benches/governor.rs"),
        *(f"python/{name}" for name in python_sources()),
        *(f"src/{name}" for name in sources(ROOT / "src", "*.rs")),
    }


def test_the_wheel_runs_the_first_example(installed):
    installed.check_first_example()


def test_the_wheel_brings_no_other_package(installed):
    listing = "from importlib.metadata import distributions as d; print([x.name for x in d()])"
    assert installed.evaluate(listing) == "['tidegate']"


def test_the_wheel_offers_its_pytest_plugin(installed):
    listing = "from importlib.metadata import entry_points as e; print(*e(group='pytest11').names)"
    assert installed.evaluate(listing) == "tidegate"


def test_strict_mypy_sees_true_signatures(installed):
    options = ("--strict", "--python-executable", installed.python)
    assert "Success" in installed.run(sys.executable, "-m", "mypy", *options, "user.py")


def test_strict_pyright_sees_true_signatures(installed):
    (installed.folder / "pyrightconfig.json").write_text(PYRIGHT_SETTINGS)
    report = installed.run(sys.executable, "-m", "basedpyright", "--pythonpath", installed.python)
    assert "0 errors, 0 warnings" in report


def test_the_free_threaded_wheel_leaves_the_gil_off(tmp_path):
    environment = Environment(tmp_path, ROOT / ".venv-3.14t/bin/python", built(FREE_THREADED_WHEEL))
    environment.check_first_example()
    assert environment.evaluate("import sys, tidegate; print(sys._is_gil_enabled())") == "False"
