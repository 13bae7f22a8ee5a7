"""A small random SDXL in one file. It is too large to commit, so its weights follow from their names.

tools/references/single_file.py wrote the list of tensors, and has diffusers draw from the same files.
"""

import io
import math
import pickle
import zipfile
import zlib

import numpy as np
from checkpoints import DATA

FOLDER = DATA / "single_file"
PROMPT = "a picture of the lighthouse, storm over the sea!"
OPTIONS = {"size": "96x64", "steps": 3, "guidance": 3, "seed": 7}
MARKERS = {name: np.zeros(0, np.float32) for name in ("v_pred", "ztsnr")}


def random_tensor(name, shape):
    """Each layer has a gain of about one, so that every tensor moves the picture. RandomState's stream is frozen."""
    noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith("bias"):
        return 0.3 * noise
    if len(shape) == 1:
        return 1 + 0.5 * noise
    return noise if "embedding" in name else noise * math.sqrt(3 / math.prod(shape[1:]))


def random_checkpoint():
    rows = (line.split() for line in (FOLDER / "checkpoint.txt").read_text().splitlines())
    return {name: random_tensor(name, tuple(map(int, shape.split(",")))).astype(np.float16) for name, shape in rows}


def write_archive(path, tensors):
    """As torch.save writes {"state_dict": tensors}, with every fp16 tensor stored in column-major order."""

    def plain(value):
        stream = io.BytesIO()
        pickler = pickle.Pickler(stream, protocol=2)
        pickler.fast = True  # Without a memo, pieces can be joined.
        pickler.dump(value)
        return stream.getvalue()[2:-1]

    with zipfile.ZipFile(path, "w") as archive:
        items = b""
        for key, (name, tensor) in enumerate(tensors.items()):
            archive.writestr(f"archive/data/{key}", tensor.tobytes(order="F"))
            strides = tuple(math.prod(tensor.shape[:axis]) for axis in range(tensor.ndim))
            storage = [plain("storage"), b"ctorch\nHalfStorage\n", *map(plain, (str(key), "cpu", tensor.size))]
            view = b"".join([b"(", *storage, b"tQ", *map(plain, (0, tensor.shape, strides, False, {}))])
            items += plain(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(" + view + b"tR"
        archive.writestr("archive/data.pkl", b"\x80\x02}" + plain("state_dict") + b"}(" + items + b"us.")
        archive.writestr("archive/version", "3\n")
