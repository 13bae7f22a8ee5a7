"""Times the installed Python package beside the command line, with and without PyTorch in its process.

    pip install dist/*.whl
    python bench/python_package.py --model build/sdxl --tandem build/default/bin/tandem

Each figure is from a new process, and the rounds take turns so that a card's drift falls on all alike. The wheel's own
command is timed too: it has the same cuDNN as the module, which --tandem may not.
"""

import argparse
import hashlib
import importlib
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measure import NEGATIVE, PROMPT, generate
from PIL import Image

IMAGES = 5


def digest(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()[:12]


def time_module(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.child == "with-torch":
        torch = importlib.import_module("torch")
        device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.nn.functional.conv2d(torch.ones(1, 8, 64, 64, device=device), torch.ones(8, 8, 3, 3, device=device)).cpu()
    start = time.perf_counter()
    tandem = importlib.import_module("tandem")
    pipe = tandem.StableDiffusionXLPipeline.from_pretrained(arguments.model, devices=arguments.device)
    options = {"negative_prompt": NEGATIVE, "num_inference_steps": arguments.steps, "guidance_scale": 7.5}

    def seconds(**more: int) -> float:
        begun = time.perf_counter()
        pipe(PROMPT, **options, **more)
        return time.perf_counter() - begun

    (first,) = pipe(PROMPT, seed=0, **options).images
    first_seconds = time.perf_counter() - start
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return {
        "seconds_per_image": statistics.median(seconds(seed=seed + 1) for seed in range(IMAGES)),
        "seconds_per_image_in_one_call": seconds(seed=1, num_images_per_prompt=IMAGES) / IMAGES,
        "first_image_seconds": first_seconds,
        "picture": digest(first),
        "libraries": sorted(file for file in mapped if "libcudnn.so" in file or "libcublasLt" in file),
    }


def time_command(program: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    options = [f"--count={IMAGES + 1}", f"--steps={arguments.steps}", f"--devices={arguments.device}", "--quiet"]
    run = generate(program, Path(arguments.model), options)
    return {
        "seconds_per_image": statistics.median(run.image_seconds[1:]),
        "first_image_seconds": run.first_image_seconds,
        "picture": digest(Image.open(io.BytesIO(run.first_png))),
    }


def in_a_child(kind: str) -> dict[str, Any]:
    return json.loads(subprocess.check_output([sys.executable, *sys.argv, f"--child={kind}"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--tandem", type=Path, help="the program to compare with (default: the wheel's)")
    parser.add_argument("--device", default="0", help="an index, or cpu")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(time_module(arguments)))
        return

    with tempfile.TemporaryDirectory() as folder:
        launcher = Path(folder, "tandem")
        launcher.write_text(f"#!{sys.executable}\nimport _tandem_launcher\n_tandem_launcher.main()\n")
        launcher.chmod(0o755)
        ways: dict[str, Callable[[], dict[str, Any]]] = {}
        if arguments.tandem:
            ways["program"] = lambda: time_command(arguments.tandem, arguments)
        ways["wheel's command"] = lambda: time_command(launcher, arguments)
        ways["module"] = lambda: in_a_child("alone")
        ways["module after torch"] = lambda: in_a_child("with-torch")
        rounds = [{name: way() for name, way in ways.items()} for _ in range(arguments.rounds)]

    results = rounds[-1]
    for name, result in results.items():
        result["rounds"] = [each[name]["seconds_per_image"] for each in rounds]
        result["seconds_per_image"] = statistics.median(result["rounds"])
        result["against_the_first"] = result["seconds_per_image"] / next(iter(results.values()))["seconds_per_image"]
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
