"""Write tests/data/python: what diffusers draws for tests/python/scripts.py, and what the examples' twins draw.

    pip install peft==0.22.0 opencv-python-headless pytest -r environment/examples.txt
    python tools/references/python_calls.py INSTANTID [NAME...]

INSTANTID is a checkout of instantX-research/InstantID (2145b67 made the committed files). Names redraw only those.
"""

import argparse
import functools
import importlib
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import torch
from clip_tokenizers import clip_merges, write_tokenizers
from feature_pipelines import instantid
from folders import DATA, MODELS, ROOT
from PIL import Image

OUTPUT = DATA / "python"


def from_tests(name: str) -> Any:
    """From here on, the tests' modules hide those of the same names in this folder."""
    sys.modules.pop("pictures", None)
    sys.path[:0] = [str(ROOT / "tests/python"), str(ROOT / "tests/cli")]
    return importlib.import_module(name)


def write_timesteps(world: Any) -> list[Image.Image]:
    seen: list[float] = []

    def note(_pipe: object, _step: int, timestep: torch.Tensor, values: dict[str, Any]) -> dict[str, Any]:
        seen.append(float(timestep))
        return values

    world.draw(world.load(), num_inference_steps=6, callback_on_step_end=note)
    (OUTPUT / "timesteps.json").write_text(json.dumps(seen) + "\n")
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("instantid", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    sys.path.append(str(arguments.instantid))
    instantid()
    scripts, runs = from_tests("scripts"), from_tests("example_runs")
    OUTPUT.mkdir(exist_ok=True)

    with tempfile.TemporaryDirectory() as temporary:
        model = Path(shutil.copytree(MODELS["miniature"], Path(temporary, "model")))
        write_tokenizers(model, clip_merges())
        adapters = from_tests("features").assemble_adapters(Path(temporary, "adapters"))
        world = scripts.World(diffusers, torch.Generator, torch.float32, model, adapters)

        jobs: dict[str, Callable[[], list[Image.Image]]] = {"timesteps": lambda: write_timesteps(world)}
        jobs |= {name: functools.partial(script, world) for name, script in scripts.SCRIPTS.items()}
        for name in ("device_map", "instantid", "load_balancer"):
            folder = Path(tempfile.mkdtemp(dir=temporary))
            jobs[f"example_{name}"] = functools.partial(runs.run_script, name, "_diffusers", model, adapters, folder)
        jobs["example_app"] = lambda: list(
            runs.run_app("_diffusers", model, "Sharding").session_state.pictures.values()
        )
        for name in arguments.names or jobs:
            for index, picture in enumerate(jobs[name]()):
                picture.save(OUTPUT / f"{name}-{index}.png", optimize=True)


if __name__ == "__main__":
    main()
