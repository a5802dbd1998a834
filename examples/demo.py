"""Starts a FastAPI app under uvicorn, sends it bursts, and shows who was refused."""

import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

from fastapi import Depends, FastAPI

from tidegate import rate_limit
from tidegate.fastapi import RateLimit

app = FastAPI()


@app.get("/decorated")
@rate_limit(rate=15, capacity=100)
async def decorated() -> str:
    return "one budget for all callers"


@app.get("/dependency", dependencies=[Depends(RateLimit(rate=15, capacity=100))])
async def dependency() -> str:
    return "one budget for each client address"


WORKERS = 2
BURST = 200
ROUTES = {
    "/decorated": "@rate_limit(rate=15, capacity=100)",
    "/dependency": "Depends(RateLimit(rate=15, capacity=100))",
}


def get(port: int, path: str, client: str = "203.0.113.7") -> HTTPResponse:
    """On a new connection each time, so that any worker may answer. uvicorn believes the header."""
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path, headers={"X-Forwarded-For": client})
        response = connection.getresponse()
        response.read()
        return response
    finally:
        connection.close()


def burst(port: int, path: str) -> None:
    started = time.monotonic()
    responses = [get(port, path) for _ in range(BURST)]
    seconds = time.monotonic() - started
    statuses = Counter(response.status for response in responses)
    print(f"\nGET {path}    {ROUTES[path]}")
    marks = "".join("." if response.status == 200 else "x" for response in responses)
    for start in range(0, BURST, 50):
        print(f"  {marks[start : start + 50]}")
    print(f"  {BURST} requests in {seconds:.2f} s: {statuses[200]} passed, {statuses[429]} got 429")
    print(f"  (the bucket starts with 100, and gains about {15 * seconds:.0f} in that time)")
    if refused := next((response for response in responses if response.status == 429), None):
        for name in ("Retry-After", "X-RateLimit-Limit", "X-RateLimit-Remaining"):
            print(f"  {name}: {refused.getheader(name)}")


def wait_until_serving(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        try:
            get(port, "/docs")
        except ConnectionError:
            time.sleep(0.1)
        else:
            return
    sys.exit("uvicorn did not start")


@contextmanager
def busy_server() -> Iterator[subprocess.Popen[bytes]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "demo:app", "--app-dir", str(Path(__file__).parent)]
    command += ["--port", str(port), "--workers", str(WORKERS), "--log-level", "warning"]
    with subprocess.Popen(command) as server:
        try:
            wait_until_serving(server, port)
            print(f"uvicorn is on http://127.0.0.1:{port} with {WORKERS} workers and no Redis.")
            for path in ROUTES:
                burst(port, path)
            for number, requests in enumerate((130, 40, 8)):
                for _ in range(requests):
                    get(port, "/dependency", f"198.51.100.{number + 1}")
            yield server
        finally:
            server.terminate()


def main() -> None:
    with busy_server() as server:
        print("\nThree more clients have called.\n\n$ tidegate top", flush=True)
        top = [sys.executable, "-m", "tidegate", "top", "--once", "--pid", str(server.pid)]
        subprocess.run(top, check=True)


if __name__ == "__main__":
    main()
