"""Write tests/data/archives: the same awkward tensors in each form that torch.save has, and what they hold.

    python tools/references/torch_archives.py

values.safetensors has PyTorch's own fp32 reading of each tensor, under the name that Tandem should give it.
"""

import argparse
import collections
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parents[2] / "tests/data/archives"


def weights() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    shared = torch.randn(6, 10)
    every_byte = torch.arange(256, dtype=torch.uint8)
    labelled = torch.randn(3)
    labelled.note = "an attribute"
    return {
        "whole": shared,
        "rows": shared[2:5],
        "columns": shared[1:, 3::2],
        "transposed": shared.T,
        "repeated": shared[4].expand(3, 10),
        "channels_last": torch.randn(2, 3, 4, 5).half().contiguous(memory_format=torch.channels_last),
        "bf16": torch.randn(7).bfloat16(),
        "f64": torch.randn(2, 3).double().T,
        "e4m3": every_byte.clone().view(torch.float8_e4m3fn),
        "e5m2": every_byte.clone().view(torch.float8_e5m2).view(16, 16).T,
        "parameter": torch.nn.Parameter(torch.randn(2, 2)),
        "labelled": labelled,
        "scalar": torch.tensor(-70000),
        "empty": torch.tensor([]),
    }


def checkpoint(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Shaped like PyTorch Lightning's, with objects of classes that Tandem has never heard of."""
    state: dict[str, Any] = collections.OrderedDict(tensors)
    state["nested"] = {"list": [state.pop("bf16")], 7: state.pop("rows"), "title": "très", "step": -(2**40)}
    return {
        "global_step": np.int64(470000),
        "callbacks": {argparse.Namespace: {"best": torch.tensor(0.5), "seen": {1, 2}, "rate": 1e-4, "id": b"\xff"}},
        "state_dict": state,
        "hyper_parameters": argparse.Namespace(betas=np.ones(2), huge=2**100),
    }


def repack(name: str, method: int) -> None:
    with zipfile.ZipFile(FOLDER / "zip.ckpt") as source, zipfile.ZipFile(FOLDER / name, "w") as target:
        for entry in source.namelist():
            target.writestr(zipfile.ZipInfo(entry), source.read(entry), method)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    tensors = weights()
    content = checkpoint(tensors)
    torch.save(content, FOLDER / "zip.ckpt")
    torch.save(content, FOLDER / "protocol-5.ckpt", pickle_protocol=5)
    torch.save(content, FOLDER / "legacy.ckpt", _use_new_zipfile_serialization=False)
    torch.save(torch.nn.Linear(2, 2), FOLDER / "module.pt")

    repack("deflated.ckpt", zipfile.ZIP_DEFLATED)
    zipfile.ZIP64_LIMIT = 0  # type: ignore[misc]  # Every size and offset takes the form for archives over 4 GiB.
    repack("zip64.ckpt", zipfile.ZIP_STORED)

    names = {"bf16": "nested.list.0", "rows": "nested.7"}
    values = {names.get(name, name): tensor.detach().float().contiguous().clone() for name, tensor in tensors.items()}
    save_file(values, FOLDER / "values.safetensors")


if __name__ == "__main__":
    main()
