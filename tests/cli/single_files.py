"""A small random SDXL in one file. It is too large to commit, so its weights follow from their names.

tools/references/single_file.py wrote the list of tensors, and has diffusers draw from the same files.
"""

import math

import numpy as np
from checkpoints import DATA
from random_weights import noise

FOLDER = DATA / "single_file"
PROMPT = "a picture of the lighthouse, storm over the sea!"
OPTIONS = {"size": "96x64", "steps": 3, "guidance": 3, "seed": 7}
MARKERS = {name: np.zeros(0, np.float32) for name in ("v_pred", "ztsnr")}


def random_tensor(name, shape):
    """Each layer has a gain of about one, so that every tensor moves the picture."""
    values = noise(name, shape)
    if name.endswith("bias"):
        return 0.3 * values
    if len(shape) == 1:
        return 1 + 0.5 * values
    return values if "embedding" in name else values * math.sqrt(3 / math.prod(shape[1:]))


def random_checkpoint():
    rows = (line.split() for line in (FOLDER / "checkpoint.txt").read_text().splitlines())
    return {name: random_tensor(name, tuple(map(int, shape.split(",")))).astype(np.float16) for name, shape in rows}
