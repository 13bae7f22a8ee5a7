"""Write tests/data/adapters: small random adapters and variants of the miniature, each with a large effect.

    python tools/references/adapters.py

A network that is mostly the miniature's is stored as its config and `changes.safetensors`, the tensors that differ.
`load_changed` here and tests/cli/features.py put it together again. Of the random weights, only listings are committed.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from clip_tokenizers import clip_merges, write_tokenizers
from diffusers import AutoencoderKL, ControlNetModel, ControlNetUnionModel, UNet2DConditionModel
from folders import DATA, MODELS, load_network
from listings import Random, Shape, layer, near_miniature, randomise, write_listing
from safetensors.torch import load_file, save_file
from transformers import CLIPTokenizer, CLIPVisionConfig, CLIPVisionModelWithProjection

type Tensors = dict[str, torch.Tensor]
type Listing = dict[str, Random]

ADAPTERS = DATA / "adapters"
MINIATURE = MODELS["miniature"]
CHANGES = "changes.safetensors"
# The released Union's config names the plain class and leaves these out, so a reader must find them in the tensors.
UNION_SIZES = {"num_trans_channel": 32, "num_trans_head": 8, "num_trans_layer": 1, "num_proj_channel": 32}
RESAMPLER = {"dim": 40, "heads": 2}
CONTEXT, FACE_EMBEDDING, IMAGE_WIDTH, IMAGE_EMBEDDING = 48, 512, 32, 24
# Enough to move the picture, yet not so much that it turns to noise.
RESIDUAL_GAIN, IMAGE_PROMPT_GAIN = 0.6, 1.5


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2) + "\n")


def halved(tensors: Tensors) -> Tensors:
    return {name: tensor.half().contiguous() for name, tensor in tensors.items()}


def save_changes(folder: Path, config: dict[str, Any], changes: Tensors) -> None:
    write_json(folder / "config.json", config)
    save_file(halved(changes), folder / CHANGES)


def load_changed(folder: Path) -> torch.nn.Module:
    config = read_json(folder / "config.json")
    if "num_control_type" in config:
        network = ControlNetUnionModel.from_config(config | UNION_SIZES)
    else:
        kinds = {kind.__name__: kind for kind in (AutoencoderKL, ControlNetModel, UNet2DConditionModel)}
        network = kinds[config["_class_name"]].from_config(config)
    base = MINIATURE / ("vae" if isinstance(network, AutoencoderKL) else "unet")
    tensors = load_file(base / "diffusion_pytorch_model.fp16.safetensors") | load_file(folder / CHANGES)
    network.load_state_dict({name: tensors[name] for name in network.state_dict()})
    return network.eval()


def build_controlnet(kind: Any, **settings: object) -> torch.nn.Module:
    config = read_json(MINIATURE / "unet/config.json") | {"conditioning_embedding_out_channels": [8, 16, 16, 24]}
    return kind(**kind.extract_init_dict(config | settings)[0])


def controlnet_layer(name: str, shape: Shape) -> Random:
    tensor = layer(name, shape)
    if name.startswith(("controlnet_down_blocks", "controlnet_mid_block")):
        return tensor.times(RESIDUAL_GAIN)
    if name.startswith("controlnet_cond_embedding"):
        return tensor.times(2 if len(shape) > 1 else 0.2)  # So that the control image outweighs eight layers' biases.
    if name.startswith(("task_embedding", "control_add_embedding")) and len(shape) > 1:
        return tensor.times(5)  # So that the type of a Union's condition matters.
    return tensor


def write_controlnet(folder: Path, network: torch.nn.Module, unet: Tensors) -> None:
    """Its trunk starts as the UNet's, as a real one's does, and is moved so that neither can pass for the other."""
    changes = {}
    for name, tensor in network.state_dict().items():
        if name not in unet:
            changes[name] = controlnet_layer(name, tuple(tensor.shape))
        elif tensor.ndim == 1 or name.endswith(("attn2.to_k.weight", "attn2.to_v.weight")):
            changes[name] = near_miniature(tuple(tensor.shape), 0.1)
    config = json.loads(network.to_json_string()) | {"_class_name": "ControlNetModel"}
    write_json(folder / "config.json", {key: value for key, value in config.items() if key not in UNION_SIZES})
    write_listing(folder / CHANGES, changes)


def linear(name: str, outputs: int, inputs: int, gain: float = 1.0, bias: bool = False) -> Listing:
    weight = {f"{name}.weight": Random((outputs, inputs), gain * inputs**-0.5)}
    return weight | ({f"{name}.bias": layer("bias", (outputs,))} if bias else {})


def norm(name: str, width: int) -> Listing:
    return {f"{name}.{part}": layer(part, (width,)) for part in ("weight", "bias")}


def resampler(inputs: int) -> Listing:
    width, inner = RESAMPLER["dim"], 64 * RESAMPLER["heads"]
    tensors = {"latents": Random((1, 16, width), 0.5)} | linear("proj_in", width, inputs, bias=True)
    for i in range(4):
        attention, feed = f"layers.{i}.0", f"layers.{i}.1"
        tensors |= norm(f"{attention}.norm1", width) | norm(f"{attention}.norm2", width)
        tensors |= linear(f"{attention}.to_q", inner, width, 2) | linear(f"{attention}.to_kv", 2 * inner, width)
        tensors |= linear(f"{attention}.to_out", width, inner) | norm(f"{feed}.0", width)
        tensors |= linear(f"{feed}.1", 4 * width, width) | linear(f"{feed}.3", width, 4 * width)
    return tensors | linear("proj_out", CONTEXT, width, bias=True) | norm("norm_out", CONTEXT)


def write_ip_adapter(path: Path, projection: Listing, unet: torch.nn.Module) -> None:
    layers: Listing = {}
    for i, name in enumerate(unet.attn_processors):
        if name.endswith("attn2.processor"):
            width = unet.get_submodule(name.removesuffix(".processor")).inner_dim
            layers |= linear(f"{i}.to_k_ip", width, CONTEXT) | linear(f"{i}.to_v_ip", width, CONTEXT, IMAGE_PROMPT_GAIN)
    parts = {"image_proj": projection, "ip_adapter": layers}
    write_listing(path, {f"{part}.{name}": tensor for part in parts for name, tensor in parts[part].items()})


def write_image_encoder(folder: Path) -> None:
    config = CLIPVisionConfig(
        hidden_size=IMAGE_WIDTH,
        intermediate_size=80,
        num_hidden_layers=3,
        num_attention_heads=2,
        hidden_act="gelu",
        image_size=56,
        patch_size=14,
        projection_dim=IMAGE_EMBEDDING,
    )
    CLIPVisionModelWithProjection(config).half().save_pretrained(folder)
    randomise(folder, lambda name, shape: layer(name, shape).times(0.15 if "patch_embedding" in name else 1))


def write_refiner(folder: Path) -> None:
    """All but its text encoder and its VAE, which are the miniature's."""
    unet = UNet2DConditionModel(
        sample_size=32,
        block_out_channels=(16, 16, 24, 24),
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        attention_head_dim=(1, 2, 3, 3),
        transformer_layers_per_block=2,
        use_linear_projection=True,
        cross_attention_dim=32,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=5 * 8 + 32,
    )
    unet.half().save_pretrained(folder / "unet", variant="fp16")
    randomise(folder, lambda name, shape: layer(name, shape).times(0.3 if name == "conv_out.weight" else 1))
    index = read_json(MINIATURE / "model_index.json") | {
        "_class_name": "StableDiffusionXLImg2ImgPipeline",
        "force_zeros_for_empty_prompt": False,
        "requires_aesthetics_score": True,
        "text_encoder": [None, None],
        "tokenizer": [None, None],
    }
    write_json(folder / "model_index.json", index)


def write_inpainting_unet(folder: Path, unet: Tensors) -> None:
    weight = unet["conv_in.weight"]
    widened = torch.cat([weight, 0.3 * weight.std() * torch.randn(len(weight), 5, 3, 3)], 1)
    save_changes(folder, read_json(MINIATURE / "unet/config.json") | {"in_channels": 9}, {"conv_in.weight": widened})


def write_vae(folder: Path) -> None:
    """Its encoder and its decoder each turn the colours, and it scales latents differently."""
    vae = load_network(MINIATURE, "vae").state_dict()
    turned = {"encoder.conv_in.weight": 1, "decoder.conv_out.weight": 0, "decoder.conv_out.bias": 0}
    changes = {name: vae[name].roll(1 if axis == 0 else -1, axis) for name, axis in turned.items()}
    save_changes(folder, read_json(MINIATURE / "vae/config.json") | {"scaling_factor": 0.6}, changes)


def write_embedding(path: Path, words: str, tokenizer: CLIPTokenizer) -> None:
    """Vectors near those of words that the miniature knows, since it ignores any others."""
    ids = tokenizer(words, add_special_tokens=False).input_ids
    tensors = {}
    for key, name in (("clip_l", "text_encoder"), ("clip_g", "text_encoder_2")):
        vectors = load_network(MINIATURE, name).get_input_embeddings().weight[ids]
        tensors[key] = vectors + 0.2 * vectors.std() * torch.randn_like(vectors)
    path.parent.mkdir(exist_ok=True)
    save_file(halved(tensors), path)


@torch.no_grad()
def main() -> None:
    shutil.rmtree(ADAPTERS, ignore_errors=True)
    unet = load_network(MINIATURE, "unet")
    weights = unet.state_dict()

    write_controlnet(ADAPTERS / "controlnet", build_controlnet(ControlNetModel), weights)
    write_controlnet(ADAPTERS / "instantid/ControlNetModel", build_controlnet(ControlNetModel), weights)
    union = build_controlnet(ControlNetUnionModel, num_control_type=8, **UNION_SIZES)
    write_controlnet(ADAPTERS / "union", union, weights)
    small = build_controlnet(ControlNetModel, down_block_types=["DownBlock2D"] * 3, mid_block_type="UNetMidBlock2D")
    small.half().save_pretrained(ADAPTERS / "controlnet-small")
    randomise(ADAPTERS / "controlnet-small", controlnet_layer)

    plain = linear("proj", 4 * CONTEXT, IMAGE_EMBEDDING, bias=True) | norm("norm", CONTEXT)
    write_ip_adapter(ADAPTERS / "ip/plain.safetensors", plain, unet)
    write_ip_adapter(ADAPTERS / "ip/plus.bin", resampler(IMAGE_WIDTH), unet)
    write_ip_adapter(ADAPTERS / "instantid/ip-adapter.bin", resampler(FACE_EMBEDDING), unet)
    write_image_encoder(ADAPTERS / "ip/image_encoder")

    write_refiner(ADAPTERS / "refiner")
    torch.manual_seed(0)
    write_inpainting_unet(ADAPTERS / "inpainting/unet", weights)
    write_vae(ADAPTERS / "vae")
    with tempfile.TemporaryDirectory() as folder:
        write_tokenizers(Path(folder), clip_merges())
        tokenizer = CLIPTokenizer.from_pretrained(Path(folder) / "tokenizer")
    write_embedding(ADAPTERS / "embeddings/greenwedge.safetensors", "a green triangle", tokenizer)
    write_embedding(ADAPTERS / "embeddings/sunnyback.safetensors", "yellow background", tokenizer)


if __name__ == "__main__":
    main()
