"""Z-Image, FLUX.1 or FLUX.2 klein at 1024x1024: a step beside diffusers, and whole images on slices. Prints Markdown.

    python bench/random_model.py build/flux --family flux
    python bench/families.py --tandem build/default/bin/tandem --model build/flux [--only REGEX]

A step is one call of the transformer. The images have the model's own steps and guidance, unless --steps is given.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from measure import Card, generate
from slices import Case, print_cases, small

FEW, MANY = 1, 5
SLICE = "--slices cuda:1x16"
# A name, the series to imitate, and options.
STEPS = (
    ("step: bf16", "", "--precision bf16"),
    ("step: fp8", "", "--precision fp8"),
    ("step: a slice as 86, bf16", "86", f"{SLICE} --precision bf16"),
    ("step: a slice as 86, int8", "86", f"{SLICE} --precision int8"),
    ("step: a slice as 75, fp16", "75", SLICE),
)
IMAGES = (
    Case("one", small(1)),
    *(Case(f"{count} slices", small(count)) for count in (2, 4)),
    Case("8 GiB", f"{small(1)} --max-memory 8GiB"),
    Case("one in int8", f"{small(1)} --precision int8", baseline="one in int8"),
    Case(
        "2 x 8 GiB in int8",
        f"{small(2)} --precision int8 --max-memory 0=8GiB,1=8GiB,cpu=16GiB",
        baseline="one in int8",
    ),
)


def step_seconds(tandem: Path, model: Path, options: str) -> float:
    """From the second and third images of one run, so that the model loads once."""
    lines = "".join(json.dumps({"prompt": "a lighthouse", "steps": steps}) + "\n" for steps in (FEW, FEW, MANY))
    with NamedTemporaryFile("w", suffix=".jsonl") as prompts:
        Path(prompts.name).write_text(lines)
        _, few, many = generate(tandem, model, ["--prompts", prompts.name, *options.split()]).image_seconds
    return (many - few) / (MANY - FEW)


def peer_step_seconds(model: Path) -> float:
    command = [sys.executable, str(Path(__file__).with_name("peer.py")), str(model), "--mode", "compile"]
    return json.loads(subprocess.check_output(command))["seconds_per_step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True, help="a diffusers folder, as from random_model.py")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run, besides their baselines")
    parser.add_argument("--steps", metavar="N", help="for the whole images")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the images' figures here")
    arguments = parser.parse_args()
    tandem, model = arguments.tandem, arguments.model

    card = Card()
    card.select()
    print("| | Seconds |\n|---|---|")
    if re.search(arguments.only, "step: diffusers, compiled"):
        print(f"| step: diffusers, compiled | {peer_step_seconds(model):.4f} |", flush=True)
    for name, series, options in STEPS:
        if re.search(arguments.only, name):
            os.environ["TANDEM_CUDA_AS"] = series
            print(f"| {name} | {step_seconds(tandem, model, options):.4f} |", flush=True)
            del os.environ["TANDEM_CUDA_AS"]
    if re.search(arguments.only, "launch to the first PNG"):
        print(f"| launch to the first PNG | {generate(tandem, model, []).first_image_seconds:.1f} |", flush=True)
    print()
    steps = f" --steps {arguments.steps}" if arguments.steps else ""
    print_cases([replace(case, options=case.options + steps) for case in IMAGES], arguments, card)


if __name__ == "__main__":
    main()
