"""One limit across hosts, kept in Redis or Valkey."""

from ._stores.redis.store import RedisStore

__all__ = ["RedisStore"]
