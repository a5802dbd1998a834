from functools import partial

import django
import pytest
from django.conf import settings
from django.test import override_settings

import tidegate
from tidegate.testing import isolated

from . import sites

APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "UNAUTHENTICATED_USER": None,
}


@pytest.fixture(autouse=True)
def django_settings():
    if not settings.configured:
        settings.configure(LOGGING_CONFIG=None, INSTALLED_APPS=APPS)
    with override_settings(ALLOWED_HOSTS=["*"], REST_FRAMEWORK=REST_FRAMEWORK, USE_I18N=False):
        django.setup()
        yield


@pytest.fixture(autouse=True)
def forget_proxies_and_hints():
    tidegate.configure(trusted_proxies=None)
    yield
    tidegate.configure(trusted_proxies=None)


@pytest.fixture
def clock():
    with isolated() as clock:
        yield clock


def _builder(kinds):
    @pytest.fixture(params=kinds, ids=lambda kind: kind.__name__)
    def fixture(request):
        """Builds a site from a limit's options, and optionally the `view` that it calls."""
        return partial(_build, request.param)

    return fixture


def _build(kind, limit=None, view=lambda: 200, **options):
    return kind(view, limit=limit, **options)


build = _builder(sites.SITES)
build_with_rules = _builder(sites.WITH_RULES)
build_after_routing = _builder(sites.AFTER_ROUTING)
build_before_routing = _builder(sites.BEFORE_ROUTING)
