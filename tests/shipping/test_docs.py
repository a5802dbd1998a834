"""Every example in the README and the manual runs, and every link between pages leads somewhere."""

import os
import re
import sys

import pytest

from tests.shipping.installs import run
from tests.shipping.pages import PAGES, ROOT, blocks, program
from tests.support.redis import redis_server


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=name_of)
def test_the_examples_run(page, tmp_path):
    script = tmp_path / "page.py"
    with redis_server() as server:
        source = program(page).replace("redis://localhost:6379", server.url)
        script.write_text(source, encoding="utf-8")
        run(sys.executable, script, cwd=tmp_path, env={**os.environ, "REDIS_URL": server.url})


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
