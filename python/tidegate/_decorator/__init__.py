"""`@rate_limit`."""
