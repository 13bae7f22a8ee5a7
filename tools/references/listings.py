"""Describes random weights in the listings from which tests/cli/random_weights.py makes them."""

import importlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from folders import ROOT
from safetensors import safe_open

sys.path.append(str(ROOT / "tests/cli"))
random_weights = importlib.import_module("random_weights")

type Shape = tuple[int, ...]

# Sharper queries make attention pick tokens rather than average them. A quieter last layer keeps pixels unclipped.
GAINS = {"to_q.weight": 2.0, "q_proj.weight": 2.0, "decoder.conv_out.weight": 0.6}


@dataclass(frozen=True)
class Random:
    shape: Shape
    deviation: float
    mean: float | str = 0

    def times(self, gain: float) -> "Random":
        return replace(self, deviation=gain * self.deviation)


def layer(name: str, shape: Shape) -> Random:
    """Each layer has a gain of about one, so that a branch weighs as much as the residual beside it."""
    if name.endswith("bias"):
        return Random(shape, 0.2)
    if len(shape) == 1:
        return Random(shape, 0.29, mean=1)
    if name.endswith("embedding.weight"):
        return Random(shape, 1)
    gain = next((gain for suffix, gain in GAINS.items() if name.endswith(suffix)), 1.0)
    return Random(shape, gain / math.sqrt(math.prod(shape[1:])))


def near_miniature(shape: Shape, deviation: float) -> Random:
    return Random(shape, deviation, mean=random_weights.AROUND_MINIATURE)


def write_listing(path: Path, tensors: dict[str, Random], dtype: str = "F16") -> None:
    """Writes the listing for the weights file at `path`, and then that file."""
    rows = [
        f"{name} {','.join(map(str, t.shape)) or random_weights.SCALAR} {t.mean} {t.deviation:.3g}"
        for name, t in tensors.items()
    ]
    listing = path.with_name(f"{path.name}.listing")
    listing.parent.mkdir(parents=True, exist_ok=True)
    listing.write_text("\n".join([dtype, *rows]) + "\n")
    random_weights.write_listed(listing)


def randomise(folder: Path, describe: Callable[[str, Shape], Random] = layer) -> None:
    """Replaces the weights that `save_pretrained` wrote under a folder. Their files, names and dtypes stay."""
    for path in sorted(folder.rglob("*.safetensors")):
        with safe_open(path, "pt") as file:
            saved = {name: file.get_slice(name) for name in file.offset_keys()}
            (dtype,) = {tensor.get_dtype() for tensor in saved.values()}
            tensors = {name: describe(name, tuple(tensor.get_shape())) for name, tensor in saved.items()}
        write_listing(path, tensors, dtype)
