"""Where the tests' models are, and tools to alter a copy of one."""

import io
import json
import math
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
MINIATURE = ROOT / "miniature/model"
UNET = "unet/diffusion_pytorch_model.fp16.safetensors"
VAE = "vae/diffusion_pytorch_model.fp16.safetensors"

DTYPES = {"F16": np.dtype("<f2"), "F32": np.dtype("<f4"), "BF16": np.dtype("<u2"), "F8_E4M3": np.dtype("u1")}


def outside_file(name):
    """Other projects' data, which is not shipped."""
    return Path(os.environ.get("TANDEM_TEST_DATA") or pytest.skip("TANDEM_TEST_DATA is not set"), name).absolute()


def read_tensors(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        values = np.frombuffer(content[start + begin : start + end], DTYPES[entry["dtype"]])
        tensors[name] = values.reshape(entry["shape"]).copy()
    return tensors


def write_tensors(path, tensors, metadata=None):
    dtype_names = {dtype: name for name, dtype in DTYPES.items()}
    header, data = {"__metadata__": metadata} if metadata else {}, bytearray()
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        header[name] = {"dtype": dtype_names[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_archive(path, groups):
    """As torch.save writes {group: {name: tensor}}, with every fp16 tensor stored in column-major order."""

    def plain(value):
        stream = io.BytesIO()
        pickler = pickle.Pickler(stream, protocol=2)
        pickler.fast = True  # Without a memo, pieces can be joined.
        pickler.dump(value)
        return stream.getvalue()[2:-1]

    def pickled(tensor):
        key = str(len(entries))
        entries[f"data/{key}"] = tensor.tobytes(order="F")
        strides = tuple(math.prod(tensor.shape[:axis]) for axis in range(tensor.ndim))
        storage = [plain("storage"), b"ctorch\nHalfStorage\n", *map(plain, (key, "cpu", tensor.size))]
        view = b"".join([b"(", *storage, b"tQ", *map(plain, (0, tensor.shape, strides, False, {}))])
        return b"ctorch._utils\n_rebuild_tensor_v2\n(" + view + b"tR"

    def dictionary(items, pickle_value):
        return b"}(" + b"".join(plain(name) + pickle_value(value) for name, value in items.items()) + b"u"

    entries = {}
    content = dictionary(groups, lambda tensors: dictionary(tensors, pickled))
    entries |= {"data.pkl": b"\x80\x02" + content + b".", "version": b"3\n"}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)  # With a fixed date.


def edit_config(path, changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))
