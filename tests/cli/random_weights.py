"""Makes the random weights of tests/data, which are too large to commit. The build and pytest both run it.

Each FILE.listing becomes FILE, which git ignores. Its first line is a dtype. Each other line is a tensor's name, shape,
mean and standard deviation. The scripts in tools/references write the listings, and give diffusers the same files.
"""

import math
import os
import zlib

import numpy as np
from checkpoints import DATA, DTYPES, MINIATURE, UNET, read_tensors, write_archive, write_tensors

# In place of a mean: the tensor of the same name in the miniature's UNet.
AROUND_MINIATURE = "miniature"


def noise(name, shape):
    """Uniform from -1 to 1, and seeded by the name. NumPy keeps RandomState's stream the same in every version."""
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)


def stored_as(dtype, values):
    if dtype == "BF16":
        values = values.astype(np.float32).view(np.uint32) >> 16
    return values.astype(DTYPES[dtype])


def listed_tensors(listing):
    dtype, *rows = listing.read_text().splitlines()
    miniature = read_tensors(MINIATURE / UNET)
    tensors = {}
    for name, shape, mean, deviation in map(str.split, rows):
        centre = miniature[name] if mean == AROUND_MINIATURE else float(mean)
        spread = math.sqrt(3) * noise(f"{listing.relative_to(DATA)}:{name}", tuple(map(int, shape.split(","))))
        tensors[name] = stored_as(dtype, centre + float(deviation) * spread)
    return tensors


def write_listed(listing):
    """A file that is already right is left alone, since a running test may have it open."""
    path, tensors = listing.with_suffix(""), listed_tensors(listing)
    draft = DATA / f".{os.getpid()}{path.suffix}"  # Not in a folder that a running test may be copying.
    if path.suffix == ".bin":
        groups = {}
        for name, tensor in tensors.items():
            group, _, key = name.partition(".")
            groups.setdefault(group, {})[key] = tensor
        write_archive(draft, groups)
    else:
        write_tensors(draft, tensors, {"format": "pt"})
    if path.exists() and path.read_bytes() == draft.read_bytes():
        draft.unlink()
    else:
        draft.replace(path)


def write_all():
    for listing in DATA.rglob("*.listing"):
        write_listed(listing)


def pytest_sessionstart(session):
    """pyproject.toml loads this module as a plugin. In a parallel run, the workers start after it."""
    if not hasattr(session.config, "workerinput"):
        write_all()


if __name__ == "__main__":
    write_all()
