"""A 4x ESRGAN from 1024x1024 beside PyTorch, and a tiled redraw and a grid on slices. Prints a Markdown table.

    python bench/finishing.py --tandem build/default/bin/tandem --model FOLDER [--only REGEX]

The network has random weights. It and the peer's are timed from pixels in host memory to pixels in host memory.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from measure import Card, Generation, generate
from PIL import Image
from safetensors.torch import save_file
from slices import GIB, ONE, TWO, decibels
from spandrel.architectures.ESRGAN import ESRGAN

SIDE, RUNS = 1024, 4
SHARED = {
    "a tiled redraw at 4096x4096": "--image {picture} --strength 0 --upscale 4 --redraw 0.3 --steps 10",
    "a grid of six": "--grid steps=8,12 --grid guidance=3,5,7",
}


@torch.no_grad()
def peer_seconds(network: torch.nn.Module, pixels: np.ndarray, layout: torch.memory_format) -> float:
    torch.backends.cudnn.benchmark = True
    network.to("cuda", torch.float16, memory_format=layout)
    seconds = []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        x = (torch.from_numpy(pixels).cuda().permute(2, 0, 1)[None].half() / 255).contiguous(memory_format=layout)
        (network(x)[0].clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().cpu()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def print_upscaling(arguments: argparse.Namespace, picture: Path, card: Card) -> None:
    network, file = ESRGAN().eval(), picture.with_name("esrgan.safetensors")
    save_file(network.state_dict(), file)

    def upscale(options: str) -> Generation:
        command = f"--image {picture} --strength 0 --upscale 4 --upscaler {file} {options}"
        return generate(arguments.tandem, arguments.model, command.split(), card)

    (one,), (two,) = (upscale(slices).image_seconds for slices in (ONE, TWO))
    print(f"| ESRGAN, on one slice | {one:.2f} | |")
    print(f"| ESRGAN, on two slices | {two:.2f} | {one / two:.2f} times as fast as on one |", flush=True)
    with patch.dict(os.environ, TANDEM_CUDA_AS="86"):
        print(f"| ESRGAN, on one slice, as an RTX 30 | {upscale(ONE).image_seconds[0]:.2f} | |")
    whole, capped = (upscale(f"--devices 0 --count {RUNS} {cap}") for cap in ("", "--max-memory 3GiB"))
    for name, run in (("Tandem", whole), ("Tandem in 3 GiB", capped)):
        seconds = statistics.median(run.image_seconds[1:])
        notes = f"{(run.memory.peak_gpu_bytes or 0) / GIB:.2f} GiB, {decibels(run.first_png, whole.first_png):.1f} dB"
        print(f"| ESRGAN, {name} | {seconds:.3f} | {notes} |", flush=True)
    for name, layout in (("as it comes", torch.contiguous_format), ("channels last", torch.channels_last)):
        seconds = peer_seconds(network, np.array(Image.open(picture)), layout)
        print(f"| ESRGAN, PyTorch in fp16, {name} | {seconds:.3f} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True, help="a diffusers folder, as from random_model.py")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    arguments = parser.parse_args()

    card = Card()
    card.select()
    print(f"{card.name}\n\n| | Seconds | |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        picture = Path(folder, "picture.png")
        Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).resize(
            (SIDE, SIDE)
        ).save(picture)
        for name, options in SHARED.items():
            if re.search(arguments.only, name):
                one, two = (
                    generate(
                        arguments.tandem, arguments.model, f"{options.format(picture=picture)} {slices}".split()
                    ).report["seconds"]
                    for slices in (ONE, TWO)
                )
                print(f"| {name}, on one slice | {one:.2f} | |")
                print(f"| {name}, on two slices | {two:.2f} | {one / two:.2f} times as fast as on one |", flush=True)
        if re.search(arguments.only, "ESRGAN"):
            print_upscaling(arguments, picture, card)


if __name__ == "__main__":
    main()
