"""An automatic name says what its limit guards, and no deploy of other code moves its counts."""

import os
import subprocess
import sys
from textwrap import dedent
from uuid import uuid4

import pytest

from tidegate import SlidingLog

PRELUDE = """
import re
import flask, httpx
from fastapi import APIRouter, Depends, FastAPI
from tidegate import *
from tidegate._placement import members
from tidegate.fastapi import RateLimit, Rule
from tidegate.flask import RateLimiter
from tidegate.httpx import RateLimitTransport
made, make = [], members.Member.__init__
members.Member.__init__ = lambda self, *given: made.append(self) or make(self, *given)
class Client:
    def __init__(self):
        self.limiter = SlidingLog(5, 60)
"""
NAMES = {
    "geocoder = SlidingLog(5, 60)": ["geocoder"],
    "github = Client()\ngitlab: Client = Client()": ["github.limiter", "gitlab.limiter"],
    "plans = {'free': SlidingLog(5, 60), 'pro': SlidingLog(9, 60)}": ["plans.free", "plans.pro"],
    "both = AllOf(user='5/minute', org='9/minute')": ["both/user", "both/org"],
    "each = [SlidingLog(n, 60) for n in (1, 2)]": ["each", "each#2"],
    "@rate_limit('5/minute', key='user')\n@rate_limit('9/minute')\ndef fetch(user): ...": [
        "fetch by user",
        "fetch",
    ],
    "class Api:\n @rate_limit('5/minute')\n def get(self): ...": ["Api.get"],
    "slow = rate_limit('5/minute')\n@slow\ndef first(): ...": ["slow"],
    "app = FastAPI()\n@app.post('/login', dependencies=[Depends(RateLimit('2/day'))])\n"
    "def login(): ...": ["POST /login"],
    "users = APIRouter()\n@users.get('/')\ndef index(_=Depends(RateLimit('2/day'))): ...": [
        "GET / on users"
    ],
    "def limited(rate): return [Depends(RateLimit(rate))]\napp = FastAPI()\n"
    "@app.put('/a', dependencies=limited('2/day'))\ndef a(): ...": ["PUT /a"],
    "def create_app():\n app, limits = flask.Flask('x'), RateLimiter()\n"
    " @app.route('/in', methods=['post'])\n @limits.limit('2/day')\n def login(): ...\n"
    "anything = create_app()": ["create_app > POST /in"],
    "limits = RateLimiter('9/day', rules=[Rule('2/day', paths='/in', methods='post')])": [
        "limits",
        "limits > POST /in",
    ],
    "def client(): return httpx.Client(transport=RateLimitTransport('5/minute'))\n"
    "a = client()\nb = client()": ["client", "client"],
}
JOB = """
    from tidegate import SlidingLog
    quota = SlidingLog(5, 86400)
    print(sum(quota.try_acquire() for _ in range(9)))
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, files=(), store=""):
        for name, source in dict(files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(dedent(source))
        env = os.environ | {"TIDEGATE_STORE": store}
        command = [sys.executable, "-B", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@pytest.fixture
def store(redis_url):
    return f"{redis_url}?prefix={uuid4().hex}&timeout=20"


def test_a_name_says_what_its_limit_guards(python):
    files = {f"m{at}.py": f"from prelude import *\n{it}" for at, it in enumerate(NAMES)}
    program = f"""
        import prelude
        for at in range({len(NAMES)}):
            prelude.made.clear()
            __import__(f"m{{at}}")
            made = [it for it in prelude.made if not it.policy.is_learnt]
            print([it.placement.name.removeprefix(f"m{{at}}:") for it in made])
    """
    printed = python("-c", dedent(program), files=files | {"prelude.py": PRELUDE})
    assert printed.splitlines() == [*map(repr, NAMES.values())]


def test_deploys_that_add_and_tighten_limits_move_no_count(python, store):
    def deploy(**rates):
        source = "from fastapi import *\nfrom tidegate.fastapi import RateLimit\napp = FastAPI()\n"
        for path, rate in rates.items():
            source += f"@app.post('/{path}', dependencies=[Depends(RateLimit({rate!r}))])\n"
            source += "def view(): ...\n"
        program = (
            "import warnings; warnings.simplefilter('ignore')\n"
            "import shop, starlette.testclient as t\n"
            f"print(*(t.TestClient(shop.app).post(it).status_code for it in {[*rates]}))"
        )
        return python("-c", program, files={"shop.py": source}, store=store)

    assert deploy(login="1/day") == "200"
    assert deploy(signup="1/day", login="1/day") == "200 429"
    assert deploy(login="2/day", signup="1/day") == "200 429"
    assert deploy(login="1/day") == "429"


def test_a_file_has_one_name_and_two_files_have_two(python, store):
    files = {"pyproject.toml": "", "a.py": JOB, "b.py": JOB, "jobs/a.py": JOB}
    files |= {"shop/__init__.py": "", "shop/a.py": JOB}
    first = [python(it, files=files, store=store) for it in files if it.endswith(("a.py", "b.py"))]
    assert first == ["5"] * 4
    again = [("-c", "import a"), ("-m", "b"), ("-c", "import jobs.a"), ("-m", "shop.a")]
    assert [python(*arguments, store=store) for arguments in again] == ["0"] * 4


@pytest.mark.parametrize(
    "cell",
    [
        "limiter = SlidingLog(5, 3600)",
        "@rate_limit('5/hour')\ndef call(): ...\nlimiter = call.limiter",
    ],
)
def test_a_cell_that_is_run_again_is_the_same_budget(cell):
    notebook, admitted = {"__name__": f"n{uuid4().hex}"}, []
    for _ in range(3):
        exec(f"from tidegate import *\n{cell}", notebook)
        admitted.append(sum(notebook["limiter"].try_acquire_many([None] * 9)))
    assert admitted == [5, 0, 0]


@pytest.mark.parametrize("is_used_first", [False, True])
def test_use_before_it_is_handed_on_makes_no_difference(is_used_first):
    from tidegate.httpx import RateLimitTransport

    def factory():
        limiter = SlidingLog(5, 3600)
        if is_used_first:
            limiter.peek(key)
        RateLimitTransport(limiter)
        return limiter

    key = uuid4()
    assert [sum(factory().try_acquire_many([key] * 9)) for _ in range(2)] == [5, 0]


def test_what_was_spent_or_held_goes_along_when_a_limiter_is_handed_on():
    from tidegate import Concurrency, rate_limit

    log, permits = SlidingLog(5, 3600), Concurrency(1)
    log.hit("k", 3)
    log.pause("banned", seconds=60)
    with permits:
        for limiter in (log, permits):
            rate_limit(limiter)(lambda: None)
            assert "shared" in repr(limiter)
        assert (log.peek("k").remaining, bool(log.peek("banned"))) == (2, False)
        assert not permits.peek()
    assert permits.peek()


def test_a_limit_inside_a_view_is_one_budget():
    import fastapi
    import flask
    from starlette.testclient import TestClient

    from tidegate import RateLimitExceeded, rate_limit
    from tidegate.flask import RateLimiter

    site, api = flask.Flask(__name__), fastapi.FastAPI()
    limits = RateLimiter(app=site)

    @site.get("/")
    def login():
        return limits.limit("2/hour")(lambda: "ok")()

    def is_let_in(rate):
        try:
            return rate_limit(rate)(lambda: True)()
        except RateLimitExceeded:
            return False

    @api.get("/async")
    async def on_the_loop():
        return is_let_in("2/hour")

    @api.get("/sync")
    def on_a_thread():
        return is_let_in("2/day")

    assert [site.test_client().get("/").status_code for _ in range(9)].count(200) == 2
    for path in ("/async", "/sync"):
        assert sum(TestClient(api).get(path).json() for _ in range(9)) == 2


def test_a_shared_url_joins_separate_programs(python, tmp_path):
    confined = f"from tidegate._stores.host import segment_file as f\nf.directories = lambda: [{str(tmp_path)!r}]"  # noqa: E501
    files = {"job.py": confined + dedent(JOB)}
    urls = ["shared://shop", " SHARED://shop/ ", "shared://other", "memory://", ""]
    assert [python("job.py", files=files, store=url) for url in urls] == ["5", "0", "5", "5", "5"]


@pytest.mark.parametrize("url", ["memory://", "", " Memory:// "])
def test_another_librarys_default_url_does_not_multiply_a_limit(url):
    assert "this server's workers" in repr(SlidingLog(5, 60, name="any", store=url))


@pytest.mark.parametrize("url", ["shared://", "shared://a?secret", "shared", "mongo://secret@x"])
def test_a_bad_url_is_explained_and_not_quoted(url):
    with pytest.raises(ValueError, match="shared://") as raised:
        SlidingLog(5, 60, store=url)
    assert "secret" not in str(raised.value)
