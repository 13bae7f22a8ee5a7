"""Write a model at full size with random weights, as a diffusers folder without tokenizers.

    python bench/random_model.py FOLDER --family flux

sdxl:    SDXL base in fp16, 6.9 GB.
z-image: Z-Image Turbo in bf16, 21 GB.
flux:    FLUX.1-dev in bf16, 34 GB.
klein:   FLUX.2 klein 4B in bf16, 16 GB.

It costs what the real model costs to run, and draws noise. A part has the same weights with and without --only.
"""

import argparse
import json
import zlib
from pathlib import Path

import diffusers
import torch
import transformers
from diffusers import AutoencoderKL, EulerDiscreteScheduler, UNet2DConditionModel
from family_configs import FAMILIES, Config, Family
from safetensors.torch import save_file
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHARD_WEIGHTS = 2_500_000_000
# The releases store these once, as the embedding that they are tied to.
TIED = ("lm_head.weight", "encoder.embed_tokens.weight")
# T5 does not divide its scores by the root of a head's width.
T5_QUERY_GAIN = 1 / 8


def text_config(width: int, layers: int, activation: str) -> CLIPTextConfig:
    return CLIPTextConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        projection_dim=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        hidden_act=activation,
        bos_token_id=0,  # These two ids are wrong, as in the released configs.
        eos_token_id=2,
    )


def build() -> dict[str, torch.nn.Module]:
    return {
        "unet": UNet2DConditionModel(
            sample_size=128,
            block_out_channels=(320, 640, 1280),
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            attention_head_dim=(5, 10, 20),
            transformer_layers_per_block=(1, 2, 10),
            cross_attention_dim=2048,
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=256,
            projection_class_embeddings_input_dim=2816,
        ),
        "vae": AutoencoderKL(
            sample_size=1024,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            scaling_factor=0.13025,
        ),
        "text_encoder": CLIPTextModel(text_config(768, 12, "quick_gelu")),
        "text_encoder_2": CLIPTextModelWithProjection(text_config(1280, 32, "gelu")),
    }


def random_weight(name: str, shape: torch.Size, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    """Layers have a gain of about one, so every branch counts in the output and nothing overflows fp16."""
    weight = torch.empty(shape, dtype=dtype, device=DEVICE)
    if len(shape) > 1:
        gain = T5_QUERY_GAIN if name.endswith("SelfAttention.q.weight") else 1
        bound = gain * (3 / shape[1:].numel()) ** 0.5
        return weight.uniform_(-bound, bound).cpu()
    centre = 0 if name.endswith(("bias", "running_mean")) else 1
    return weight.uniform_(centre - 0.1, centre + 0.1).cpu()


def write_json(path: Path, content: Config) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")


def in_shards(shapes: dict[str, torch.Size]) -> list[dict[str, torch.Size]]:
    shards: list[dict[str, torch.Size]] = [{}]
    for name, shape in shapes.items():
        if sum(each.numel() for each in (*shards[-1].values(), shape)) > SHARD_WEIGHTS:
            shards.append({})
        shards[-1][name] = shape
    return shards


def write_weights(network: torch.nn.Module, folder: Path, is_sdxl: bool) -> None:
    """With the file and tensor names of the release. Only one file's weights are in memory at a time."""
    is_clip = isinstance(network, CLIPTextModel | CLIPTextModelWithProjection)
    shapes = {
        ("text_model." if is_clip and not name.startswith("text_") else "") + name: weight.shape
        for name, weight in network.state_dict().items()
        if name not in TIED
    }
    stem = "model" if folder.name.startswith("text") else "diffusion_pytorch_model"
    for earlier in folder.glob(f"{stem}*.safetensors*"):
        earlier.unlink()
    shards = [shapes] if is_sdxl else in_shards(shapes)
    files = [f"{stem}-{i + 1:05}-of-{len(shards):05}.safetensors" for i in range(len(shards))]
    if len(shards) == 1:
        files = [f"{stem}.fp16.safetensors" if is_sdxl else f"{stem}.safetensors"]
    else:
        weight_map = {name: file for file, shard in zip(files, shards, strict=True) for name in shard}
        metadata = {"total_size": 2 * sum(shape.numel() for shape in shapes.values())}
        write_json(folder / f"{stem}.safetensors.index.json", {"metadata": metadata, "weight_map": weight_map})
    torch.manual_seed(zlib.crc32(folder.name.encode()))
    dtype = torch.float16 if is_sdxl else torch.bfloat16
    for file, shard in zip(files, shards, strict=True):
        weights = {name: random_weight(name, shape, dtype) for name, shape in shard.items()}
        save_file(weights, folder / file, {"format": "pt"})
        del weights


def index_entries(parts: dict[str, object]) -> Config:
    return {name: [type(part).__module__.partition(".")[0], type(part).__name__] for name, part in parts.items()}


def write_sdxl_configs(folder: Path) -> dict[str, torch.nn.Module]:
    """Returns the networks, without weights."""
    with torch.device("meta"):
        networks = build()
    for name, network in networks.items():
        (network.config.save_pretrained if name.startswith("text") else network.save_config)(folder / name)
    scheduler = EulerDiscreteScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", timestep_spacing="leading", steps_offset=1
    )
    scheduler.save_config(folder / "scheduler")
    index = {
        "_class_name": "StableDiffusionXLPipeline",
        "force_zeros_for_empty_prompt": True,
        **{name: ["transformers", "CLIPTokenizer"] for name in ("tokenizer", "tokenizer_2")},
        **index_entries(networks | {"scheduler": scheduler}),
    }
    write_json(folder / "model_index.json", index)
    return networks


def network_of(config: Config) -> torch.nn.Module:
    with torch.device("meta"):
        if "_class_name" in config:
            return getattr(diffusers, config["_class_name"]).from_config(config)
        network_class = getattr(transformers, config["architectures"][0])
        return network_class(network_class.config_class.from_dict(dict(config)))


def write_family_configs(folder: Path, family: Family, layers: int | None) -> dict[str, torch.nn.Module]:
    """Returns the networks, without weights."""
    networks = {}
    for name, config in family.networks.items():
        if layers and name == "transformer":
            config = config | {key: min(value, layers) for key, value in config.items() if key.endswith("_layers")}
        write_json(folder / name / "config.json", config)
        networks[name] = network_of(config)
    write_json(folder / "scheduler/scheduler_config.json", family.scheduler)
    index = {
        "_class_name": family.pipeline,
        **family.options,
        **{name: ["transformers", tokenizer] for name, tokenizer in family.tokenizers.items()},
        **index_entries(networks),
        "scheduler": ["diffusers", family.scheduler["_class_name"]],
    }
    write_json(folder / "model_index.json", index)
    return networks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--family", choices=("sdxl", *FAMILIES), default="sdxl")
    parser.add_argument("--only", nargs="*", metavar="PART", help="write every config, but only these parts' weights")
    parser.add_argument("--layers", type=int, metavar="N", help="give the transformer at most N blocks of each kind")
    arguments = parser.parse_args()
    is_sdxl = arguments.family == "sdxl"
    if arguments.layers is not None and (is_sdxl or arguments.layers < 1):
        parser.error(f"--layers {arguments.layers}: expected 1 or more, and a --family with a transformer")

    if is_sdxl:
        networks = write_sdxl_configs(arguments.folder)
    else:
        networks = write_family_configs(arguments.folder, FAMILIES[arguments.family], arguments.layers)
    parts = list(networks) if arguments.only is None else arguments.only
    if unknown := [name for name in parts if name not in networks]:
        parser.error(f"--only {unknown[0]}: expected some of {', '.join(networks)}")
    for name in parts:
        write_weights(networks[name], arguments.folder / name, is_sdxl)


if __name__ == "__main__":
    main()
