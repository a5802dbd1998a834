import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_short_soak(pytestconfig):
    command = [sys.executable, "-m", "tests.soak", "3", "--keys", "10000"]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == 0
