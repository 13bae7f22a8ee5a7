"""Write tests/data/upscalers: random networks of the real shapes, and what spandrel makes of a picture with each.

python tools/references/upscalers.py
"""

import math
from pathlib import Path

import numpy as np
import torch
from folders import DATA
from listings import Random, write_listing
from PIL import Image
from spandrel import ModelLoader

OUTPUT = DATA / "upscalers"
WIDTH, GROWTH = 64, 32
# Odd, so that a network that takes squares of pixels has to pad it.
SIZE = (27, 35)
# The deviation of a result, which keeps it from being clipped.
CONTRAST = 0.15

type Layers = dict[str, Random]


def conv(name: str, outputs: int, inputs: int, gain: float = 1.3) -> Layers:
    return {
        f"{name}.weight": Random((outputs, inputs, 3, 3), gain / math.sqrt(9 * inputs)),
        f"{name}.bias": Random((outputs,), 0.05),
    }


def numbers(values: range) -> str:
    return "{" + ",".join(map(str, values)) + "}"


def rrdb_net(block: str, others: list[str], blocks: int, inputs: int = 3) -> Layers:
    """`block` has places for the block, the dense block and the layer. `others` are the names of the rest, in order."""
    layers = conv(others[0], WIDTH, inputs)
    for layer in range(5):
        name = block.format(numbers(range(blocks)), numbers(range(1, 4)), layer + 1)
        layers |= conv(name, GROWTH if layer < 4 else WIDTH, WIDTH + layer * GROWTH)
    for name in others[1:-1]:
        layers |= conv(name, WIDTH, WIDTH)
    return layers | conv(others[-1], 3, WIDTH)


def compact(depth: int, scale: int) -> Layers:
    layers = conv("params.body.0", WIDTH, 3) | conv(f"params.body.{numbers(range(2, 2 * depth + 1, 2))}", WIDTH, WIDTH)
    slopes = {f"params.body.{numbers(range(1, 2 * depth + 2, 2))}.weight": Random((WIDTH,), 0.1, mean=0.25)}
    return layers | slopes | conv(f"params.body.{2 * depth + 2}", 3 * scale**2, WIDTH)


def networks() -> dict[str, Layers]:
    first = [f"model.{name}" for name in ("0", "1.sub.23", "3", "6", "8", "10")]
    real = [f"params_ema.conv_{name}" for name in ("first", "body", "up1", "up2", "hr", "last")]
    bsrgan = ["conv_first", "trunk_conv", "upconv1", "HRconv", "conv_last"]
    return {
        "ESRGAN/4x-Sharp.safetensors": rrdb_net("model.1.sub.{}.RDB{}.conv{}.0", first, 23),
        "ESRGAN/2x-Blind.safetensors": rrdb_net("RRDB_trunk.{}.RDB{}.conv{}", bsrgan, 1),
        "upscale_models/RealESRGAN_x2plus.pth": rrdb_net("params_ema.body.{}.rdb{}.conv{}", real, 6, inputs=12),
        "upscale_models/realesr-general-x4v3.pth": compact(32, 4),
    }


def write_network(path: Path, layers: Layers, pixels: torch.Tensor) -> torch.Tensor:
    """Scales the last layer so that the result is a picture, and returns that."""
    write_listing(path, layers)
    network = ModelLoader().load_from_file(path).float().eval()
    *_, weight, bias = layers
    is_compact = network.architecture.id == "Compact"
    plain = torch.nn.functional.interpolate(pixels, scale_factor=network.scale) if is_compact else 0
    gain = CONTRAST / (network.model(pixels) - plain).square().mean().sqrt().item()
    last = {weight: layers[weight].times(gain), bias: Random(layers[bias].shape, 0.02, mean=0 if is_compact else 0.5)}
    write_listing(path, layers | last)
    return ModelLoader().load_from_file(path).float().eval()(pixels)


@torch.no_grad()
def main() -> None:
    OUTPUT.mkdir(exist_ok=True)
    photo = Image.open(DATA / "real_vae/photo.png").resize(SIZE, Image.Resampling.LANCZOS)
    photo.save(OUTPUT / "photo.png", optimize=True)
    pixels = torch.from_numpy(np.array(photo)).permute(2, 0, 1)[None] / 255
    for name, layers in networks().items():
        result = write_network(OUTPUT / name, layers, pixels)[0].permute(1, 2, 0)
        Image.fromarray((result * 255).round().byte().numpy()).save(OUTPUT / f"{Path(name).stem}.png", optimize=True)


if __name__ == "__main__":
    main()
