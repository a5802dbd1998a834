"""State in Redis or Valkey."""

try:
    import hiredis as _hiredis  # noqa: F401
    import redis as _redis  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"RedisStore needs the package {error.name!r}: pip install 'tidegate[redis]'",
        name=error.name,
    ) from None
