"""Time spent waiting for a connection, less what this process's other threads took of it."""

from time import monotonic, process_time

#: However busy the process is, this share of the time counts.
_LEAST_SHARE = 1 / 8


class Stopwatch:
    """Each step of a login must win the GIL again, which beside busy threads is no outage."""

    def __init__(self) -> None:
        self._started, self._worked = monotonic(), process_time()

    def seconds(self) -> float:
        passed = monotonic() - self._started
        return max(passed - (process_time() - self._worked), passed * _LEAST_SHARE)
