"""Write tests/data/single_file: the tensors of a small SDXL in LDM's names, and what diffusers makes of them.

    python tools/references/single_file.py

checkpoint.txt lists names and shapes, from which tests/cli/single_files.py makes the weights. The pictures come from
diffusers' own converter, given a config. controlnet.txt also has that converter's name for each tensor.
"""

import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from clip_tokenizers import PADDING, clip_merges, write_tokenizers
from diffusers import AutoencoderKL, EulerDiscreteScheduler, StableDiffusionXLPipeline, UNet2DConditionModel
from diffusers.loaders.single_file_utils import DIFFUSERS_TO_LDM_MAPPING, convert_controlnet_checkpoint
from folders import NETWORKS, ROOT
from ldm_shapes import RESNETS, Ldm
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

sys.path.append(str(ROOT / "tests/cli"))
shared = importlib.import_module("single_files")
checkpoints = importlib.import_module("checkpoints")

SMALL = Ldm(
    (32, 64, 128),
    (0, 1, 2),
    (32, 32, 64, 96),
    1,
    first=64,
    second=128,
    layers=3,
    mlp_factor=2,
    hint_channels=(8, 8, 16, 16, 24, 24, 40),
)


def text_config(width: int, activation: str) -> CLIPTextConfig:
    sizes = {"hidden_size": width, "projection_dim": width, "intermediate_size": 2 * width}
    return CLIPTextConfig(
        **sizes, num_hidden_layers=SMALL.layers, num_attention_heads=width // 64, hidden_act=activation
    )


def build(tokenizers: Path) -> StableDiffusionXLPipeline:
    """The same model as diffusers describes it. Only its configs are used."""
    return StableDiffusionXLPipeline(
        unet=UNet2DConditionModel(
            block_out_channels=SMALL.channels,
            layers_per_block=RESNETS,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            attention_head_dim=(1, 1, 2),
            transformer_layers_per_block=(1, *SMALL.depths[1:]),
            use_linear_projection=True,
            cross_attention_dim=SMALL.context,
            addition_embed_type="text_time",
            addition_time_embed_dim=256,
            projection_class_embeddings_input_dim=SMALL.conditions,
        ),
        vae=AutoencoderKL(
            block_out_channels=SMALL.vae_channels,
            layers_per_block=SMALL.vae_resnets,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            scaling_factor=0.13025,
        ),
        text_encoder=CLIPTextModel(text_config(SMALL.first, "quick_gelu")),
        text_encoder_2=CLIPTextModelWithProjection(text_config(SMALL.second, "gelu")),
        **{name: CLIPTokenizer.from_pretrained(tokenizers / name) for name in PADDING},
        scheduler=EulerDiscreteScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            steps_offset=1,
            timestep_spacing="leading",
        ),
        add_watermarker=False,
    )


def write_lists(first_encoder: torch.nn.Module) -> None:
    whole = SMALL.checkpoint({name: tuple(weight.shape) for name, weight in first_encoder.named_parameters()})
    rows = [f"{name} {','.join(map(str, shape))}\n" for name, shape in whole.items()]
    (shared.FOLDER / "checkpoint.txt").write_text("".join(rows))

    shapes = {f"control_model.{name}": shape for name, shape in SMALL.controlnet().items()}
    renamed = convert_controlnet_checkpoint({name: name for name in shapes}, {"layers_per_block": 1})
    # The converter has these in its table, but never applies them.
    added = DIFFUSERS_TO_LDM_MAPPING["controlnet"]["addition_embed_type"]
    renamed |= {name: f"control_model.{ldm}" for name, ldm in added.items()}
    theirs = {ldm: name for name, ldm in renamed.items()}
    rows = [f"{name} {','.join(map(str, shape))} {theirs[name]}\n" for name, shape in shapes.items()]
    (shared.FOLDER / "controlnet.txt").write_text("".join(rows))


def draw(file: Path, config: Path, **scheduler: Any) -> Any:
    pipeline = StableDiffusionXLPipeline.from_single_file(
        str(file), config=str(config), local_files_only=True, torch_dtype=torch.float32, add_watermarker=False
    )
    assert not any(weight.is_meta for name in NETWORKS for weight in getattr(pipeline, name).parameters())
    pipeline.scheduler = EulerDiscreteScheduler.from_config(pipeline.scheduler.config, **scheduler)
    width, height = map(int, shared.OPTIONS["size"].split("x"))
    return pipeline(
        shared.PROMPT,
        width=width,
        height=height,
        num_inference_steps=shared.OPTIONS["steps"],
        guidance_scale=shared.OPTIONS["guidance"],
        generator=torch.Generator("cpu").manual_seed(shared.OPTIONS["seed"]),
    ).images[0]


def main() -> None:
    shared.FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_tokenizers(folder, clip_merges())
        described = build(folder)
        described.save_pretrained(folder / "config")
        for weights in (folder / "config").glob("*/*.safetensors"):
            weights.unlink()
        write_lists(described.text_encoder)

        tensors = shared.random_checkpoint()
        checkpoints.write_archive(folder / "model.ckpt", {"state_dict": tensors})
        loaded = torch.load(folder / "model.ckpt")["state_dict"]
        assert all(torch.equal(loaded[name], torch.from_numpy(tensor)) for name, tensor in tensors.items())

        file = folder / "model.safetensors"
        checkpoints.write_tensors(file, tensors)
        draw(file, folder / "config").save(shared.FOLDER / "plain.png", optimize=True)
        # diffusers does not look at the markers, so it is told what they mean.
        marked = {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}
        draw(file, folder / "config", **marked).save(shared.FOLDER / "marked.png", optimize=True)


if __name__ == "__main__":
    main()
