"""Each way to install, on the oldest and the newest Python. It compiles: `make test-install`."""

import pytest

from tests.shipping.installs import SDIST, WHEEL, Environment, built
from tests.shipping.pages import ROOT

PACKAGES = {
    "wheel": lambda: built(WHEEL),
    "sdist": lambda: built(SDIST),
    "git": lambda: f"git+{ROOT.as_uri()}",
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("python", ["python3.11", "python3.14"])
@pytest.mark.parametrize("kind", PACKAGES)
def test_an_install_runs_the_first_example(kind, python, tmp_path, monkeypatch):
    # Otherwise pip would reuse the wheel that it built for the other Python.
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    Environment(tmp_path, python, PACKAGES[kind]()).check_first_example()
