"""Makes the random weights of tests/data, which are too large to commit. The build and pytest both run it.

Each FILE.listing becomes FILE, which git ignores. Its first line is a dtype. Each other line is a tensor's name, shape,
mean and standard deviation. Braces in a name stand for several tensors, as in a shell: `layers.{0,1}.{q,k}.weight`.
The scripts in tools/references write the listings, and give diffusers the same files.
"""

import hashlib
import itertools
import math
import os
import re
import zlib
from pathlib import Path

import numpy as np
from checkpoints import DATA, DTYPES, MINIATURE, ROOT, UNET, read_tensors, write_archive, write_tensors

# In place of a mean: the tensor of the same name in the miniature's UNet.
AROUND_MINIATURE = "miniature"
# In place of a shape.
SCALAR = "scalar"
# The fingerprint of the last complete run. It spares each build the seconds that making the files takes.
STAMP = ROOT / ".cache/random_weights"


def noise(name, shape):
    """Uniform from -1 to 1, and seeded by the name. NumPy keeps RandomState's stream the same in every version."""
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)


def stored_as(dtype, values):
    if dtype == "BF16":
        values = values.astype(np.float32).view(np.uint32) >> 16
    return values.astype(DTYPES[dtype])


def names_in(pattern):
    return map("".join, itertools.product(*(part.split(",") for part in re.split("[{}]", pattern))))


def listed_tensors(listing):
    dtype, *rows = listing.read_text().splitlines()
    miniature = read_tensors(MINIATURE / UNET)
    tensors = {}
    for pattern, sizes, mean, deviation in map(str.split, rows):
        shape = () if sizes == SCALAR else tuple(map(int, sizes.split(",")))
        for name in names_in(pattern):
            centre = miniature[name] if mean == AROUND_MINIATURE else float(mean)
            spread = math.sqrt(3) * noise(f"{listing.relative_to(DATA)}:{name}", shape)
            tensors[name] = stored_as(dtype, np.asarray(centre + float(deviation) * spread))
    return tensors


def write_listed(listing):
    """A file that is already right is left alone, since a running test may have it open."""
    path, tensors = listing.with_suffix(""), listed_tensors(listing)
    draft = DATA / f".{os.getpid()}{path.suffix}"  # Not in a folder that a running test may be copying.
    if path.suffix in (".bin", ".pth"):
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


def fingerprint(listings):
    """It changes with anything that the files are made from, and when one of them is changed or removed."""
    digest = hashlib.sha256()
    for source in (Path(__file__), Path(__file__).with_name("checkpoints.py"), MINIATURE / UNET, *listings):
        digest.update(source.read_bytes())
    for path in (listing.with_suffix("") for listing in listings):
        digest.update(f"{path} {path.exists() and path.stat().st_mtime_ns}".encode())
    return digest.hexdigest()


def write_all():
    listings = sorted(DATA.rglob("*.listing"))
    if STAMP.exists() and STAMP.read_text() == fingerprint(listings):
        return
    for listing in listings:
        write_listed(listing)
    STAMP.parent.mkdir(exist_ok=True)
    STAMP.write_text(fingerprint(listings))


def pytest_sessionstart(session):
    """pyproject.toml loads this module as a plugin. In a parallel run, the workers start after it."""
    if not hasattr(session.config, "workerinput"):
        write_all()


if __name__ == "__main__":
    write_all()
