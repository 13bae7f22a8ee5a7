"""Diffusers' pictures in tests/data/pictures, and how near another must come to them. It runs nothing."""

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from checkpoints import DATA
from PIL import Image


@dataclass
class Case:
    name: str
    model: str
    prompt: str
    options: dict
    scheduler_config: dict = field(default_factory=dict)
    needs_fp32: bool = False

    def but(self, model=None, **options):
        """An option's underscores stand for dashes, and None takes it away."""
        changed = self.options | {name.replace("_", "-"): value for name, value in options.items()}
        kept = {name: value for name, value in changed.items() if value is not None}
        return replace(self, model=model or self.model, options=kept)

    def arguments(self):
        model = DATA / "second" if self.model == "second" else self.model
        return [self.prompt, "--model", str(model), *self.flags()]

    def flags(self):
        """A list repeats its option, and True is a switch."""
        return [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, values in self.options.items()
            for value in (values if isinstance(values, list) else [values])
        ]

    def reference(self):
        return read_picture(DATA / "pictures" / f"{self.name}.png")


CASES = {case["name"]: Case(**case) for case in json.loads((DATA / "pictures/cases.json").read_bytes())}
# One request with consecutive seeds, so `--count N` on the first draws the first N.
SERIES = [CASES[f"quick-{i}"] for i in range(6)]
QUICK = SERIES[0]
# For tests that do not look at the picture. It has no reference.
TINY = Case("tiny", "miniature", "a red circle", {"size": "64x64", "steps": 1, "seed": 7})


def read_picture(path: Path):
    with Image.open(path) as image:
        assert (image.format, image.mode) == ("PNG", "RGB")
        return np.asarray(image).astype(np.int32)


def decibels(picture, other):
    error = np.mean((picture - other) ** 2)
    return 10 * math.log10(255**2 / error) if error > 0 else math.inf


def assert_near(picture, expected, least_db, label):
    """Prints the peak signal-to-noise ratio too, for `pytest -rP`."""
    assert picture.shape == expected.shape
    db = decibels(picture, expected)
    print(f"{label}: {db:.1f} dB")
    assert db >= least_db, label
