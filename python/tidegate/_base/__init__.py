"""Errors, logging and the driver that lets sync and async callers share one body."""
