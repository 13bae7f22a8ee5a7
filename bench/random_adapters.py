"""Write full-size adapters and a single-file checkpoint with random weights, for add_ons.py (10 GB).

    python bench/random_adapters.py FOLDER

It writes instantid/ with a ready face, the rank-32 LoRAs first and second, and sdxl.safetensors.
"""

import argparse
import json
import sys
from pathlib import Path

import torch
from diffusers import ControlNetModel
from random_model import build, random_weight
from safetensors.torch import save_file

sys.path.append(str(Path(__file__).parent.parent / "tools/references"))
from ldm_shapes import Ldm, Shapes, layer

RANK = 32
FACE, WIDTH, CONTEXT = 512, 1280, 2048
KEYPOINTS = [[420, 430], [604, 430], [512, 540], [440, 640], [584, 640]]


def tensors(shapes: Shapes) -> dict[str, torch.Tensor]:
    return {name: random_weight(name, torch.Size(shape)) for name, shape in shapes.items()}


def shapes_of(network: torch.nn.Module) -> Shapes:
    return {name: tuple(weight.shape) for name, weight in network.state_dict().items()}


def resampler() -> Shapes:
    shapes = {"latents": (1, 16, WIDTH)} | layer("proj_in", WIDTH, FACE)
    for attention, feed in ((f"layers.{i}.0", f"layers.{i}.1") for i in range(4)):
        shapes |= layer(f"{attention}.norm1", WIDTH) | layer(f"{attention}.norm2", WIDTH) | layer(f"{feed}.0", WIDTH)
        shapes |= {f"{attention}.to_{part}.weight": (n * WIDTH, WIDTH) for part, n in (("q", 1), ("kv", 2), ("out", 1))}
        shapes |= {f"{feed}.1.weight": (4 * WIDTH, WIDTH), f"{feed}.3.weight": (WIDTH, 4 * WIDTH)}
    return shapes | layer("proj_out", CONTEXT, WIDTH) | layer("norm_out", CONTEXT)


def write_instantid(folder: Path, unet: torch.nn.Module) -> None:
    with torch.device("meta"):
        controlnet = ControlNetModel.from_unet(unet, load_weights_from_unet=False)
    controlnet.save_config(folder / "ControlNetModel")
    weights = folder / "ControlNetModel/diffusion_pytorch_model.safetensors"
    save_file(tensors(shapes_of(controlnet)), weights, {"format": "pt"})

    layers: Shapes = {
        f"{i}.to_{part}_ip.weight": (unet.get_submodule(name.removesuffix(".processor")).inner_dim, CONTEXT)
        for i, name in enumerate(unet.attn_processors)
        if name.endswith("attn2.processor")
        for part in "kv"
    }
    torch.save({"image_proj": tensors(resampler()), "ip_adapter": tensors(layers)}, folder / "ip-adapter.bin")
    face = {"embedding": torch.randn(FACE).tolist(), "keypoints": KEYPOINTS, "size": [1024, 1024]}
    (folder / "face.json").write_text(json.dumps(face))


def write_lora(file: Path, networks: dict[str, torch.nn.Module]) -> None:
    """Every linear layer of the transformers, in all three networks, as kohya's trainer does."""
    lora: dict[str, torch.Tensor] = {}
    for prefix, component in (("unet", "unet"), ("te1", "text_encoder"), ("te2", "text_encoder_2")):
        for name, module in networks[component].named_modules():
            if isinstance(module, torch.nn.Linear) and ("attentions." in name or "encoder.layers." in name):
                path = name if prefix == "unet" else "text_model." + name.removeprefix("text_model.")
                key = f"lora_{prefix}_{path.replace('.', '_')}"
                lora |= tensors({f"{key}.lora_down.weight": (RANK, module.in_features)})
                lora |= tensors({f"{key}.lora_up.weight": (module.out_features, RANK)})
                lora[f"{key}.alpha"] = torch.tensor(RANK / 8)
    save_file(lora, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    torch.manual_seed(0)
    with torch.device("meta"):
        networks = build()
    write_instantid(folder / "instantid", networks["unet"])
    for name in ("first", "second"):
        write_lora(folder / f"{name}.safetensors", networks)
    save_file(tensors(Ldm().checkpoint(shapes_of(networks["text_encoder"]))), folder / "sdxl.safetensors")


if __name__ == "__main__":
    main()
