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
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

sys.path.append(str(ROOT / "tests/cli"))
shared = importlib.import_module("single_files")
checkpoints = importlib.import_module("checkpoints")

type Shapes = dict[str, tuple[int, ...]]

CHANNELS, DEPTHS, RESNETS, TIME = (32, 64, 128), (0, 1, 2), 2, 128
VAE_CHANNELS, VAE_RESNETS = (32, 32, 64, 96), 1
FIRST, SECOND, LAYERS = 64, 128, 3
CONTEXT, CONDITIONS = FIRST + SECOND, 6 * 256 + SECOND
HINT = (3, 8, 8, 16, 16, 24, 24, 40, CHANNELS[0])


def layer(name: str, *shape: int) -> Shapes:
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def resnet(name: str, before: int, width: int) -> Shapes:
    shapes = layer(f"{name}.in_layers.0", before) | layer(f"{name}.in_layers.2", width, before, 3, 3)
    shapes |= layer(f"{name}.emb_layers.1", width, TIME)
    shapes |= layer(f"{name}.out_layers.0", width) | layer(f"{name}.out_layers.3", width, width, 3, 3)
    return shapes | (layer(f"{name}.skip_connection", width, before, 1, 1) if before != width else {})


def transformer(name: str, width: int, depth: int) -> Shapes:
    shapes = layer(f"{name}.norm", width) | layer(f"{name}.proj_in", width, width)
    for block in (f"{name}.transformer_blocks.{i}" for i in range(depth)):
        for attention, source in (("attn1", width), ("attn2", CONTEXT)):
            shapes[f"{block}.{attention}.to_q.weight"] = (width, width)
            shapes |= {f"{block}.{attention}.to_{part}.weight": (width, source) for part in "kv"}
            shapes |= layer(f"{block}.{attention}.to_out.0", width, width)
        shapes |= layer(f"{block}.ff.net.0.proj", 8 * width, width) | layer(f"{block}.ff.net.2", width, 4 * width)
        for i in (1, 2, 3):
            shapes |= layer(f"{block}.norm{i}", width)
    return (shapes | layer(f"{name}.proj_out", width, width)) if depth else {}


def way_down(resnets: int) -> tuple[Shapes, list[int]]:
    """What a UNet and a ControlNet share, and the width of each skip."""
    shapes = layer("time_embed.0", TIME, CHANNELS[0]) | layer("time_embed.2", TIME, TIME)
    shapes |= layer("label_emb.0.0", TIME, CONDITIONS) | layer("label_emb.0.2", TIME, TIME)
    shapes |= layer("input_blocks.0.0", CHANNELS[0], 4, 3, 3)
    skips = [CHANNELS[0]]
    for width, depth in zip(CHANNELS, DEPTHS, strict=True):
        for _ in range(resnets):
            block = f"input_blocks.{len(skips)}"
            shapes |= resnet(f"{block}.0", skips[-1], width) | transformer(f"{block}.1", width, depth)
            skips.append(width)
        if width != CHANNELS[-1]:
            shapes |= layer(f"input_blocks.{len(skips)}.0.op", width, width, 3, 3)
            skips.append(width)
    shapes |= resnet("middle_block.0", width, width) | transformer("middle_block.1", width, depth)
    return shapes | resnet("middle_block.2", width, width), skips


def unet() -> Shapes:
    shapes, skips = way_down(RESNETS)
    before, count = skips[-1], len(skips)
    for width, depth in zip(CHANNELS[::-1], DEPTHS[::-1], strict=True):
        for _ in range(RESNETS + 1):
            block = f"output_blocks.{count - len(skips)}"
            shapes |= resnet(f"{block}.0", before + skips.pop(), width) | transformer(f"{block}.1", width, depth)
            before = width
        if skips:
            shapes |= layer(f"{block}.2.conv", width, width, 3, 3)
    return shapes | layer("out.0", before) | layer("out.2", 4, before, 3, 3)


def controlnet() -> Shapes:
    shapes, skips = way_down(1)
    for i, width in enumerate(skips):
        shapes |= layer(f"zero_convs.{i}.0", width, width, 1, 1)
    for i in range(len(HINT) - 1):
        shapes |= layer(f"input_hint_block.{2 * i}", HINT[i + 1], HINT[i], 3, 3)
    return shapes | layer("middle_block_out.0", width, width, 1, 1)


def vae_resnet(name: str, before: int, width: int) -> Shapes:
    shapes = layer(f"{name}.norm1", before) | layer(f"{name}.conv1", width, before, 3, 3)
    shapes |= layer(f"{name}.norm2", width) | layer(f"{name}.conv2", width, width, 3, 3)
    return shapes | (layer(f"{name}.nin_shortcut", width, before, 1, 1) if before != width else {})


def vae_half(name: str, way: str, levels: list[int], resnets: int, inputs: int, outputs: int) -> Shapes:
    before, deepest = VAE_CHANNELS[levels[0]], VAE_CHANNELS[-1]
    shapes = layer(f"{name}.conv_in", before, inputs, 3, 3) | layer(f"{name}.mid.attn_1.norm", deepest)
    for part in ("q", "k", "v", "proj_out"):
        shapes |= layer(f"{name}.mid.attn_1.{part}", deepest, deepest, 1, 1)
    for i in (1, 2):
        shapes |= vae_resnet(f"{name}.mid.block_{i}", deepest, deepest)
    for level in levels:
        for i in range(resnets):
            shapes |= vae_resnet(f"{name}.{way}.{level}.block.{i}", before, VAE_CHANNELS[level])
            before = VAE_CHANNELS[level]
        if level != levels[-1]:
            shapes |= layer(f"{name}.{way}.{level}.{way}sample.conv", before, before, 3, 3)
    return shapes | layer(f"{name}.norm_out", before) | layer(f"{name}.conv_out", outputs, before, 3, 3)


def vae() -> Shapes:
    shapes = vae_half("encoder", "down", [0, 1, 2, 3], VAE_RESNETS, 3, 8) | layer("quant_conv", 8, 8, 1, 1)
    return (
        shapes | vae_half("decoder", "up", [3, 2, 1, 0], VAE_RESNETS + 1, 4, 3) | layer("post_quant_conv", 4, 4, 1, 1)
    )


def open_clip() -> Shapes:
    shapes: Shapes = {"token_embedding.weight": (49408, SECOND), "positional_embedding": (77, SECOND)}
    for block in (f"transformer.resblocks.{i}" for i in range(LAYERS)):
        shapes |= {f"{block}.attn.in_proj_weight": (3 * SECOND, SECOND), f"{block}.attn.in_proj_bias": (3 * SECOND,)}
        shapes |= layer(f"{block}.attn.out_proj", SECOND, SECOND)
        shapes |= layer(f"{block}.ln_1", SECOND) | layer(f"{block}.mlp.c_fc", 2 * SECOND, SECOND)
        shapes |= layer(f"{block}.ln_2", SECOND) | layer(f"{block}.mlp.c_proj", SECOND, 2 * SECOND)
    return shapes | layer("ln_final", SECOND) | {"text_projection": (SECOND, SECOND)}


def text_config(width: int, activation: str) -> CLIPTextConfig:
    sizes = {"hidden_size": width, "projection_dim": width, "intermediate_size": 2 * width}
    return CLIPTextConfig(**sizes, num_hidden_layers=LAYERS, num_attention_heads=width // 64, hidden_act=activation)


def build(tokenizers: Path) -> StableDiffusionXLPipeline:
    """The same model as diffusers describes it. Only its configs are used."""
    return StableDiffusionXLPipeline(
        unet=UNet2DConditionModel(
            block_out_channels=CHANNELS,
            layers_per_block=RESNETS,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            attention_head_dim=(1, 1, 2),
            transformer_layers_per_block=(1, *DEPTHS[1:]),
            use_linear_projection=True,
            cross_attention_dim=CONTEXT,
            addition_embed_type="text_time",
            addition_time_embed_dim=256,
            projection_class_embeddings_input_dim=CONDITIONS,
        ),
        vae=AutoencoderKL(
            block_out_channels=VAE_CHANNELS,
            layers_per_block=VAE_RESNETS,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            scaling_factor=0.13025,
        ),
        text_encoder=CLIPTextModel(text_config(FIRST, "quick_gelu")),
        text_encoder_2=CLIPTextModelWithProjection(text_config(SECOND, "gelu")),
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
    first = {name.removeprefix("text_model."): tuple(w.shape) for name, w in first_encoder.named_parameters()}
    parts = {
        "model.diffusion_model.": unet(),
        "first_stage_model.": vae(),
        "conditioner.embedders.0.transformer.text_model.": first,
        "conditioner.embedders.1.model.": open_clip(),
    }
    rows = [f"{prefix}{name} {','.join(map(str, s))}\n" for prefix, part in parts.items() for name, s in part.items()]
    (shared.FOLDER / "checkpoint.txt").write_text("".join(rows))

    shapes = {f"control_model.{name}": shape for name, shape in controlnet().items()}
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
        shared.write_archive(folder / "model.ckpt", tensors)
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
