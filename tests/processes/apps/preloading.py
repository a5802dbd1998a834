"""A gunicorn configuration that imports the library in the arbiter, and uses nothing."""

from importlib import import_module

for name in ("subprocess", "tidegate._stores.host.segments", "tests.processes.apps.web"):
    import_module(name)
