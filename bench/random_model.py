"""Write SDXL base at full size with random weights, as an fp16 diffusers folder without tokenizers (6.9 GB).

    python bench/random_model.py FOLDER

It costs what the real model costs to run, and draws noise.
"""

import argparse
import json
from pathlib import Path

import torch
from diffusers import AutoencoderKL, EulerDiscreteScheduler, UNet2DConditionModel
from safetensors.torch import save_file
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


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


def random_weight(name: str, shape: torch.Size) -> torch.Tensor:
    """Layers have a gain of about one, so every branch counts in the output and nothing overflows fp16."""
    weight = torch.empty(shape, dtype=torch.float16, device=DEVICE)
    if len(shape) > 1:
        bound = (3 / shape[1:].numel()) ** 0.5
        return weight.uniform_(-bound, bound).cpu()
    centre = 0 if name.endswith("bias") else 1
    return weight.uniform_(centre - 0.1, centre + 0.1).cpu()


def save(network: torch.nn.Module, folder: Path) -> None:
    """Write one network with the file and tensor names of the release."""
    is_text = folder.name.startswith("text")
    (network.config.save_pretrained if is_text else network.save_config)(folder)
    weights = {
        ("text_model." if is_text and not name.startswith("text_") else "") + name: random_weight(name, weight.shape)
        for name, weight in network.state_dict().items()
    }
    stem = "model" if is_text else "diffusion_pytorch_model"
    save_file(weights, folder / f"{stem}.fp16.safetensors", {"format": "pt"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    torch.manual_seed(0)
    with torch.device("meta"):
        networks = build()
    for name, network in networks.items():
        save(network, folder / name)
    scheduler = EulerDiscreteScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", timestep_spacing="leading", steps_offset=1
    )
    scheduler.save_config(folder / "scheduler")
    index = {
        "_class_name": "StableDiffusionXLPipeline",
        "force_zeros_for_empty_prompt": True,
        **{name: ["transformers", "CLIPTokenizer"] for name in ("tokenizer", "tokenizer_2")},
        **{
            name: [type(part).__module__.partition(".")[0], type(part).__name__]
            for name, part in (networks | {"scheduler": scheduler}).items()
        },
    }
    (folder / "model_index.json").write_text(json.dumps(index, indent=2) + "\n")


if __name__ == "__main__":
    main()
