import pytest
from flask import Blueprint, Flask, g, request
from flask.views import MethodView

from tidegate import Concurrency, rate_limit
from tidegate.flask import RateLimiter

from .clients import Wsgi, statuses

pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture
def app():
    app = Flask(__name__)
    app.testing = True
    return app


def route(target, path, view=None):
    target.add_url_rule(path, path.strip("/") or "index", view or (lambda: "ok"))


def test_app_blueprint_and_view_limits_all_apply(app):
    limiter = RateLimiter("9/minute")
    outer, inner = Blueprint("outer", __name__), Blueprint("inner", __name__)
    limiter.limit("3/minute")(outer)
    route(inner, "/view", limiter.limit("1/minute")(lambda: "ok"))
    route(inner, "/plain")
    outer.register_blueprint(inner, url_prefix="/in")
    app.register_blueprint(outer)
    route(app, "/")
    limiter.init_app(app)
    limiter.init_app(app)
    site = Wsgi(app)
    replies = [site(path) for path in (*["/in/view"] * 2, *["/in/plain"] * 3, "/")]
    assert [reply.status for reply in replies] == [200, 429, 200, 200, 429, 200]
    assert [reply.headers["x-ratelimit-limit"] for reply in replies] == [*"113339"]
    assert replies[-1].headers["x-ratelimit-remaining"] == "5"


def test_exempt_views_blueprints_and_static_files(app):
    limiter = RateLimiter("0/minute", app=app)
    free, limited = Blueprint("free", __name__), Blueprint("limited", __name__)
    route(limiter.exempt(free), "/blueprint")
    route(limiter.limit("0/minute")(limited), "/view", limiter.exempt(lambda: "ok"))
    route(app, "/own", limiter.exempt(limiter.limit("0/minute")(lambda: "ok")))
    app.register_blueprint(free)
    app.register_blueprint(limited)
    paths = ["/blueprint", "/view", "/static/missing.css", "/own", "/missing"]
    assert [Wsgi(app)(path).status for path in paths] == [200, 200, 404, 429, 429]


def test_views_inherit_the_extensions_key_and_see_before_request_functions(app):
    limiter = RateLimiter(app=app, key=lambda: g.user, exempt=lambda: g.user == "root")
    app.before_request(lambda: setattr(g, "user", request.args["user"]))
    route(app, "/", limiter.limit("1/minute")(lambda: "ok"))
    users = ["ada", "ada", "bob", "root", "root"]
    assert [Wsgi(app)(f"/?user={user}").status for user in users] == [200, 429, 200, 200, 200]


def test_async_and_class_based_views(app):
    limiter = RateLimiter(app=app)

    @app.get("/async")
    @limiter.limit("1/minute")
    async def page():
        return "ok"

    @limiter.limit("1/minute")
    class Whole(MethodView):
        def get(self):
            return "ok"

    class OneMethod(MethodView):
        @limiter.limit("1/minute")
        def get(self):
            return "ok"

    route(app, "/whole", Whole.as_view("whole"))
    route(app, "/method", OneMethod.as_view("method"))
    for path in ("/async", "/whole", "/method"):
        assert statuses(Wsgi(app), 2, path) == [200, 429]


def test_error_handlers_and_a_response_replace_the_refusal(app):
    limiter = RateLimiter(app=app)
    app.register_error_handler(429, lambda error: (f"Wait {error.retry_after:.0f}", 429))
    route(app, "/", limiter.limit("1/minute")(lambda: "ok"))
    route(app, "/decorated", rate_limit("1/minute")(lambda: "ok"))
    route(app, "/own", limiter.limit("1/minute", response=lambda: ("Wait 60", 429))(lambda: "ok"))
    for path in ("/", "/decorated", "/own"):
        _, refused = Wsgi(app)(path), Wsgi(app)(path)
        assert (refused.body, refused.headers["retry-after"]) == (b"Wait 60", "60")


def test_flasks_test_client_and_request_context_leak_no_permit(app):
    limit = RateLimiter(app=app).limit(Concurrency(1), key=None)
    view = limit(lambda: "ok")
    route(app, "/", view)
    kept = [app.test_client().get("/") for _ in range(2)]
    assert [response.status_code for response in kept] == [200, 200]
    for _ in range(2):
        with app.test_request_context():
            assert view() == "ok"
            assert limit.limiter.peek().remaining == 0


def test_a_forgotten_init_app_is_an_error_and_not_a_pass(app):
    route(app, "/", RateLimiter().limit("1/minute")(lambda: "ok"))
    with pytest.raises(RuntimeError, match="init_app"):
        Wsgi(app)()


def test_mistakes_of_flasks_own_kind(app):
    with pytest.raises(TypeError, match=r"RateLimiter\(app=app\)"):
        RateLimiter(app)
    with pytest.raises(LookupError, match="key='user' is not a parameter"):
        RateLimiter().limit("1/s", key="user")(lambda: "ok")


@pytest.mark.parametrize("own_decorator", [False, True])
@pytest.mark.parametrize("order", ["extension first", "extension last", "blueprint last"])
def test_a_limit_above_the_route_decorator_is_an_error(app, own_decorator, order):
    limiter = RateLimiter(app=None if order == "extension last" else app)
    target = Blueprint("pages", __name__) if order == "blueprint last" else app
    limit = limiter.limit if own_decorator else rate_limit

    def set_up():
        @limit("1/minute")
        @target.get("/")
        def page():
            return "ok"

        limiter.init_app(app)
        if target is not app:
            app.register_blueprint(target)

    with pytest.raises(TypeError, match=r"page is written above its route decorator"):
        set_up()
