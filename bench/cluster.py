"""The rate at which a cluster's server or its Valkey saturates, with simulated workers. Prints JSON.

python bench/cluster.py --tandem build/default/bin/tandem --valkey .env/bin/valkey-server

A simulated worker takes orders and sends pulses as a real one does, and returns 1.5 MB of noise for each. The peers are
the disk and Valkey, each given the same bytes alone.
"""

import argparse
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from server import call
from valkey import Valkey, ValkeyError

ORDERS, REPORTS = "tandem:2:orders", "tandem:2:box:server"
PICTURE = os.urandom(1_500_000)
PULSE_SECONDS = 0.2
# About what a real preview of a 1024² image weighs.
PREVIEW = os.urandom(6000)
STEPS = 30
WARM_UP_SECONDS = 3


def work(port: int, name: str, seconds_per_image: float) -> None:
    valkey = Valkey(port=port)
    last_pulse = 0.0

    def send(head: dict[str, Any], *blobs: bytes) -> None:
        fields = ["head", json.dumps(head | {"worker": name, "name": name})]
        valkey.execute_command("XADD", REPORTS, "*", *fields, *(part for blob in blobs for part in ("blob", blob)))

    def pulse(*drawings: dict[str, Any]) -> None:
        nonlocal last_pulse
        if time.perf_counter() - last_pulse < PULSE_SECONDS:
            return
        last_pulse = time.perf_counter()
        facts = {"id": 0, "name": "Simulated", "kind": "cuda", "total_bytes": 0, "limit_bytes": 0}
        device = {"facts": facts, "used_bytes": 0, "available": True, "busy": "0"}
        head = {"type": "pulse", "state": "ready", "error": "", "restarts": 0, "plan": "null"}
        send(head | {"devices": [device], "drawings": drawings}, *[PREVIEW] * len(drawings))

    with suppress(ValkeyError):  # Valkey's end is the worker's.
        for number in range(2**31):
            pulse()
            for _, [(id, fields)] in valkey.xreadgroup("workers", name, {ORDERS: ">"}, count=1, block=100):
                order = json.loads(fields[b"head"])
                ticket = {"job": order["job"], "position": order["position"]}
                start = time.perf_counter()
                while (spent := time.perf_counter() - start) < seconds_per_image:
                    done = int(STEPS * spent / seconds_per_image)
                    valkey.xclaim(ORDERS, "workers", name, 0, [id], justid=True)
                    pulse(ticket | {"number": number, "devices": [0], "steps": STEPS, "done": done})
                    time.sleep(min(0.1, seconds_per_image - spent))
                details = {"seed": 0, "size": "1024x1024", "model": "", "devices": [0], "seconds": seconds_per_image}
                details["request"] = order["request"]
                send(ticket | {"type": "picture", "order": id.decode(), "details": details}, PICTURE)


@contextmanager
def running(*command: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def valkey_server(program: Path) -> Iterator[tuple[int, int]]:
    """Its port and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with running(program, "--port", port, "--bind", "127.0.0.1", "--save", "", "--logfile", os.devnull) as process:
        time.sleep(0.5)
        yield port, process.pid


def cpu_seconds(pid: int) -> float:
    times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


def cluster(arguments: argparse.Namespace, workers: int, seconds_per_image: float) -> dict[str, float]:
    """Each image is a job of its own, which a client submits, waits for and downloads."""
    done: list[float] = []

    def client(url: str) -> None:
        with suppress(Exception):  # The server's end is the client's.
            while True:
                job = json.loads(call(f"{url}/api/v1/jobs?wait=3600", {"prompt": "a lighthouse"}))
                if len(call(url + job["images"][0]["url"])) == len(PICTURE):
                    done.append(time.perf_counter())

    with ExitStack() as stack:
        data = stack.enter_context(tempfile.TemporaryDirectory(dir=arguments.folder))
        port, valkey_pid = stack.enter_context(valkey_server(arguments.valkey))
        options = [f"--queue=valkey://127.0.0.1:{port}", "--devices=none", "--model=miniature", f"--data-dir={data}"]
        server = stack.enter_context(running(arguments.tandem, "serve", "--quiet", "--port=0", *options))
        assert server.stdout
        url = server.stdout.readline().strip()
        while not Valkey(port=port).exists(ORDERS):
            time.sleep(0.1)
        for number in range(workers):
            threading.Thread(target=work, args=(port, f"worker-{number}", seconds_per_image), daemon=True).start()
        for _ in range(min(3 * workers, 250)):
            threading.Thread(target=client, args=(url,), daemon=True).start()

        time.sleep(WARM_UP_SECONDS)
        pids = {"server": server.pid, "valkey": valkey_pid, "simulation": os.getpid()}
        before, first = {name: cpu_seconds(pid) for name, pid in pids.items()}, len(done)
        time.sleep(arguments.seconds)
        result = {"workers": workers, "seconds_per_image": seconds_per_image}
        result["images_per_second"] = (len(done) - first) / arguments.seconds
        result |= {f"{name}_cores": (cpu_seconds(pid) - before[name]) / arguments.seconds for name, pid in pids.items()}
        return result | {"valkey_peak_bytes": Valkey(port=port).info("memory")["used_memory_peak"]}


def rate(action: Callable[[int], object], times: int = 300) -> float:
    start = time.perf_counter()
    for number in range(times):
        action(number)
    return times / (time.perf_counter() - start)


def disk_alone(arguments: argparse.Namespace) -> float:
    def store(number: int) -> None:
        with (Path(folder) / str(number)).open("wb", buffering=0) as file:
            file.write(PICTURE)
            os.fsync(file)

    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        return rate(store)


def valkey_alone(arguments: argparse.Namespace) -> float:
    def pass_through(_: int) -> None:
        id = valkey.xadd(REPORTS, {"blob": PICTURE})
        valkey.xread({REPORTS: 0})
        valkey.xdel(REPORTS, id)

    with valkey_server(arguments.valkey) as (port, _):
        valkey = Valkey(port=port)
        return rate(pass_through)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--valkey", type=Path, required=True, help="valkey-server")
    parser.add_argument("--folder", type=Path, help="on the disk to measure (default: the temporary one)")
    parser.add_argument("--seconds", type=float, default=10, help="for each run")
    parser.add_argument(
        "--gpus", type=int, nargs="*", default=[32, 64, 96, 128], help="runs at one image a second each"
    )
    arguments = parser.parse_args()
    result = {
        "disk_alone_images_per_second": disk_alone(arguments),
        "valkey_alone_images_per_second": valkey_alone(arguments),
        "runs": [cluster(arguments, 16, 0), *(cluster(arguments, gpus, 1) for gpus in arguments.gpus)],
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
