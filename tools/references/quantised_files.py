"""Write tests/data/quantised: a small tensor in each encoding, and its values as the encoding's own library reads them.

    pip install gguf==0.19.0 comfy-kitchen
    python tools/references/quantised_files.py

Each NAME.gguf or NAME.safetensors has its fp32 values in NAME.values.safetensors.
"""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from comfy_kitchen.tensor import TensorCoreFP8Layout, TensorWiseINT8Layout
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parents[2] / "tests/data/quantised"
BLOCK_TYPES = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]

type Tensors = dict[str, torch.Tensor]


def random_blocks(kind: gguf.GGMLQuantizationType, rows: int, random: np.random.Generator) -> np.ndarray:
    """The package cannot write the K types, and any bytes are blocks, if their values come out finite."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    while True:
        blocks = random.integers(0, 256, (rows, size * (1 if values > 32 else 2)), np.uint8)
        if np.isfinite(gguf.dequantize(blocks, kind)).all():
            return blocks


def write_gguf() -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(FOLDER / "blocks.gguf", "flux")
    writer.add_custom_alignment(64)
    writer.add_token_list(["a", "très", ""])
    writer.add_token_scores([0.5, 1.0, 2.0])
    writer.add_rope_freq_base(1e6)
    writer.add_add_bos_token(False)
    writer.add_block_count(7)
    writer.add_array("comfy.gguf.orig_shape.filter", [4, 6, 2, 2])
    for name in BLOCK_TYPES:
        kind = gguf.GGMLQuantizationType[name]
        writer.add_tensor(name, random_blocks(kind, 2, random), raw_dtype=kind)
    for name, type_name, shape in [
        ("F32", "F32", (5,)),
        ("F16", "F16", (2, 3, 4)),
        ("BF16", "BF16", (3, 2)),
        ("filter", "Q8_0", (3, 32)),
    ]:
        kind = gguf.GGMLQuantizationType[type_name]
        writer.add_tensor(name, gguf.quantize(random.standard_normal(shape, np.float32), kind), raw_dtype=kind)
    tiny = gguf.quantize(1e-4 * random.standard_normal((1, 32), np.float32), gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor("subnormal_scale", tiny, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    stored = gguf.GGUFReader(FOLDER / "blocks.gguf").tensors
    values = {each.name: torch.tensor(gguf.dequantize(each.data, each.tensor_type)) for each in stored}
    values["filter"] = values["filter"].reshape(4, 6, 2, 2)
    save_file(values, FOLDER / "blocks.values.safetensors")


class Layers:
    def __init__(self) -> None:
        self.stored: Tensors = {}
        self.values: Tensors = {}

    def add(self, name: str, shape: tuple[int, int], layout: Any, scale: str = "weight_scale", **options: Any) -> None:
        codes, params = layout.quantize(torch.randn(shape) * torch.rand(shape[0], 1), **options)
        self.stored |= {f"{name}.weight": codes, f"{name}.{scale}": params.scale}
        self.values[f"{name}.weight"] = layout.dequantize(codes, params)

    def add_plain(self, name: str, tensor: torch.Tensor) -> None:
        self.stored[name] = tensor
        self.values[name] = tensor.float().clone()

    def describe(self, name: str, **description: Any) -> None:
        self.stored[f"{name}.comfy_quant"] = torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)

    def save(self, name: str, metadata: dict[str, str] | None = None) -> None:
        save_file(self.stored, FOLDER / f"{name}.safetensors", metadata)
        save_file(self.values, FOLDER / f"{name}.values.safetensors")


def write_old_fp8() -> None:
    layers = Layers()
    layers.add("net.first", (3, 20), TensorCoreFP8Layout, "scale_weight")
    layers.add_plain("net.first.bias", torch.randn(3).bfloat16())
    layers.add_plain("net.cast.weight", torch.randn(2, 5).to(torch.float8_e4m3fn))
    layers.stored["net.first.scale_input"] = torch.tensor(0.25)
    layers.stored["net.scaled_fp8"] = torch.zeros(2).to(torch.float8_e4m3fn)
    layers.save("old-fp8")


def write_described() -> None:
    layers = Layers()
    layers.add("e4m3", (2, 19), TensorCoreFP8Layout)
    layers.describe("e4m3", format="float8_e4m3fn", full_precision_matrix_mult=True)
    layers.stored["e4m3.input_scale"] = torch.tensor(3.0)
    layers.add("e5m2", (2, 8), TensorCoreFP8Layout, dtype=torch.float8_e5m2)
    layers.describe("e5m2", format="float8_e5m2")
    layers.add("int8", (3, 10), TensorWiseINT8Layout)
    layers.describe("int8", format="int8_tensorwise")
    layers.add("rows", (4, 16), TensorWiseINT8Layout, per_channel=True)
    layers.describe("rows", format="int8_tensorwise")
    layers.add("convrot", (3, 512), TensorWiseINT8Layout, per_channel=True, convrot=True)
    layers.describe("convrot", format="int8_tensorwise", convrot=True)
    layers.add("small_groups", (2, 256), TensorWiseINT8Layout, per_channel=True, convrot=True, convrot_groupsize=64)
    layers.describe("small_groups", format="int8_tensorwise", params={"convrot": True, "convrot_groupsize": 64})
    layers.save("described")


def write_header() -> None:
    layers = Layers()
    name = "model.diffusion_model.convrot"
    layers.add(name, (4, 48), TensorWiseINT8Layout, per_channel=True, convrot=True, convrot_groupsize=16)
    layers.add("e4m3", (2, 6), TensorCoreFP8Layout)
    layers.add_plain("wide.weight", torch.randn(2, 3).bfloat16())
    described = {
        "convrot": {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": 16},
        "e4m3": {"format": "float8_e4m3fn"},
    }
    layers.save("header", {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": described})})


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    torch.manual_seed(0)
    write_gguf()
    write_old_fp8()
    write_described()
    write_header()


if __name__ == "__main__":
    main()
