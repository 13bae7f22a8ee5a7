"""Every strategy on slices of one GPU, against one uncapped slice in the same run. Prints a Markdown table.

python bench/slices.py --tandem build/default/bin/tandem --model FOLDER [--only REGEX] [--json FILE]
"""

import argparse
import io
import json
import math
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from measure import Card, Generation, generate
from PIL import Image

GIB = 2**30
ONE = "--slices cuda:1x16"
TWO = "--slices cuda:2x16"
SHARDS = f"{TWO} --max-memory 4GiB --mode shard"
UNEQUAL = "--slices cuda:16,8 --max-memory 0=11GiB,1=8GiB --link-limit 3GB/s"
LARGE = "--size 2048x2048 --steps 4"
LARGEST = "--size 4096x4096 --steps 2"
UNGUIDED = "--guidance 1 --steps 8"
LARGE_EIGHT = "--size 2048x2048 --steps 8"


def small(count: int) -> str:
    return f"--slices cuda:{count}x8 --link-limit 25GB/s"


@dataclass(frozen=True)
class Case:
    name: str
    options: str
    images: int = 1
    baseline: str = "one"
    """The case whose time and picture it is compared with."""
    cold: bool = False
    """Whether the model's files are kept out of the page cache."""


CASES = (
    Case("one", ONE),
    Case("2 replicas", f"{TWO} --mode replicate", 8),
    Case("2 x 4 GiB shards", SHARDS),
    Case("2 x 4 GiB shards", SHARDS, 8),
    Case("2 x 4 GiB shards, 6 GB/s", f"{SHARDS} --link-limit 6GB/s"),
    Case("2 uncapped", TWO),
    Case("2 uncapped", TWO, 5),
    Case("4 x 4 GiB", "--slices cuda:4x16 --max-memory 4GiB", 8),
    Case("11 + 8 GiB, 16 + 8 SMs, 3 GB/s", UNEQUAL),
    Case("11 + 8 GiB, 16 + 8 SMs, 3 GB/s", UNEQUAL, 6),
    Case("6 GiB, 25 GB/s", f"{ONE} --max-memory 6GiB --link-limit 25GB/s"),
    Case("3 GiB, 25 GB/s", f"{ONE} --max-memory 3GiB --link-limit 25GB/s"),
    Case("3 GiB, 6 GB/s", f"{ONE} --max-memory 3GiB --link-limit 6GB/s"),
    Case("2048 uncapped", f"{ONE} {LARGE}", baseline="2048 uncapped"),
    Case("2048 in 8 GiB", f"{ONE} {LARGE} --max-memory 8GiB", baseline="2048 uncapped"),
    Case("2048 in 2 x 6 GiB", f"{TWO} {LARGE} --max-memory 6GiB", baseline="2048 uncapped"),
    Case("4096 on the whole card", LARGEST, baseline="4096 on the whole card"),
    Case("4096 in 2 x 12 GiB", f"{TWO} {LARGEST} --max-memory 12GiB", baseline="4096 on the whole card"),
    Case("3 GiB, cpu=2GiB, from disk", f"{ONE} --max-memory 3GiB,cpu=2GiB", cold=True),
    Case("4 GiB, 6 GB/s", f"{ONE} --max-memory 4GiB --link-limit 6GB/s", 8),
    Case(
        "4096 in 2 x 12 GiB, cpu=8GiB",
        f"{TWO} {LARGEST} --max-memory 0=12GiB,1=12GiB,cpu=8GiB",
        1,
        "4096 on the whole card",
    ),
    Case("rows: 1, unguided", f"{small(1)} {UNGUIDED}", baseline="rows: 1, unguided"),
    *(Case(f"rows: {n}, unguided", f"{small(n)} {UNGUIDED}", baseline="rows: 1, unguided") for n in (2, 4)),
    Case("rows: 2 x 6 GiB, unguided", f"{small(2)} {UNGUIDED} --max-memory 6GiB", baseline="rows: 1, unguided"),
    Case("rows: 16 SMs, unguided", f"{ONE} {UNGUIDED} --link-limit 25GB/s", baseline="rows: 16 SMs, unguided"),
    Case(
        "rows: 16 + 8 SMs, unguided", f"--slices cuda:16,8 {UNGUIDED} --link-limit 25GB/s", 1, "rows: 16 SMs, unguided"
    ),
    *(Case(f"rows: {n}", small(n), baseline="rows: 1") for n in (1, 3, 4)),
    *(Case(f"rows: {n}, 2048", f"{small(n)} {LARGE_EIGHT}", baseline="rows: 1, 2048") for n in (1, 4, 8)),
)


@contextmanager
def out_of_the_page_cache(model: Path) -> Iterator[None]:
    """Drops the files again and again, or every step but the first would read them from memory."""
    files = [os.open(file, os.O_RDONLY) for file in model.glob("*/*.safetensors")]
    done = threading.Event()

    def drop() -> None:
        for file in files:
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)

    def keep_dropping() -> None:
        while not done.wait(0.05):
            drop()

    os.sync()
    drop()
    thread = threading.Thread(target=keep_dropping)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        for file in files:
            os.close(file)


def decibels(first: bytes, second: bytes) -> float:
    a, b = (np.asarray(Image.open(io.BytesIO(png)), dtype=np.float32) for png in (first, second))
    error = float(np.mean((a - b) ** 2))
    return 10 * math.log10(255**2 / error) if error else math.inf


def figures(case: Case, run: Generation, baseline: Generation) -> dict[str, Any]:
    devices = run.report["devices"]
    return {
        "case": case.name,
        "images": case.images,
        "cfg x rows x stages": " x ".join(map(str, run.report["images"][0]["mesh"].values())),
        "seconds": run.report["seconds"],
        "speed": case.images * baseline.report["seconds"] / run.report["seconds"],
        "predicted seconds": run.report["predicted_seconds"],
        "streamed GB a step": sum(device["streamed_bytes_per_step"] for device in devices) / 1e9,
        "largest peak GiB": max(device["peak_bytes"] for device in devices) / GIB,
        "sum of peaks GiB": sum(device["peak_bytes"] for device in devices) / GIB,
        "driver's GiB": (run.memory.peak_gpu_bytes or 0) / GIB,
        "host GiB": run.memory.peak_resident_bytes / GIB,
        "dB": decibels(run.first_png, baseline.first_png),
    }


def print_cases(cases: Sequence[Case], arguments: argparse.Namespace, card: Card) -> None:
    chosen = [case for case in cases if re.search(arguments.only, f"{case.name}, {case.images} images")]
    baselines = {case.baseline for case in chosen}
    runs: dict[str, Generation] = {}
    rows: list[dict[str, Any]] = []
    for case in cases:
        if case not in chosen and case.name not in baselines:
            continue
        options = [*case.options.split(), "--count", str(case.images)]
        with out_of_the_page_cache(arguments.model) if case.cold else nullcontext():
            runs[case.name] = generate(arguments.tandem, arguments.model, options, card)
        rows.append(figures(case, runs[case.name], runs[case.baseline]))
        if len(rows) == 1:
            print(f"{card.name}\n\n| {' | '.join(rows[0])} |\n|{'---|' * len(rows[0])}")
        cells = (f"{value:.2f}" if isinstance(value, float) else str(value) for value in rows[-1].values())
        print(f"| {' | '.join(cells)} |", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True, help="a diffusers folder, as from random_model.py")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run, besides their baselines")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    arguments = parser.parse_args()

    card = Card()
    card.select()
    print_cases(CASES, arguments, card)


if __name__ == "__main__":
    main()
