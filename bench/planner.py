"""Times `tandem plan` on 1 to 16 unequal, capped cards, refusals included. Prints a Markdown table. It needs no GPU.

python bench/planner.py --tandem build/default/bin/tandem --model FOLDER [--only REGEX] [--repeats N]
"""

import argparse
import json
import os
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

CARDS = [
    *("3060", "3070", "4060", "3080", "3060ti", "4070", "4060ti", "3090"),
    *("3050", "4070ti", "5060ti", "5070", "4080", "a10", "l4", "5080"),
]
HOST_CAP = "cpu=64GiB"


@dataclass(frozen=True)
class Case:
    cards: int
    least_mib: int
    """The first card's cap. The others' are up to half as large again, and no two are equal."""
    side: int
    images: int

    @property
    def caps(self) -> list[int]:
        return [self.least_mib + self.least_mib * (7 * i % len(CARDS)) // (2 * len(CARDS)) for i in range(self.cards)]

    @property
    def name(self) -> str:
        caps = f"{self.least_mib} to {max(self.caps)}" if self.cards > 1 else self.least_mib
        return f"{self.cards} of {caps} MiB, {self.side}², count {self.images}"

    @property
    def options(self) -> list[str]:
        hardware = ",".join(f"{card}:{cap}MiB" for card, cap in zip(CARDS, self.caps, strict=False))
        return ["--hardware", hardware, "--size", f"{self.side}x{self.side}", "--count", str(self.images)]


CASES = [
    *(Case(cards, 2600, 1024, images) for cards in (1, 2, 4, 8, 16) for images in (1, 2 * cards + 1)),
    Case(16, 2600, 1024, 10000),
    *(Case(cards, 1300, 1024, 2 * cards) for cards in (4, 8, 16)),
    *(Case(cards, 2600, 2048, cards) for cards in (4, 8, 16)),
    Case(8, 2600, 4096, 1),
    *(Case(cards, 1000, 4096, 1) for cards in (1, 8, 16)),  # These are refused.
]


@dataclass(frozen=True)
class Timing:
    wall_seconds: float
    cpu_seconds: float
    answer: str


def plan(tandem: Path, model: Path, case: Case) -> Timing:
    """Run `tandem plan` once. Its start-up is part of the time."""
    command = [str(tandem.absolute()), "plan", "--model", str(model), "--json", "--max-memory", HOST_CAP, *case.options]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    wall_seconds = time.perf_counter() - start
    if process.returncode == 0:
        answer = f"{json.loads(output)['seconds_per_image']:.3f} s an image"
    elif refusal := re.search(r"needs at least (\w+).*fits is (\w+)", output):
        answer = f"refused: needs {refusal[1]}, or {refusal[2]}"
    else:
        raise subprocess.CalledProcessError(process.returncode, command, output)
    return Timing(wall_seconds, usage.ru_utime + usage.ru_stime, answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True, help="a diffusers folder; its configs are enough")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="report the fastest of this many runs")
    arguments = parser.parse_args()

    print("| Cards | Seconds | CPU seconds | Predicted |\n|---|---|---|---|")
    for case in CASES:
        if not re.search(arguments.only, case.name):
            continue
        timings = [plan(arguments.tandem, arguments.model, case) for _ in range(arguments.repeats)]
        best = min(timings, key=lambda timing: timing.wall_seconds)
        print(f"| {case.name} | {best.wall_seconds:.2f} | {best.cpu_seconds:.2f} | {best.answer} |", flush=True)


if __name__ == "__main__":
    main()
