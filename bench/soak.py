"""A server on loopback under six kinds of load at once, and its cost at ten times the usual sizes. Prints JSON.

python bench/soak.py --tandem build/default/bin/tandem

Each load has a key of its own. The exit status is 1 if a bound is missed. It needs no GPU, and 2 GB of disk.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import soak_loads as loads
from soak_loads import JOBS, Client

CAP_MIB, SERVER_MIB, HEALTH_MS, SLOWDOWN, GROWTH = 2048, 1024, 100, 3, 10


def status_mib(process: int | str, field: str) -> float:
    with suppress(OSError):
        for line in Path(f"/proc/{process}/status").read_text().splitlines():
            if line.startswith(field + ":"):
                return int(line.split()[1]) / 1024
    return 0


class Server:
    """It is killed if it and its engine together pass the cap."""

    def __init__(self, tandem: Path, data: str) -> None:
        self.tandem, self.data, self.together_mib = tandem, data, 0.0
        command = [str(tandem), "serve", "-q", "--model=miniature", "--devices=cpu", "--port=0", f"--data-dir={data}"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        self.port = int(self.process.stdout.readline().rpartition(":")[2])
        threading.Thread(target=self.enforce_cap, daemon=True).start()

    def enforce_cap(self) -> None:
        pid = self.process.pid
        while self.process.poll() is None:
            with suppress(OSError):
                family = [str(pid), *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
                self.together_mib = max(self.together_mib, sum(status_mib(each, "VmRSS") for each in family))
            if self.together_mib > CAP_MIB:
                self.process.kill()
            time.sleep(0.02)

    def client(self, name: str) -> Client:
        command = [str(self.tandem), "keys", "add", name, "-q", f"--data-dir={self.data}"]
        return Client(self.port, subprocess.check_output(command, text=True).strip())

    def peak_mib(self) -> float:
        return status_mib(self.process.pid, "VmHWM")

    def cpu_seconds(self) -> float:
        """Linux numbers each process's clock of processor time in this way."""
        return time.clock_gettime((~self.process.pid << 3) | 2)


@contextmanager
def serving(tandem: Path) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as data:
        server = Server(tandem, data)
        try:
            server.client("warm-up").expect(200, "POST", JOBS + "?wait=600", loads.TINY | {"prompt": "a"})
            yield server
        finally:
            server.process.kill()
            server.process.wait()


def ordinary_job(client: Client, request: dict[str, Any]) -> float:
    """From asking for a picture to having it."""
    start = time.perf_counter()
    job = json.loads(client.expect(200, "POST", JOBS + "?wait=600", request))
    client.expect(200, "GET", job["images"][0]["url"])
    return time.perf_counter() - start


def health_check(client: Client) -> float:
    start = time.perf_counter()
    client.expect(200, "GET", "/healthz")
    return 1000 * (time.perf_counter() - start)


def sample_until(flag: Path, measure: Callable[[], float], pause: float) -> list[float]:
    samples = []
    while flag.parent.exists() and not flag.exists():
        time.sleep(pause)
        samples.append(measure())
    return samples


def soak(arguments: argparse.Namespace) -> dict[str, Any]:
    """It lasts for --seconds, or until the slowest load has been through once."""
    request = {"prompt": "a red circle", "size": arguments.size, "steps": arguments.steps}
    rounds: dict[str, int] = {}

    def repeat(name: str, load: Callable[[Client], None], client: Client) -> None:
        os.nice(10)  # This thread stands for another machine.
        while not done.exists():
            load(client)
            rounds[name] = rounds.get(name, 0) + 1
            time.sleep(1)

    all_loads: dict[str, Callable[[Client], None]] = {
        "huge_pictures": loads.huge_pictures,
        "inpainting": lambda client: loads.inpaint(client, 128),
        "nested_json": lambda client: loads.nested_json(client, 6_000_000),
        "long_prompts": lambda client: loads.long_prompts(client, 256),
        "never_read": lambda client: loads.never_read(client, 100, seconds=20),
    }
    # What is timed has processes of its own, so that it never waits for this one's interpreter.
    with (
        ProcessPoolExecutor(2, get_context("spawn")) as processes,
        ThreadPoolExecutor(len(all_loads)) as threads,
        serving(arguments.tandem) as server,
    ):
        done, ordinary = Path(server.data) / "done", server.client("ordinary")
        clients = {name: server.client(name) for name in all_loads}
        loads.long_prompts(clients["never_read"], 256)
        quiet = [ordinary_job(ordinary, request) for _ in range(4)][1:]
        start = time.monotonic()
        with loads.dripping(Client(server.port), 768) as lives:
            running = [threads.submit(repeat, name, load, clients[name]) for name, load in all_loads.items()]
            jobs = processes.submit(sample_until, done, partial(ordinary_job, ordinary, request), 5)
            health = processes.submit(sample_until, done, partial(health_check, Client(server.port)), 0.05)
            while len(rounds) < len(all_loads) or time.monotonic() - start < arguments.seconds:
                for failed in (each for each in running if each.done()):
                    failed.result()
                time.sleep(0.1)
            done.touch()
            seconds, milliseconds = jobs.result(), health.result()
            measured = {"seconds": time.monotonic() - start, "rounds": dict(rounds), "longest_drip_seconds": max(lives)}
        quiet_seconds = statistics.median(quiet)
        return measured | {
            "server_peak_mib": server.peak_mib(),
            "with_engine_peak_mib": server.together_mib,
            "healthz_median_ms": statistics.median(milliseconds),
            "healthz_worst_ms": max(milliseconds),
            "quiet_job_seconds": quiet_seconds,
            "jobs": len(seconds),
            "median_slowdown": statistics.median(seconds) / quiet_seconds,
            "worst_slowdown": max(seconds) / quiet_seconds,
        }


def growth(arguments: argparse.Namespace) -> dict[str, Any]:
    """The server's own processor time and peak memory, each in a new server, at a usual size and at ten times that.

    Each is of the median run, of as many as fit in a minute and at least five. The sizes take turns, so that a busy
    spell of the machine slows both.
    """

    def stalled_readers(client: Client, times: int) -> None:
        loads.never_read(client, 10 * times, seconds=3)

    def slow_connections(client: Client, times: int) -> None:
        with loads.dripping(Client(client.port), 76 * times):
            time.sleep(2)

    def side(usual: int, times: int) -> int:
        return int(usual * times**0.5)

    cases: dict[str, Callable[[Client, int], None]] = {
        "three pictures of 4 megapixels": lambda client, times: loads.check_pictures(client, side(2000, times)),
        "inpainting 4 images": lambda client, times: loads.inpaint(client, 4 * times, 1000, 750),
        "inpainting 0.75 megapixels": lambda client, times: loads.inpaint(
            client, 1, side(1000, times), side(750, times)
        ),
        "600,000 values": lambda client, times: loads.nested_json(client, 600_000 * times),
        "25 images with long prompts": lambda client, times: loads.long_prompts(client, 25 * times),
        "10 clients that do not read": stalled_readers,
        "76 slow connections": slow_connections,
    }

    def cost(load: Callable[[Client, int], None], times: int) -> tuple[float, float]:
        with serving(arguments.tandem) as server:
            client = server.client("load")
            if load is stalled_readers:
                loads.long_prompts(client, 25)
            before = server.cpu_seconds()
            load(client, times)
            return server.cpu_seconds() - before, server.peak_mib()

    result = {}
    for name, load in cases.items():
        pairs: list[tuple[tuple[float, float], ...]] = []
        deadline = time.monotonic() + 60
        while len(pairs) < 5 or time.monotonic() < deadline:
            pairs.append((cost(load, 1), cost(load, 10)))
        (seconds, mib), (more_seconds, more_mib) = (statistics.median_low(runs) for runs in zip(*pairs, strict=True))
        result[name] = {"cpu_seconds": [seconds, more_seconds], "peak_mib": [mib, more_mib]}
    return result


def misses(result: dict[str, Any]) -> list[str]:
    bounds = {"server_peak_mib": SERVER_MIB, "healthz_worst_ms": HEALTH_MS, "worst_slowdown": SLOWDOWN}
    found = [name for name, bound in bounds.items() if result.get("soak", {}).get(name, 0) > bound]
    for name, costs in result.get("growth", {}).items():
        found += [f"{name}: {figure}" for figure, (usual, large) in costs.items() if large > GROWTH * usual]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {"soak": soak, "growth": growth}
    parser.add_argument("part", choices=parts, nargs="?", help="default: both")
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--size", default="256x256", metavar="WxH", help="of the ordinary client's job")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4096), most_files))
    result: dict[str, Any] = {name: part(arguments) for name, part in parts.items() if arguments.part in (name, None)}
    print(json.dumps(result | {"missed": misses(result), "load_average": os.getloadavg()[0]}, indent=2))
    sys.exit(1 if misses(result) else 0)


if __name__ == "__main__":
    main()
