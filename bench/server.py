"""Images a second through HTTP beside the command line and under plan queries, and /healthz under load. Prints JSON.

python bench/server.py --tandem build/default/bin/tandem --model FOLDER throughput
python bench/server.py --tandem build/default/bin/tandem --model FOLDER queries
python bench/server.py --tandem build/default/bin/tandem --model miniature --size 64x64 --steps 1 health
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from measure import NEGATIVE, PROMPT, Card, generate

HISTORY, STREAMS, BLOCKING, SAMPLES = 10_000, 64, 64, 500
direct = build_opener(ProxyHandler({}))


def call(url: str, body: dict[str, Any] | None = None) -> bytes:
    with direct.open(Request(url, None if body is None else json.dumps(body).encode())) as response:
        return response.read()


@contextmanager
def started(tandem: str | Path, *options: str) -> Iterator[str]:
    """The URL of a server on a free port."""
    command = [str(tandem), "serve", "--quiet", "--port=0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@contextmanager
def serving(arguments: argparse.Namespace) -> Iterator[str]:
    options = [f"--model={arguments.model}", f"--size={arguments.size}", f"--steps={arguments.steps}"]
    with (
        tempfile.TemporaryDirectory() as data,
        started(arguments.tandem, f"--data-dir={data}", f"--negative={NEGATIVE}", *options) as url,
    ):
        yield url


def draw(url: str, images: int) -> None:
    """Each is a job of its own, and is downloaded."""

    def one(seed: int) -> None:
        job = json.loads(call(f"{url}/api/v1/jobs?wait=3600", {"prompt": PROMPT, "seed": seed}))
        call(url + job["images"][0]["url"])

    with ThreadPoolExecutor(8) as clients:
        list(clients.map(one, range(images)))


def throughput(arguments: argparse.Namespace) -> dict[str, float]:
    options = [f"--size={arguments.size}", f"--steps={arguments.steps}", f"--count={arguments.images}"]
    alone = generate(arguments.tandem, arguments.model, options).report["seconds"]
    with serving(arguments) as url:
        draw(url, 2)
        start = time.perf_counter()
        draw(url, arguments.images)
        served = time.perf_counter() - start
    return {"cli_images_per_second": arguments.images / alone, "http_images_per_second": arguments.images / served}


def queries(arguments: argparse.Namespace) -> dict[str, float]:
    """A full queue, first alone and then while another client asks for plans without pause, each for a new size."""
    card, done = Card(), threading.Event()

    def ask(url: str) -> int:
        answered = 0
        while not done.is_set():
            call(f"{url}/api/v1/plan", {"prompt": PROMPT, "size": f"{512 + 8 * (answered % 400)}x1024"})
            answered += 1
        return answered

    def measure(url: str, name: str) -> dict[str, float]:
        start, busy = time.perf_counter(), []
        drawing = threads.submit(draw, url, arguments.images)
        time.sleep(1)  # The driver's figure is for the time just past.
        while not drawing.done():
            busy.append(card.busy_percent())
            time.sleep(0.01)
        drawing.result()
        rate = arguments.images / (time.perf_counter() - start)
        return {f"{name}_images_per_second": rate, f"{name}_busy_percent": statistics.mean(busy)}

    with serving(arguments) as url, ThreadPoolExecutor(2) as threads:
        draw(url, 2)
        result = measure(url, "alone")
        asking = threads.submit(ask, url)
        try:
            result |= measure(url, "queried")
        finally:
            done.set()
        return result | {"plans": asking.result()}


def health(arguments: argparse.Namespace) -> dict[str, float]:
    def until_killed(url: str, body: dict[str, Any] | None = None) -> None:
        with suppress(Exception):
            call(url, body)

    def milliseconds(url: str) -> list[float]:
        samples = []
        for _ in range(SAMPLES):
            start = time.perf_counter()
            call(url)
            samples.append(1000 * (time.perf_counter() - start))
            time.sleep(0.01)
        return samples

    with ExitStack() as stack:
        url = stack.enter_context(serving(arguments))
        draw(url, HISTORY)
        calls = [(f"{url}/api/v1/events", None)] * STREAMS
        for each in [*calls, *[(f"{url}/sdapi/v1/txt2img", {"steps": 1000, "n_iter": 10})] * BLOCKING]:
            threading.Thread(target=until_killed, args=each, daemon=True).start()
        while len(json.loads(call(f"{url}/api/v1/jobs?status=queued,running&limit=200"))["jobs"]) < BLOCKING:
            time.sleep(0.1)
        result: dict[str, float] = {}
        for name, path in (("healthz", "/healthz"), ("history_page", "/api/v1/jobs?before=5000")):
            samples = milliseconds(url + path)
            result |= {f"{name}_median_ms": statistics.median(samples), f"{name}_worst_ms": max(samples)}
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {"throughput": throughput, "queries": queries, "health": health}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--size", default="1024x1024", metavar="WxH")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--images", type=int, default=20, help="for throughput and queries")
    arguments = parser.parse_args()
    print(json.dumps(parts[arguments.part](arguments), indent=2))


if __name__ == "__main__":
    main()
