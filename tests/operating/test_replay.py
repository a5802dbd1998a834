"""One morning's requests, as each server writes them and as people save them."""

import csv
import gzip
import io
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tidegate._cli.main import main

from .conftest import tidegate

START = datetime(2027, 1, 4, 9, tzinfo=UTC)
# A crawler asks every second for five minutes, and three people each ask once a minute.
REQUESTS = sorted(
    [(START + timedelta(seconds=n), "203.0.113.7", f"/api/items?key=k{n % 2}") for n in range(300)]
    + [(START + timedelta(minutes=n // 3), f"198.51.100.{n % 3}", "/") for n in range(15)]
)
AHEAD = timezone(timedelta(hours=5, minutes=30))


def common(time, address, target):
    local = time.astimezone(AHEAD)
    return f'{address} - ada [{local:%d/%b/%Y:%H:%M:%S %z}] "GET {target} HTTP/1.1" 200 5'


def combined(*request):
    return f'{common(*request)} "-" "Bot \\"quoted\\" [1]"'


def caddy(time, address, target):
    request = {"remote_ip": "10.0.0.1", "client_ip": address, "uri": target, "headers": {}}
    return json.dumps({"level": "info", "ts": time.timestamp(), "request": request})


def nginx_json(time, address, target):
    fields = {"time_iso8601": time.isoformat(), "remote_addr": address}
    return json.dumps({**fields, "request": f"GET {target} HTTP/1.1"})


def lines(write, requests=REQUESTS, end="\n"):
    return "".join(write(*request) + end for request in requests)


def table(header, row, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows([header, *(row(*it) for it in REQUESTS)])
    return out.getvalue()


PLAIN_CSV = table(["Time", "Client IP", "URL", "Note"], lambda *it: [*it, "two\nlines"])
FILES = {
    "common": lines(common).encode(),
    "combined": lines(combined).encode(),
    "with the site first": lines(lambda *it: f"shop.example:443 {combined(*it)}").encode(),
    "caddy": lines(caddy).encode(),
    "nginx json": lines(nginx_json).encode(),
    "csv": PLAIN_CSV.encode(),
    "a spreadsheet's": (
        "Requests\r\n\r\n"
        + table(
            ["date", "time", "ip", "path"],
            lambda time, *rest: [f"{time:%d.%m.%Y}", f"{time:%T}", *rest],
            delimiter=";",
        )
        + ";;;\r\n"
    ).encode("utf-8-sig"),
    "milliseconds": table(
        ["timestamp", "ip", "path"],
        lambda time, *rest: [int(time.timestamp() * 1000), *rest],
        delimiter="\t",
    ).encode(),
    "utf-16": lines(combined, end="\r\n").encode("utf-16"),
    "latin-1": lines(lambda *it: combined(*it).replace("Bot", "Böt")).encode("latin-1"),
    "old mac": lines(common, end="\r").encode(),
    "no last newline": lines(common).strip().encode(),
    "gzip, in two parts": b"".join(
        gzip.compress(lines(common, REQUESTS[n::2]).encode()) for n in (0, 1)
    ),
    "shuffled": lines(common, random.Random(1).sample(REQUESTS, len(REQUESTS))).encode(),
}


@pytest.fixture
def replay(tmp_path, capsys):
    def replay(*arguments, code=0):
        named = []
        for argument in arguments:
            if isinstance(argument, bytes):
                (path := tmp_path / f"{len(named)}.log").write_bytes(argument)
            named.append(str(path) if isinstance(argument, bytes) else argument)
        assert main(["replay", "--json", *named]) == code
        return json.loads(capsys.readouterr().out)

    return replay


@pytest.mark.parametrize("form", FILES)
def test_every_form_gives_the_same_result(replay, form):
    result = replay(FILES[form], "--limit", "10/minute", "--limit", "1/s; 100/hour")
    assert (result["requests"], result["skipped"]) == (315, 0)
    assert [(it["refused"], it["clients_refused"]) for it in result["limits"]] == [
        (250, 1),
        (200, 1),
    ]
    first, last = "2027-01-04T09:00:10Z", "2027-01-04T09:04:59Z"
    [client] = result["limits"][0]["clients"]
    assert client == {"client": "203.0.113.7", "refused": 250, "first": first, "last": last}


@pytest.mark.parametrize("form", ["combined", "caddy", "csv"])
def test_other_keys_and_paths(replay, form):
    result = replay(FILES[form], "--limit", "10/minute", "--key", "query:key", "--path", "/api/*")
    [trial] = result["limits"]
    assert (result["other_paths"], trial["refused"], trial["clients_refused"]) == (15, 200, 2)
    assert all(it["client"].startswith("fp:") for it in trial["clients"])


def test_odd_requests_count_and_unreadable_lines_are_shown(replay):
    odd = [common(*REQUESTS[0]).replace("GET / HTTP/1.1", it) for it in ("-", "\\x16\\x03", "")]
    result = replay("\n".join([*odd, "\x1b[2J junk", '{"ts": 1']).encode(), "--limit", "1/s")
    assert (result["requests"], result["skipped"], result["limits"][0]["refused"]) == (3, 2, 2)
    assert ":4: " in result["skipped_examples"][0] and "\\x1b[2J" in result["skipped_examples"][0]


def test_an_ambiguous_date_is_not_guessed(replay):
    log = b"time,ip\n1/2/2027 09:00:00,203.0.113.7\n"
    assert "--time-format" in replay(log, code=1)["error"]
    assert replay(log, "--time-format", "%d/%m/%Y %H:%M:%S")["start"] == "2027-02-01T09:00:00Z"


def test_mistakes(replay):
    assert "has the key" in replay(FILES["caddy"], "--key", "usr", code=2)["error"]
    assert "invalid rate" in replay(FILES["caddy"], "--limit", "fast", code=2)["error"]
    assert "cannot read" in replay(FILES["gzip, in two parts"][:-20], code=1)["error"]


def test_files_and_standard_input_together_with_suggestions(tmp_path):
    (older := tmp_path / "older.log").write_text(lines(caddy, REQUESTS[:100]))
    newer = gzip.compress(lines(common, REQUESTS[100:]).encode())
    result = tidegate("replay", "-", older, "--json", input=newer)
    assert [(it["limit"], it["refused"]) for it in result["limits"]] == [("100/minute", 0)]
    assert "203.0.113.7" in tidegate("replay", "--limit", "5/minute", input=newer)
