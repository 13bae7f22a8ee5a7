"""Where the small models of Z-Image, FLUX.1 and FLUX.2 klein are, and how to load a network of any such folder."""

import importlib
import json
from pathlib import Path
from typing import Any

import torch
from folders import DATA

FAMILIES = DATA / "families"
NETWORKS = ("text_encoder", "text_encoder_2", "transformer", "vae")


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text())


def network_classes(model: Path) -> dict[str, Any]:
    """The class of each network that model_index.json names."""
    index = read_json(model / "model_index.json")
    return {
        name: getattr(importlib.import_module(index[name][0]), index[name][1]) for name in NETWORKS if name in index
    }


def load_network(model: Path, name: str, dtype: torch.dtype = torch.float32, device: str = "cpu") -> torch.nn.Module:
    return network_classes(model)[name].from_pretrained(model / name, dtype=dtype, device_map=device).eval()
