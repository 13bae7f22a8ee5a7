"""Where the tests' models are, and tools to alter a copy of one."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
MINIATURE = ROOT / "miniature/model"
UNET = "unet/diffusion_pytorch_model.fp16.safetensors"
VAE = "vae/diffusion_pytorch_model.fp16.safetensors"

DTYPES = {"F16": np.dtype("<f2"), "F32": np.dtype("<f4"), "F8_E4M3": np.dtype("u1")}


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


def edit_config(path, changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))
