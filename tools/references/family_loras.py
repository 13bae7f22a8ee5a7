"""Write tests/data/family_loras: random LoRAs for the small FLUX.1, klein and Z-Image, and what each changes.

    pip install peft gguf==0.19.0 comfy-kitchen
    python tools/references/family_loras.py

changes.json has one number for each tensor that a LoRA changes: the change, between two fixed vectors. diffusers loads
and fuses each spelling that it knows. The rest, which only ComfyUI reads, are merged here into the single file's
matrices, which diffusers then converts.
"""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import diffusers
import torch
from diffusers.loaders import lora_pipeline
from family_folders import FAMILIES, load_network, read_json
from family_single_files import Tensors, authors_tensors, narrowed, to_diffusers
from folders import DATA
from listings import Random, write_listing
from safetensors.torch import load_file

FOLDER = DATA / "family_loras"
RANK, ALPHA, SCALE = 4, 6, 0.75
KOHYA, PEFT = ("lora_down.weight", "lora_up.weight"), ("lora_A.weight", "lora_B.weight")

type Shapes = dict[str, tuple[int, ...]]
type Listing = dict[str, Random]

lora_pipeline._convert_kohya_flux_lora_to_diffusers = narrowed(lora_pipeline._convert_kohya_flux_lora_to_diffusers)


def matrices(tensors: Tensors, pattern: str) -> Shapes:
    chosen = {name: each for name, each in tensors.items() if each.ndim == 2 and re.search(pattern, name)}
    return {name.removesuffix(".weight"): tuple(tensor.shape) for name, tensor in chosen.items()}


def low_rank(prefix: str, modules: Shapes, pair: tuple[str, str], alpha: bool = False) -> Listing:
    """After a prefix that ends in an underscore, dots become underscores."""
    listing: Listing = {}
    for module, (rows, columns) in modules.items():
        stem = prefix + (module.replace(".", "_") if prefix.endswith("_") else module)
        listing |= {f"{stem}.{pair[0]}": Random((RANK, columns), 0.2), f"{stem}.{pair[1]}": Random((rows, RANK), 0.2)}
        if alpha:
            listing[f"{stem}.alpha"] = Random((), 0, mean=ALPHA)
    return listing


def fused_by_diffusers(model: Path, file: Path) -> Tensors:
    networks = {name: load_network(model, name) for name in ("transformer", "text_encoder")}

    def weights() -> Tensors:
        parts = {name: network.state_dict() for name, network in networks.items()}
        return {f"{part}.{name}": each.clone() for part, tensors in parts.items() for name, each in tensors.items()}

    before = weights()
    index = read_json(model / "model_index.json")
    absent = dict.fromkeys(name for name, value in index.items() if isinstance(value, list))
    pipeline = getattr(diffusers, index["_class_name"])(**absent | networks)
    # transformers 5 has dropped the "text_model." that CLIP's files have, and that diffusers' converter writes.
    converted = pipeline.lora_state_dict({key: tensor.float() for key, tensor in load_file(file).items()})
    pipeline.load_lora_weights({key.replace("text_model.", ""): tensor for key, tensor in converted.items()})
    pipeline.fuse_lora([name for name in networks if name in pipeline._lora_loadable_modules], lora_scale=SCALE)
    pipeline.unload_lora_weights()
    return {
        name.replace("text_encoder.encoder.", "text_encoder.text_model.encoder."): tensor - before[name]
        for name, tensor in weights().items()
    }


def change_of(weight: torch.Tensor, parts: Tensors) -> torch.Tensor:
    if "diff" in parts:
        return parts["diff"]
    if "lokr_w1" in parts:
        return torch.kron(parts["lokr_w1"], parts["lokr_w2_a"] @ parts["lokr_w2_b"]) * ALPHA / RANK
    if "hada_w1_a" in parts:
        return (parts["hada_w1_a"] @ parts["hada_w1_b"]) * (parts["hada_w2_a"] @ parts["hada_w2_b"]) * ALPHA / RANK
    change = parts[KOHYA[1]] @ parts[KOHYA[0]] * ALPHA / RANK
    if "dora_scale" not in parts:
        return change
    lengths = (weight + change).norm(dim=0 if len(parts["dora_scale"]) == 1 else 1, keepdim=True)
    return (weight + change) * parts["dora_scale"] / lengths - weight


def merged_as_stored(model: Path, file: Path) -> Tensors:
    lora = {key.removeprefix("diffusion_model."): tensor.float() for key, tensor in load_file(file).items()}
    changes = {}
    for name, tensor in authors_tensors(model).items():
        module, _, member = name.rpartition(".")
        parts = {key.removeprefix(f"{module}."): each for key, each in lora.items() if key.startswith(f"{module}.")}
        if member == "bias":
            changes[name] = parts.get("diff_b", torch.zeros_like(tensor))
        else:
            changes[name] = change_of(tensor, parts) if parts else torch.zeros_like(tensor)
    return {f"transformer.{name}": SCALE * change for name, change in to_diffusers(model, changes).items()}


def lycoris(modules: Shapes, factors: Callable[[int, int], Shapes]) -> Listing:
    listing = {f"diffusion_model.{module}.alpha": Random((), 0, mean=ALPHA) for module in modules}
    for module, shape in modules.items():
        for part, extents in factors(*shape).items():
            listing[f"diffusion_model.{module}.{part}"] = Random(extents, 0.3, mean=int(part == "dora_scale"))
    return listing


def lycoris_cases(stored: Tensors) -> Iterable[tuple[str, Listing]]:
    """On the matrices that diffusers splits or turns round."""
    modules = matrices(stored, r"1\.(img_attn\.qkv|linear1)|final_layer\.ada")

    def pair(rows: int, columns: int) -> Shapes:
        return {KOHYA[0]: (RANK, columns), KOHYA[1]: (rows, RANK)}

    def hadamard(rows: int, columns: int) -> Shapes:
        return {f"hada_w{i}_{side}": each for i in "12" for side, each in [("a", (rows, RANK)), ("b", (RANK, columns))]}

    def kronecker(rows: int, columns: int) -> Shapes:
        return {"lokr_w1": (4, 8), "lokr_w2_a": (rows // 4, RANK), "lokr_w2_b": (RANK, columns // 8)}

    yield "loha", lycoris(modules, hadamard)
    yield "lokr", lycoris(modules, kronecker)
    yield "dora-outputs", lycoris(modules, lambda rows, columns: pair(rows, columns) | {"dora_scale": (rows, 1)})
    yield "dora-inputs", lycoris(modules, lambda rows, columns: pair(rows, columns) | {"dora_scale": (1, columns)})
    norm = {"diffusion_model.single_blocks.0.norm.key_norm.diff": Random((128,), 0.3)}
    yield "extracted", norm | lycoris(modules, lambda rows, columns: pair(rows, columns) | {"diff_b": (rows,)})


def cases(model: Path) -> Iterable[tuple[str, Listing, Callable[[Path, Path], Tensors]]]:
    stored = authors_tensors(model)
    own = to_diffusers(model, stored)
    block = r"(blocks|layers)\.1\."
    yield "peft", low_rank("transformer.", matrices(own, block + r"att|^proj_out"), PEFT), fused_by_diffusers
    outside_blocks = matrices(stored, r"^(?!\w+_blocks|\w+_refiner|layers|\w+_token)|layers\.0\.attention\.")
    yield "ends", low_rank("diffusion_model.", outside_blocks, KOHYA, alpha=True), merged_as_stored
    if model.name == "z-image-turbo":
        yield "ai-toolkit", low_rank("diffusion_model.", matrices(own, block), PEFT), fused_by_diffusers
        yield "kohya", low_rank("lora_unet_", matrices(own, r"noise_refiner\.1"), KOHYA, alpha=True), fused_by_diffusers
        named = ("lora_A.default.weight", "lora_B.default.weight")
        yield "diffsynth", low_rank("", matrices(own, r"context_refiner\.0\.att"), named), fused_by_diffusers
        return
    kohya = low_rank("lora_unet_", matrices(stored, block), KOHYA, alpha=True)
    if model.name == "klein":
        yield "kohya", kohya, fused_by_diffusers
        yield "ai-toolkit", low_rank("diffusion_model.", matrices(stored, block), PEFT), fused_by_diffusers
        return
    clip = matrices(load_file(model / "text_encoder/model.safetensors"), block)
    yield "kohya", kohya | low_rank("lora_te1_", clip, KOHYA, alpha=True), fused_by_diffusers
    attention = matrices(own, block + "attn")
    yield "onetrainer", low_rank("lora_transformer_", attention, KOHYA, alpha=True), fused_by_diffusers
    xlabs = {
        f"double_blocks.1.processor.{layer}_lora{stream}": tuple(
            stored[f"double_blocks.1.img_attn.{layer}.weight"].shape
        )
        for layer in ("qkv", "proj")
        for stream in "12"
    }
    yield "xlabs", low_rank("", xlabs, ("down.weight", "up.weight")), fused_by_diffusers
    for name, listing in lycoris_cases(stored):
        yield name, listing, merged_as_stored


def probe(change: torch.Tensor) -> float:
    matrix = change.double().reshape(len(change), -1)
    left, right = (torch.cos(torch.arange(length, dtype=torch.float64) ** 2) for length in matrix.shape)
    return round(float(left @ matrix @ right), 5)


def main() -> None:
    results = {}
    for model in (FAMILIES / name for name in ("flux-dev", "klein", "z-image-turbo")):
        for name, listing, merge in cases(model):
            file = FOLDER / model.name / f"{name}.safetensors"
            write_listing(file, listing)
            changes = {tensor: probe(change) for tensor, change in merge(model, file).items() if change.any()}
            results[f"{model.name}/{name}"] = changes
    (FOLDER / "changes.json").write_text(json.dumps(results, indent=0) + "\n")


if __name__ == "__main__":
    main()
