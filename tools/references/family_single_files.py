"""Write tests/data/family_files: where other programs find each tensor of a denoiser's or an encoder's single file.

    pip install gguf==0.19.0 comfy-kitchen
    python tools/references/family_single_files.py

Each line has a name in the file, its shape, a name in diffusers, and the row at which that tensor begins. It goes on
from row 0 if it reaches the end. This script also reads what tests/cli/family_files.py writes with diffusers'
`from_single_file`, with gguf and with comfy-kitchen, and fails unless the values are the folder's or the twin's.
"""

import importlib
import inspect
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import torch
from comfy_kitchen.tensor import TensorCoreFP8Layout, TensorWiseINT8Layout
from diffusers.loaders import single_file_model, single_file_utils
from family_folders import FAMILIES, load_network, network_classes, read_json
from folders import DATA, ROOT
from safetensors.torch import load_file

sys.path.append(str(ROOT / "tests/cli"))
family_files = importlib.import_module("family_files")

FOLDER = DATA / "family_files"
MODELS = ("flux-dev", "klein", "z-image-turbo")
FLUX_WIDTH = 256

type Tensors = dict[str, torch.Tensor]


def narrowed(function: Callable[..., Any]) -> Callable[..., Any]:
    """diffusers' converters for FLUX.1 have the real model's widths written into them."""
    source = inspect.getsource(function).replace("3072", str(FLUX_WIDTH)).replace("12288", str(4 * FLUX_WIDTH))
    scope = dict(function.__globals__)
    exec(source, scope)
    return scope[function.__name__]


LOADERS = single_file_model.SINGLE_FILE_LOADABLE_CLASSES
LOADERS["FluxTransformer2DModel"]["checkpoint_mapping_fn"] = narrowed(
    single_file_utils.convert_flux_transformer_checkpoint_to_diffusers
)


def to_diffusers(model: Path, tensors: Tensors) -> Tensors:
    return LOADERS[network_classes(model)["transformer"].__name__]["checkpoint_mapping_fn"](dict(tensors))


def authors_tensors(model: Path) -> Tensors:
    return {
        name: torch.tensor(family_files.floats(each)) for name, each in family_files.denoiser_tensors(model).items()
    }


def line(theirs: str, shape: torch.Size, ours: str, row: int = 0) -> str:
    return f"{theirs} {','.join(map(str, shape))} {ours} {row}\n"


def list_denoiser(model: Path) -> None:
    """Every element is marked with its tensor and its row before diffusers moves it."""
    stored = list(authors_tensors(model).items())
    rows = 1 << 16
    marked = {
        name: (index * rows + torch.arange(len(tensor))).reshape(-1, *[1] * (tensor.ndim - 1))
        for index, (name, tensor) in enumerate(stored)
    }
    lines = []
    for ours, marks in to_diffusers(model, marked).items():
        index, row = divmod(int(marks.flatten()[0]), rows)
        theirs, tensor = stored[index]
        assert torch.equal(marks.flatten(), index * rows + (row + torch.arange(len(marks))) % len(tensor))
        lines.append(line(theirs, tensor.shape, ours, row))
    (FOLDER / f"{model.name}.txt").write_text("".join(sorted(lines)))


def list_encoder(name: str, folder: Path, architecture: gguf.MODEL_ARCH) -> None:
    config = read_json(folder / "config.json")
    names = gguf.get_tensor_name_map(architecture, config.get("num_layers") or config["num_hidden_layers"])
    tensors = load_file(folder / "model.safetensors")
    lines = [line(names.get_name(ours, (".weight",)), tensor.shape, ours) for ours, tensor in tensors.items()]
    (FOLDER / f"{name}.txt").write_text("".join(sorted(lines)))


def check_single_files(model: Path, temp: Path) -> None:
    denoiser = family_files.write_split(model, temp, "model")
    for name, file in {"transformer": denoiser, "vae": next((temp / "vae").iterdir())}.items():
        network = network_classes(model)[name]
        if network.__name__ not in LOADERS:
            print(f"{model.name}: diffusers has no single file of {network.__name__}")
            continue
        loaded = network.from_single_file(str(file), config=str(model), subfolder=name, torch_dtype=torch.float32)
        torch.testing.assert_close(loaded.state_dict(), load_network(model, name).state_dict(), rtol=0, atol=0)


def read_gguf(path: Path) -> Tensors:
    stored = gguf.GGUFReader(path).tensors
    return {each.name: torch.tensor(gguf.dequantize(each.data, each.tensor_type)) for each in stored}


def read_scaled(path: Path) -> Tensors:
    tensors = load_file(path)
    tensors.pop("scaled_fp8", None)
    for layer in [name.removesuffix(".weight") for name in tensors if name.endswith(".weight")]:
        codes = tensors[f"{layer}.weight"]
        form = {"orig_dtype": torch.float32, "orig_shape": tuple(codes.shape)}
        if codes.dtype == torch.int8:
            group = json.loads(tensors.pop(f"{layer}.comfy_quant").numpy().tobytes())["convrot_groupsize"]
            scale = tensors.pop(f"{layer}.weight_scale")
            params = TensorWiseINT8Layout.Params(scale=scale, convrot=True, convrot_groupsize=group, **form)
            tensors[f"{layer}.weight"] = TensorWiseINT8Layout.dequantize(codes, params)
        elif codes.dtype == torch.float8_e4m3fn:
            params = TensorCoreFP8Layout.Params(scale=tensors.pop(f"{layer}.scale_weight"), **form)
            tensors[f"{layer}.weight"] = TensorCoreFP8Layout.dequantize(codes, params)
    return {name: tensor.float() for name, tensor in tensors.items()}


def check_quantised(model: Path, temp: Path) -> None:
    for kind, read in {"gguf": read_gguf, "scaled_fp8": read_scaled, "convrot": read_scaled}.items():
        file = getattr(family_files, f"write_{kind}")(model, temp / kind, twin=temp / f"{kind}-twin")
        twin = load_file(temp / f"{kind}-twin" / family_files.TRANSFORMER)
        torch.testing.assert_close(to_diffusers(model, read(file)), twin, rtol=0, atol=1e-6)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name in MODELS:
        with tempfile.TemporaryDirectory() as temp:
            check_single_files(FAMILIES / name, Path(temp))
            check_quantised(FAMILIES / name, Path(temp))
        list_denoiser(FAMILIES / name)
    list_encoder("t5", FAMILIES / "flux-dev/text_encoder_2", gguf.MODEL_ARCH.T5ENCODER)
    list_encoder("qwen3", FAMILIES / "z-image-turbo/text_encoder", gguf.MODEL_ARCH.QWEN3)


if __name__ == "__main__":
    main()
