"""Where the reference scripts find the project's models, and how they load a network from one."""

from pathlib import Path

import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from transformers import CLIPTextModel, CLIPTextModelWithProjection

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
MODELS = {"miniature": ROOT / "miniature" / "model", "second": DATA / "second"}
NETWORKS = {
    "text_encoder": CLIPTextModel,
    "text_encoder_2": CLIPTextModelWithProjection,
    "unet": UNet2DConditionModel,
    "vae": AutoencoderKL,
}


def load_network(model: Path, name: str) -> torch.nn.Module:
    """One network of a diffusers folder in fp32, from its fp16 variant where it has one."""
    variant = "fp16" if any((model / name).glob("*.fp16*.safetensors")) else None
    return NETWORKS[name].from_pretrained(model / name, variant=variant, dtype=torch.float32).eval()
