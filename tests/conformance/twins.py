"""Lets a test that is written with the sync calls run on the coroutine twins."""


class Awaited:
    """A limiter or grant whose every call runs its `_async` twin to the end."""

    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    @staticmethod
    def unwrap(value):
        return value._target if isinstance(value, Awaited) else value

    def __getattr__(self, name):
        twin = getattr(self._target, f"{name}_async")
        return lambda *args, **kwargs: self._loop.run_until_complete(twin(*args, **kwargs))

    @property
    def decision(self):
        return self._target.decision

    def hold(self, *args, **kwargs):
        return Awaited(self._target.hold(*args, **kwargs), self._loop)

    def __enter__(self):
        return Awaited(self._loop.run_until_complete(self._target.__aenter__()), self._loop)

    def __exit__(self, *details):
        return self._loop.run_until_complete(self._target.__aexit__(*details))
