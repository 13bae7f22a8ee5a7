"""One guided step, and the decoder, on a 16-SM slice that imitates each generation of GeForce. Prints a Markdown table.

python bench/generations.py --tandem build/default/bin/tandem --model FOLDER [--only REGEX] [--baseline PROGRAM]

A step is from the second image of runs of one step and of five. The whole run of one step bounds the time of its two
decodes. One image's time would not, since it overlaps the image before it.

The H100 runs fp16 sums no faster than fp32 sums, so this understates what a GeForce card gains from them.
"""

import argparse
import os
import re
from pathlib import Path

from measure import Generation, generate

FEW, MANY = 1, 5
CASES = (
    ("86", "fp16", ""),
    ("86", "int8", ""),
    ("75", "fp16", ""),
    ("75", "fp16", "--max-memory 1500MiB"),
    ("75", "int8", ""),
    ("89", "fp8", ""),
)


def two_images(tandem: Path, model: Path, options: list[str], steps: int) -> Generation:
    return generate(tandem, model, ["--slices", "cuda:1x16", "--count", "2", "--steps", str(steps), *options])


def print_row(name: str, tandem: Path, model: Path, options: list[str]) -> None:
    few, many = (two_images(tandem, model, options, steps) for steps in (FEW, MANY))
    step = (many.image_seconds[1] - few.image_seconds[1]) / (MANY - FEW)
    kernels = many.report["devices"][0].get("kernels", [])
    print(f"| {name} | {1000 * step:.0f} | {few.report['seconds']:.2f} | {', '.join(kernels)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True, help="a diffusers folder, as from random_model.py")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--baseline", type=Path, metavar="PROGRAM", help="version 0.1.0, for its kernels for Ampere")
    arguments = parser.parse_args()

    print("| As | A step, ms | Two images of one step, s | Kernels |\n|---|---|---|---|")
    for generation, precision, more in CASES:
        name = f"{generation}, {precision} {more}".strip()
        if not re.search(arguments.only, name):
            continue
        os.environ["TANDEM_CUDA_AS"] = generation
        print_row(name, arguments.tandem, arguments.model, ["--precision", precision, *more.split()])
    if arguments.baseline:
        os.environ["TANDEM_CUDA_KERNEL"] = "ampere"
        print_row("0.1.0, fp16", arguments.baseline, arguments.model, [])


if __name__ == "__main__":
    main()
