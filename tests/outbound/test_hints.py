import random
from time import process_time

import pytest

from tidegate._native import read_hints

NOW = 1_798_891_200.0  # Saturday 2 January 2027, at noon UTC.
SPENT = "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: "

CASES = [
    (429, "Retry-After: 30", 30),
    (503, "RETRY-AFTER:  1.5 ", 1.5),
    (429, "Retry-After: 0", 0),
    (429, "Retry-After: 5\nRetry-After: 5", 5),
    (429, "Retry-After: Sat, 02 Jan 2027 12:01:00 GMT", 60),
    (429, "Retry-After: Saturday, 02-Jan-27 12:01:00 GMT", 60),
    (429, "Retry-After: Sat Jan  2 12:01:00 2027", 60),
    (429, "Retry-After: Sat, 02 Jan 2027 11:00:00 GMT", 0),
    (429, "Retry-After: 2\nretry-after-ms: 1250", 1.25),
    (429, "Retry-After: 2\nretry-after-ms: nan", 2),
    (429, f"Retry-After: 2\n{SPENT}60", 2),
    (429, f"Retry-After: soon\n{SPENT}60", 60),
    (200, "Retry-After: 30", None),
    (429, "Server: nginx", None),
    # The server's clock is an hour behind, then only as far as rounding puts it.
    (429, "Date: Sat, 02 Jan 2027 11:00:00 GMT\nRetry-After: Sat, 02 Jan 2027 11:00:09 GMT", 9),
    (403, f"Date: Sat, 02 Jan 2027 11:59:59 GMT\n{SPENT}1798891209", 9),
    (200, f"{SPENT}45", 45),
    (200, f"{SPENT}1798891245", 45),
    (200, f"{SPENT}1798891245500", 45.5),
    (200, f"{SPENT}Sat, 02 Jan 2027 12:00:45 GMT", 45),
    (200, f"{SPENT}2027-01-02t13:00:45+01:00", 45),
    (200, f"{SPENT}1798891245\nX-RateLimit-Reset-After: 44.5", 44.5),
    (200, f"{SPENT}45\nAge: 3", None),
    (200, f"{SPENT}45\nAge: 0", 45),
    (200, "X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 45", None),
    (200, "X-RateLimit-Remaining: -1\nX-RateLimit-Reset: 45", 45),
    (200, "X-RateLimit-Remaining: -1\nX-RateLimit-Reset: 45\nX-RateLimit-Limit: -1", None),
    (403, "Retry-After: 60", 60),
    (429, "X-RateLimit-Reset: 45", 45),
    (429, "X-RateLimit-Remaining: 9\nX-RateLimit-Reset: 45", None),
    (200, "X-RateLimit-Reset: 45", None),
    (
        200,
        "anthropic-ratelimit-requests-limit: 50\nanthropic-ratelimit-requests-remaining: 0\n"
        "anthropic-ratelimit-requests-reset: 2027-01-02T12:01:00Z",
        1.2,
    ),
    (200, "X-RateLimit-Remaining: 0", None),
    (200, "x-rate-limit-remaining: 0.0\nx-rate-limit-reset: 45", 45),
    (200, "RateLimit-Remaining: 0\nRateLimit-Reset: 45", 45),
    (200, "x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 1h6m0.5s", 3960.5),
    (200, "x-ratelimit-remaining-requests: 0\nx-ratelimit-reset-requests: 20ms", 0.02),
    (200, "x-ratelimit-remaining-requests: 0\nx-ratelimit-reset-tokens: 6m0s", None),
    (
        200,
        "anthropic-ratelimit-input-tokens-remaining: 0\n"
        "anthropic-ratelimit-input-tokens-reset: 2027-01-02T12:00:45Z",
        45,
    ),
    (
        200,
        "x-ratelimit-limit-tokens: 30000\nx-ratelimit-remaining-tokens: 0\n"
        "x-ratelimit-reset-tokens: 1m0s",
        1.2,
    ),
    (200, 'RateLimit: "burst";r=0;t=30', 30),
    (200, "Ratelimit: burst; a=0; w=30; c=2", 30),
    (200, 'RateLimit: "burst";r=0;t=3, "day";r=5;t=900\nRateLimit: "hour";t=70;r=0', 70),
    (200, 'RateLimit: "a\\";r=0;t=9, b";r=5;t=30;pk=:cj0wO3Q9OQ==:', None),
    (200, "RateLimit: limit=100, remaining=0, reset=5", 5),
    (200, "RateLimit: limit=100, remaining=50, reset=5", None),
    (200, 'RateLimit: "burst";r=0', None),
    *(
        (429, f"Retry-After: {text}\n{SPENT}{text}", None)
        for text in ("", "-5", "inf", "NaN", "1e3", "1_0", "0x10", "٣", "5, 6", "2027-13-01", "1x")
    ),
]


def pairs(text):
    return [tuple(line.split(": ", 1)) for line in text.split("\n")]


@pytest.mark.parametrize(("status", "text", "seconds"), CASES)
def test_known_headers(status, text, seconds):
    as_bytes = [(name.encode(), value.encode()) for name, value in pairs(text)]
    for headers in (pairs(text), as_bytes):
        assert read_hints(status, headers, NOW)[0] == pytest.approx(seconds)


def anthropic(what, left):
    stem = f"anthropic-ratelimit-{what}"
    return f"{stem}-limit: 9000\n{stem}-remaining: {left}\n{stem}-reset: 2027-01-02T12:00:20Z"


@pytest.mark.parametrize(
    ("lines", "requests", "tokens"),
    [
        (["X-RateLimit-Remaining: 7", "X-RateLimit-Reset: 1798891245"], (7, 45), None),
        (['RateLimit: "burst";r=9;t=3, "day";r=5;t=900'], (5, 900), None),
        (["x-ratelimit-remaining-tokens: 80", "x-ratelimit-reset-tokens: 6m0s"], None, (80, 360)),
        (
            [
                anthropic("requests", 49),
                anthropic("tokens", 8000),
                anthropic("input-tokens", 7000),
                anthropic("output-tokens", 1000),
            ],
            (49, 20),
            (7000, 20),
        ),
        (["X-RateLimit-Remaining: 7"], None, None),
    ],
)
def test_the_quota_with_the_least_left_is_read(lines, requests, tokens):
    assert read_hints(200, pairs("\n".join(lines)), NOW) == (None, requests, tokens)


def test_mangled_headers_never_raise():
    chance = random.Random(6)
    pieces = [*'0123456789 ;,="\\:+-.TZsm\x00\xff\ud800', "9" * 30, "9" * 400, "GMT", r"\g<9>"]

    def mangled(text):
        while chance.random() < 0.4:
            at = chance.randint(0, len(text))
            text = text[:at] + chance.choice(["", *pieces]) + text[at + chance.randint(0, 3) :]
        return text

    paused = 0
    for _ in range(20_000):
        status, text, _ = chance.choice(CASES)
        lines = pairs(text) + pairs(chance.choice(CASES)[1])
        # Clients strip the space around a value.
        headers = [(mangled(name), mangled(value).strip()) for name, value in lines]
        pause = read_hints(status, headers, NOW)[0]
        if pause is not None:
            paused += 1
            assert pause >= 0, headers
    assert 2000 < paused < 18_000


@pytest.mark.parametrize("piece", ["9", "1s", '"\\', ",", ";r=0", "ratelimit-", "("])
def test_huge_headers_take_no_time_to_speak_of(piece):
    started = process_time()
    for size in (4000, 1_000_000):
        text = piece * (size // len(piece)) + "!"
        names = ("RateLimit", "Retry-After", "Date", "X-RateLimit-Reset")
        headers = [*((name, text) for name in names), (text, "0"), ("X-RateLimit-Remaining", "0")]
        assert read_hints(429, headers, NOW)[0] is None
    assert process_time() - started < 2
