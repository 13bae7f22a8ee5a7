"""Write tests/data/features: each adapter's and each editing mode's picture in fp32, as NAME-SEED.png, and cases.json.

    python tools/references/adapters.py
    python tools/references/features.py INSTANTID [NAME...]

INSTANTID is a checkout of instantX-research/InstantID (2145b67 made the committed files). Names redraw only those.

A case takes the first seed at which it is a fair test. Its picture must be far from those without its feature, and must
hardly move when every layer is rounded as on a GPU.
"""

import argparse
import functools
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from adapters import read_json, write_json
from clip_tokenizers import clip_merges, write_tokenizers
from feature_cases import CASES, FOILS
from feature_inputs import write_inputs
from feature_pipelines import draw
from folders import DATA
from pictures import Case
from PIL import Image

OUTPUT = DATA / "features"
SEEDS = range(7, 19)
MOST_DB_WITHOUT, LEAST_DB_ROUNDED = 35, 48


def decibels(one: Image.Image, other: Image.Image) -> float:
    if one.size != other.size:
        return 0
    error = np.mean((np.asarray(one, float) - np.asarray(other, float)) ** 2)
    return 10 * math.log10(255**2 / error) if error > 0 else math.inf


def with_fair_seed(case: Case, picture: Callable[[str, int, bool], Image.Image]) -> Case:
    name = case["name"]
    for seed in SEEDS:
        exact = picture(name, seed, False)
        without = max((decibels(exact, picture(other, seed, False)) for other in case["unlike"]), default=0)
        rounded = decibels(exact, picture(name, seed, True)) if without < MOST_DB_WITHOUT else math.nan
        print(f"{name}, seed {seed}: {without:.1f} dB without its feature, {rounded:.1f} dB rounded", flush=True)
        if rounded >= LEAST_DB_ROUNDED:
            for each in (name, *case["unlike"]):
                picture(each, seed, False).save(OUTPUT / f"{each}-{seed}.png", optimize=True)
            request = {key: case[key] for key in ("name", "model", "prompt", "unlike")}
            return request | {"options": case["options"] | {"seed": seed}}
    raise SystemExit(f"no seed makes {name} a fair test")


def remove_unused_pictures(cases: list[Case]) -> None:
    used = {f"{name}-{case['options']['seed']}.png" for case in cases for name in (case["name"], *case["unlike"])}
    for path in OUTPUT.glob("*.png"):
        if path.name not in used:
            path.unlink()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("instantid", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    sys.path.append(str(arguments.instantid))

    write_inputs(OUTPUT / "inputs")
    index = OUTPUT / "cases.json"
    done = read_json(index) if index.exists() else {}
    with tempfile.TemporaryDirectory() as tokenizers:
        write_tokenizers(Path(tokenizers), clip_merges())
        picture = functools.cache(lambda name, seed, rounded: draw(CASES[name], seed, Path(tokenizers), rounded))
        for name in arguments.names or [name for name in CASES if name not in FOILS]:
            done[name] = with_fair_seed(CASES[name], picture)
            write_json(index, {name: done[name] for name in CASES if name in done})
    remove_unused_pictures(list(read_json(index).values()))


if __name__ == "__main__":
    main()
