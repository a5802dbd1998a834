"""Rate strings."""

import re
from random import Random

import pytest

from tidegate import AllOf, Limiter

DAY = 86_400


def rates(text):
    members = [member for _, member in Limiter.parse(text)._members]
    assert all(repr(member.policy).startswith("SlidingLog(") for member in members)
    return [(member.policy.limit, member.policy.period_nanos / 1e9) for member in members]


@pytest.mark.parametrize(
    ("text", "limit", "window"),
    [
        ("10/s", 10, 1),
        ("100/minute", 100, 60),
        ("100/min", 100, 60),
        ("100/m", 100, 60),
        ("100/5m", 100, 300),
        ("5/500ms", 5, 0.5),
        ("10 per 5 seconds", 10, 5),
        ("1000/hour", 1000, 3600),
        ("2/day", 2, DAY),
        ("1/week", 1, 7 * DAY),
        ("5/month", 5, 30 * DAY),
        ("1/year", 1, 365 * DAY),
        ("10r/s", 10, 1),
        ("1_000/h", 1000, 3600),
        ("0/s", 0, 1),
        (" 10 R / 2 Hours\n", 10, 7200),
        ("10\N{NO-BREAK SPACE}PER\tSecond", 10, 1),
        ("9/minute; 5/60s", 5, 60),
    ],
)
def test_valid(text, limit, window):
    for spelling in (text, text.upper(), text.title(), text.replace("/", " / ")):
        assert rates(spelling) == [(limit, window)]


@pytest.mark.parametrize("separator", [";", ",", "|", " ; ", ", "])
def test_several_rates_are_an_all_of(separator):
    text = separator.join(["2/s", "100/minute", "5/day"])
    assert type(Limiter.parse(text)) is AllOf
    assert rates(text) == [(2, 1), (100, 60), (5, DAY)]


@pytest.mark.parametrize(
    "text",
    [
        *["", " ", "10", "10/", "/s", "10/5", "10//s", "10 s", "ten/s", "10/s/s", "10/s extra"],
        *["-1/s", "+1/s", "1.000/s", "1e3/s", "10/0s", "10/-1s", "10/1.s", "1 0/s", "٣/s"],
        *["1,5/h", "5/s, 1,0000/h", "1__0/s", "_1/s", "1_/s", ";", "10/s\0"],
        *["10/fortnight", "10/secondss", "1/101years", "1000000000001/s", "9" * 99 + "/s"],
    ],
)
def test_anything_else_is_quoted_beside_a_valid_form(text):
    with pytest.raises(ValueError, match="100/minute") as error:
        Limiter.parse(text)
    assert repr(text) in str(error.value)


def test_a_decimal_comma_is_explained():
    with pytest.raises(ValueError, match=r"write 1\.5"):
        Limiter.parse("1,5/h")


def test_a_huge_text_is_refused_without_being_echoed():
    with pytest.raises(ValueError, match="characters long") as error:
        Limiter.parse("1/s;" * 1_000_000)
    assert len(str(error.value)) < 300


@pytest.mark.parametrize("text", [None, 10, b"10/s", [10]])
def test_text_must_be_a_string(text):
    with pytest.raises(TypeError, match=r"^text "):
        Limiter.parse(text)


def test_fuzz_any_case_and_spacing_gives_the_same_rate():
    random = Random(0)
    units = {"ms": 1, "second": 1000, "mins": 60_000, "h": 3_600_000, "days": 1000 * DAY}
    for _ in range(2000):
        limit, many = random.randrange(10**12), random.randint(1, 9999)
        unit, millis = random.choice(list(units.items()))
        number = format(limit, random.choice(["", "_"]))
        words = [number, random.choice(["/", "per", "r/"]), str(many), unit, ""]
        text = "".join(random.choice(["", " ", "\t ", "\n"]) + word for word in words)
        text = "".join(random.choice([letter, letter.upper()]) for letter in text)
        assert rates(text) == [(limit, pytest.approx(many * millis / 1000, rel=1e-15))], text


def test_fuzz_damaged_text_is_a_rate_or_a_value_error():
    random, valid = Random(0), 0
    pieces = [*"0123456789_/;,| .-rsmhdy\0\n\ud800İ²", "per", "ms", "year", "9" * 25, ""]
    for _ in range(20_000):
        text = list(random.choice(["100/minute", "10 per 5 seconds", "1_000r/h; 2/day"]))
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(text))
            text[at : at + random.randint(0, 1)] = [random.choice(pieces)]
        text = "".join(text)
        try:
            found = rates(text)
        except ValueError as error:
            assert repr(text) in str(error)
        else:
            valid += 1
            written = re.search("[0-9][0-9_,.]*", text)[0]
            assert found[0][0] <= int(re.sub("[^0-9]", "", written))
    assert 1000 < valid < 19_000
