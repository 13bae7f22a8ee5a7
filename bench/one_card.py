"""Tandem beside diffusers on one GPU, or on the CPU. Prints JSON lines.

    python bench/one_card.py --tandem build/default/bin/tandem --model FOLDER [image|large|slice|queue|start]
    python bench/one_card.py --tandem build/default/bin/tandem --model FOLDER --cpu --size 256x256 --steps 2 --runs 1

The peers compile for minutes, all at once. With --wait, other work can share that time, as nothing is timed until stdin
closes:

    other_work >&2 | python bench/one_card.py --wait ...
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from measure import PROMPT, Card, Generation, finish, generate
from server import call, serving

type Rows = Iterator[dict[str, Any]]

PARTS = ("image", "large", "slice", "queue", "start")
LARGE = "2048x2048"
NEW_SIZES = ("1216x832", "896x1152", "1280x720")
QUEUED_IMAGES = 32


class Peer(subprocess.Popen[str]):
    """diffusers, which warms up at once and then waits to be timed."""

    def __init__(self, model: Path, *options: str) -> None:
        command = [sys.executable, str(Path(__file__).with_name("peer.py")), str(model), *options, "--wait"]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def wait_until_warm(self) -> None:
        assert self.stdout
        if "ready\n" not in self.stdout:
            raise subprocess.CalledProcessError(self.wait(), self.args)

    def measure(self, card: Card | None) -> dict[str, Any]:
        assert self.stdin and self.stdout
        self.stdin.close()
        memory = finish(self, card)
        return json.loads(self.stdout.read()) | asdict(memory)


@dataclass(frozen=True)
class Bench:
    arguments: argparse.Namespace
    card: Card | None

    def peer_options(self) -> dict[str, list[str]]:
        usual = [f"--steps={self.arguments.steps}", f"--runs={self.arguments.runs}"]
        return {
            "image": [*usual, f"--mode={self.arguments.peer if self.card else 'cpu'}", f"--size={self.arguments.size}"],
            "large": [*usual, f"--mode={self.arguments.peer}", f"--size={LARGE}", "--runs=2"],
            "slice": [*usual, "--mode=slice", f"--size={self.arguments.size}"],
        }

    def run(self, count: int = 1, **options: object) -> Generation:
        usual = {"size": self.arguments.size, "steps": self.arguments.steps, "guidance": 7.5, "count": count}
        usual |= {} if "slices" in options else {"devices": 0 if self.card else "cpu"}
        words = [f"--{name}={value}" for name, value in (usual | options).items()]
        return generate(self.arguments.tandem, self.arguments.model, words, self.card)

    def images(self, runs: int, **options: object) -> dict[str, Any]:
        batch = self.run(1 + runs, **options)  # The first is the warm-up.
        return {
            "seconds_per_image": statistics.median(batch.image_seconds[1:]),
            "image_seconds": batch.image_seconds[1:],
            **asdict(batch.memory),
            **{key: value for key, value in batch.report.items() if key.endswith("seconds")},
        }

    def image(self) -> Rows:
        for precision in self.arguments.precisions if self.card else ["fp16"]:
            name = f"Tandem, {precision}" if self.card else "Tandem"
            yield {"name": name} | self.images(self.arguments.runs, precision=precision)

    def large(self) -> Rows:
        yield {"name": "Tandem, fp16"} | self.images(2, size=LARGE)

    def slice(self) -> Rows:
        few, many = (self.run(slices="cuda:1x16", steps=steps).image_seconds[0] for steps in (2, 22))
        yield {"name": "Tandem, fp16", "seconds_per_step": (many - few) / 20}

    def queue(self) -> Rows:
        seconds = self.run(QUEUED_IMAGES, precision="fp8", steps=20).report["seconds"]
        yield {"name": "Tandem, fp8, 20 steps", "images_per_second": QUEUED_IMAGES / seconds}

    def start(self) -> Rows:
        def seconds(url: str, size: str) -> float:
            start = time.perf_counter()
            call(f"{url}/api/v1/jobs?wait=3600", {"prompt": PROMPT, "size": size})
            return time.perf_counter() - start

        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, XDG_CACHE_HOME=cache):
            for tuning in ("absent", "cached"):
                yield {"tuning": tuning, "first_image_seconds": self.run().first_image_seconds}
            with serving(self.arguments) as url:
                seconds(url, self.arguments.size)
                for size in NEW_SIZES:
                    yield {"new_size": size, "extra_seconds": seconds(url, size) - seconds(url, size)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)} (default: all, or on the CPU the first)")
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True, help="a diffusers folder, as from random_model.py")
    parser.add_argument("--cpu", action="store_true", help="compare on the CPU")
    parser.add_argument("--peer", choices=("compile", "eager", "none"), default="compile")
    parser.add_argument("--precisions", type=lambda text: text.split(","), default="fp16,fp8,int8")
    parser.add_argument("--size", default="1024x1024", metavar="WxH")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--runs", type=int, default=5, help="images to time, after one that warms up")
    parser.add_argument("--wait", action="store_true", help="time nothing until stdin has closed")
    arguments = parser.parse_args()

    card = None if arguments.cpu else Card()
    if card:
        card.select()
    bench = Bench(arguments, card)
    parts = arguments.parts or (PARTS if card else PARTS[:1])
    print(json.dumps({"device": card.name if card else "cpu", "size": arguments.size, "steps": arguments.steps}))
    with ExitStack() as stack:
        peers = {
            part: stack.enter_context(Peer(arguments.model, *options))
            for part, options in bench.peer_options().items()
            if part in parts and arguments.peer != "none"
        }
        for peer in peers.values():
            peer.wait_until_warm()
        if arguments.wait:
            sys.stdin.read()
        for part, peer in peers.items():
            print(json.dumps({"part": part} | peer.measure(card)), flush=True)
    for part in parts:
        for row in getattr(bench, part)():
            print(json.dumps({"part": part} | row), flush=True)


if __name__ == "__main__":
    main()
