"""Write tests/data/loras: random LoRAs for the miniature in every spelling and of every kind, and what they do.

pip install peft==0.22.0 lycoris-lora==4.1.3
python tools/references/loras.py

diffusers applies the files that it can load, and LyCORIS its own. A merged weight is read off the patched layer's
outputs, so it is what that layer computes. merged.safetensors holds a sample of each, and cases.json the scales.
"""

import copy
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from clip_tokenizers import clip_merges, write_tokenizers
from diffusers import StableDiffusionXLPipeline as Pipeline
from folders import DATA
from lycoris.modules import FullModule, LoConModule, LohaModule, LokrModule, NormModule
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from pictures import SQUARE, case, draw, load_pipeline
from safetensors.torch import load_file, save_file

type Tensors = dict[str, torch.Tensor]
# A file, with its scales for the UNet and for the text encoders.
type Use = tuple[str, float, float]

OUTPUT = DATA / "loras"
REQUEST = case("plain", SQUARE, size="128x128", steps=6, seed=10)
SAMPLE_STRIDE = 53
# Of a change, as a share of the weight's norm.
STRENGTH = 0.35
KOHYA = {"unet": "lora_unet", "text_encoder": "lora_te1", "text_encoder_2": "lora_te2"}
BLOCK = ["attn1.to_q", "attn1.to_v", "attn2.to_k", "attn2.to_v", "attn2.to_out.0", "ff.net.0.proj", "ff.net.2"]
LDM = {
    "down_blocks.0.resnets.0.conv1": "input_blocks.1.0.in_layers.2",
    "down_blocks.0.downsamplers.0.conv": "input_blocks.3.0.op",
    "down_blocks.1.resnets.0.conv_shortcut": "input_blocks.4.0.skip_connection",
    "mid_block.attentions.0.proj_in": "middle_block.1.proj_in",
    "up_blocks.1.resnets.2.time_emb_proj": "output_blocks.5.0.emb_layers.1",
    "up_blocks.1.upsamplers.0.conv": "output_blocks.5.2.conv",
    **{
        f"up_blocks.1.attentions.2.transformer_blocks.0.{x}": f"output_blocks.5.1.transformer_blocks.0.{x}"
        for x in BLOCK
    },
}
TEXT = [f"text_model.encoder.layers.0.{x}" for x in ("self_attn.q_proj", "self_attn.out_proj", "mlp.fc1")]
MODULES = [("unet", name) for name in LDM] + [(net, name) for net in list(KOHYA)[1:] for name in TEXT]
NORM = ("unet", "up_blocks.2.resnets.2.norm2")

LYCORIS: dict[str, tuple[type, dict[str, Any]]] = {
    "locon-tucker": (LoConModule, {"use_tucker": True}),
    "dora-outputs": (LoConModule, {"weight_decompose": True, "wd_on_out": True}),
    "dora-inputs": (LoConModule, {"weight_decompose": True, "wd_on_out": False}),
    "loha": (LohaModule, {}),
    "loha-tucker-dora": (LohaModule, {"use_tucker": True, "weight_decompose": True}),
    "lokr": (LokrModule, {"factor": 4}),
    "lokr-whole": (LokrModule, {"full_matrix": True}),
    "lokr-both-tucker": (LokrModule, {"decompose_both": True, "use_tucker": True, "unbalanced_factorization": True}),
}


def alone(name: str, scale: float = 1) -> list[Use]:
    return [(name if "." in name else f"{name}.safetensors", scale, scale)]


BY_DIFFUSERS = {
    "kohya": alone("kohya", 0.8),
    "kohya-ldm": alone("kohya-ldm"),
    "two-scales": [("kohya.safetensors", -0.5, 1.5)],
    "old": alone("old.bin"),
    "peft": alone("peft"),
    "peft-dora": alone("peft-dora", 0.7),
    "several": alone("kohya-ldm", 0.5) + alone("peft-dora", 0.6) + alone("peft", -0.4),
}
BY_LYCORIS = {name: alone(name) for name in [*LYCORIS, "diff"]} | {
    "loha-scaled": alone("loha", 0.6),
    "dora-blended": alone("lokr", 0.5) + alone("dora-inputs", 0.6) + alone("dora-outputs", 0.7),
}
DRAWN = {"kohya", "kohya-ldm", "old", "peft", "peft-dora", "several", "loha", "lokr", "dora-inputs", "locon-tucker"}


def inner_name(pipeline: Pipeline, network: str, name: str) -> str:
    return name if hasattr(getattr(pipeline, network), "text_model") else name.removeprefix("text_model.")


def layer_of(pipeline: Pipeline, network: str, name: str) -> Any:
    return getattr(pipeline, network).get_submodule(inner_name(pipeline, network, name))


def kohya_name(network: str, name: str) -> str:
    return f"{KOHYA[network]}_{name}".replace(".", "_")


def measure(call: Callable[[torch.Tensor], torch.Tensor], layer: Any) -> Tensors:
    """The weight and bias that a linear or convolutional layer acts with."""
    shape = layer.weight.shape
    inputs = torch.cat([torch.zeros(1, *shape[1:]), torch.eye(shape[1:].numel()).reshape(-1, *shape[1:])])
    if len(shape) == 2:
        outputs = call(inputs)
    else:
        centre = 2 // getattr(layer, "base_layer", layer).stride[0]
        outputs = call(torch.nn.functional.pad(inputs, [(5 - shape[2]) // 2] * 4))[:, :, centre, centre]
    bias = {} if layer.bias is None else {"bias": outputs[0]}
    return {"weight": (outputs[1:] - outputs[0]).T.reshape(shape)} | bias


def save(name: str, tensors: Tensors) -> None:
    save_file({key: value.half().contiguous() for key, value in tensors.items()}, OUTPUT / f"{name}.safetensors")


def random_pairs(pipeline: Pipeline, gain: float) -> Iterator[tuple[str, str, torch.Tensor, torch.Tensor]]:
    for network, name in MODULES:
        weight = layer_of(pipeline, network, name).weight
        down = torch.randn(3, *weight.shape[1:]) / 4
        up = torch.randn(len(weight), 3, *[1] * (weight.dim() - 2))
        yield network, name, down, up * STRENGTH * weight.norm() / (gain * up.flatten(1) @ down.flatten(1)).norm()


def write_kohya(pipeline: Pipeline, file: str, names: dict[str, str]) -> None:
    tensors: Tensors = {}
    for network, name, down, up in random_pairs(pipeline, gain=0.5):
        parts = {"lora_down.weight": down, "lora_up.weight": up, "alpha": torch.tensor(1.5)}
        tensors |= {f"{kohya_name(network, names.get(name, name))}.{part}": value for part, value in parts.items()}
    save(file, tensors)


def write_old(pipeline: Pipeline) -> None:
    tensors: Tensors = {}
    for network, name, down, up in random_pairs(pipeline, gain=1):
        if network != "unet":
            stem = f"{name}.lora_linear_layer"
        elif ".attn" in name:
            stem = name.replace(".to_", ".processor.to_").removesuffix(".0") + "_lora"
        else:
            stem = f"{name}.lora"
        tensors |= {f"{network}.{stem}.down.weight": down.half(), f"{network}.{stem}.up.weight": up.half()}
    torch.save(tensors, OUTPUT / "old.bin")


def train_at_random(model: torch.nn.Module) -> None:
    for layer in (layer for layer in model.modules() if hasattr(layer, "lora_B")):
        each: Any = layer
        up = each.lora_B["default"]
        up.weight.normal_()
        up.weight *= STRENGTH * each.weight.norm() / each.get_delta_weight("default").norm()
        if up.bias is not None:
            up.bias.normal_(std=0.05)
        for lengths in each.lora_magnitude_vector.values():
            lengths.weight *= 1 + 0.15 * torch.randn_like(lengths.weight)
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.copy_(parameter.half())


def write_peft(pipeline: Pipeline, file: str, unet: dict[str, Any], text: dict[str, Any]) -> None:
    arguments = {}
    for network in KOHYA:
        model = copy.deepcopy(getattr(pipeline, network))
        targets = [inner_name(pipeline, network, name) for owner, name in MODULES if owner == network]
        config = LoraConfig(r=3, target_modules=targets, **(unet if network == "unet" else text))
        model.add_adapter(config)
        train_at_random(model)
        state = get_peft_model_state_dict(model)
        arguments[f"{network}_lora_layers"] = {key: value.half() for key, value in state.items()}
        arguments[f"{network}_lora_adapter_metadata"] = config.to_dict() | {"target_modules": targets}
    Pipeline.save_lora_weights(OUTPUT, weight_name=f"{file}.safetensors", **arguments)


def write_peft_folder(pipeline: Pipeline) -> Tensors:
    targets = [name for name in LDM if layer_of(pipeline, "unet", name).bias is not None]
    config = LoraConfig(r=2, lora_alpha=5, target_modules=targets, lora_bias=True)
    unet = copy.deepcopy(pipeline.unet)
    model = get_peft_model(unet, config)
    train_at_random(model)
    model.save_pretrained(str(OUTPUT / "folder"))
    (OUTPUT / "folder/README.md").unlink()
    settings = {key: getattr(config, key) for key in ("peft_type", "r", "lora_alpha", "lora_bias", "alpha_pattern")}
    (OUTPUT / "folder/adapter_config.json").write_text(json.dumps(settings | {"target_modules": targets}) + "\n")
    layers = {name: unet.get_submodule(name) for name in targets}
    return {f"unet.{name}.{k}": v for name, layer in layers.items() for k, v in measure(layer, layer).items()}


def lycoris_modules(pipeline: Pipeline, kind: str) -> Iterator[tuple[str, str, Any]]:
    """The modules of one file, each on a copy of the pipeline's layer as it now is."""
    for network, name in [MODULES[2], MODULES[-2], NORM] if kind == "diff" else MODULES:
        maker, options = LYCORIS.get(kind, (NormModule if name == NORM[1] else FullModule, {}))
        layer = copy.deepcopy(layer_of(pipeline, network, name))
        yield network, name, maker(name, layer, lora_dim=2, alpha=1.5, **options).eval()


def write_lycoris(pipeline: Pipeline, kind: str) -> None:
    tensors: Tensors = {}
    for network, name, module in lycoris_modules(pipeline, kind):
        layer = layer_of(pipeline, network, name)
        factors = [parameter for key, parameter in module.named_parameters() if key != "dora_scale"]
        for factor in factors:
            factor.normal_(std=0.03 if kind == "diff" else 0.5)
        if kind == "diff":
            module.apply_to()
        else:
            decomposed, module.wd = module.wd, False
            factors[0] *= STRENGTH * layer.weight.norm() / (measure(module, layer)["weight"] - layer.weight).norm()
            module.wd = decomposed
            if decomposed:
                module.dora_scale *= 1 + 0.15 * torch.randn_like(module.dora_scale)
        stem = kohya_name(network, LDM.get(name, name))
        tensors |= {f"{stem}.{part}": value for part, value in module.state_dict().items()}
    save(kind, tensors)


def apply_with_lycoris(pipeline: Pipeline, uses: list[Use]) -> Tensors:
    merged = {}
    for file, scale, _ in uses:
        tensors = load_file(OUTPUT / file)
        for network, name, module in lycoris_modules(pipeline, Path(file).stem):
            stem = kohya_name(network, LDM.get(name, name)) + "."
            parts = {key.removeprefix(stem): value.float() for key, value in tensors.items() if key.startswith(stem)}
            if isinstance(module, FullModule):
                module.apply_to()
            assert not module.load_state_dict(parts, strict=False).unexpected_keys
            layer = layer_of(pipeline, network, name)
            # A DoRA's scale is ComfyUI's: it blends from the weight so far to the DoRA at full strength.
            share = scale if getattr(module, "wd", False) else 1
            module.multiplier = scale / share
            if isinstance(module, NormModule | FullModule):
                values = dict(zip(("weight", "bias"), module.get_merged_weight(), strict=True))
            else:
                values = measure(module, layer)
            for key, value in values.items():
                merged[f"{network}.{name}.{key}"] = getattr(layer, key).lerp_(value, share).clone()
    return merged


def load_lora(pipeline: Pipeline, file: str, adapter: str) -> None:
    """`load_lora_weights`, which fails on the "text_model." that transformers 5 has dropped from the first encoder."""
    tensors, alphas, metadata = pipeline.lora_state_dict(
        OUTPUT, weight_name=file, unet_config=pipeline.unet.config, return_lora_metadata=True
    )
    tensors, alphas = (
        each and {key.replace("text_encoder.text_model.", "text_encoder."): value for key, value in each.items()}
        for each in (tensors, alphas)
    )
    options = {"adapter_name": adapter, "metadata": metadata, "_pipeline": pipeline}
    pipeline.load_lora_into_unet(tensors, alphas, pipeline.unet, **options)
    for network in ("text_encoder", "text_encoder_2"):
        encoder = getattr(pipeline, network)
        pipeline.load_lora_into_text_encoder(tensors, alphas, encoder, network, **options)
        own = {
            key.removeprefix(f"{network}."): value for key, value in tensors.items() if key.startswith(f"{network}.")
        }
        if any("lora_magnitude_vector" in key for key in own):
            # transformers' loader leaves a DoRA's lengths out. PEFT's own does not.
            assert not set_peft_model_state_dict(encoder, own, adapter).unexpected_keys


def apply_with_diffusers(pipeline: Pipeline, uses: list[Use]) -> Tensors:
    for index, (file, _, _) in enumerate(uses):
        load_lora(pipeline, file, f"a{index}")
    scales = [{"unet": unet, "text_encoder": text, "text_encoder_2": text} for _, unet, text in uses]
    pipeline.set_adapters([f"a{index}" for index in range(len(uses))], scales)
    layers = {f"{network}.{name}": layer_of(pipeline, network, name) for network, name in MODULES}
    for name, layer in layers.items():
        assert len(layer.lora_A) == len(uses), f"diffusers skipped {name} of {uses}"
    return {f"{name}.{k}": v for name, layer in layers.items() for k, v in measure(layer, layer).items()}


@torch.no_grad()
def main() -> None:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as tokenizers:
        write_tokenizers(Path(tokenizers), clip_merges())
        plain = load_pipeline(REQUEST, Path(tokenizers))

    write_kohya(plain, "kohya", {})
    write_kohya(plain, "kohya-ldm", LDM)
    write_old(plain)
    patterns = {"rank_pattern": {"proj_in": 5}, "alpha_pattern": {"attn2.to_v": 1, r"ff\.net\.\d": 7}}
    write_peft(plain, "peft", {"lora_alpha": 4, "use_rslora": True, **patterns}, {"lora_alpha": 6})
    write_peft(plain, "peft-dora", {"lora_alpha": 2, "use_dora": True}, {"lora_alpha": 3, "use_dora": True})
    for kind in [*LYCORIS, "diff"]:
        write_lycoris(plain, kind)

    merged = {"folder": write_peft_folder(plain)}
    for name, uses in (BY_DIFFUSERS | BY_LYCORIS).items():
        pipeline = copy.deepcopy(plain)
        merged[name] = (apply_with_diffusers if name in BY_DIFFUSERS else apply_with_lycoris)(pipeline, uses)
        if name in DRAWN:
            draw(pipeline, REQUEST).save(OUTPUT / f"{name}.png", optimize=True)

    cases = BY_DIFFUSERS | BY_LYCORIS | {"folder": alone("folder/adapter_model")}
    lines = ",\n".join(f'  "{name}": {json.dumps(uses)}' for name, uses in cases.items())
    (OUTPUT / "cases.json").write_text(f"{{\n{lines}\n}}\n")
    samples = {
        f"{name}/{key}": value.flatten()[:: SAMPLE_STRIDE if value.dim() > 1 else 1].clone()
        for name, tensors in merged.items()
        for key, value in tensors.items()
        if value.dim() > 1 or name in ("diff", "folder", "peft-dora")
    }
    save_file(samples, OUTPUT / "merged.safetensors")


if __name__ == "__main__":
    main()
