"""The error of int8 products with and without the Hadamard rotation, on the inputs of real transformers' linear layers.

python bench/rotation.py

It downloads google/flan-t5-base and facebook/dinov2-small, and needs no GPU.
"""

import functools
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer, T5EncoderModel

PHOTO = Path(__file__).resolve().parents[1] / "tests/data/real_vae/photo.png"
PROMPT = "A lighthouse on a cliff in a storm, with waves breaking over the rocks and gulls in a torn sky, oil painting."


def rotated(rows: torch.Tensor) -> torch.Tensor:
    """As src/base/quantised.h does."""
    group = next(size for size in (256, 64, 16) if rows.shape[-1] % size == 0)
    factor = 0.5 - torch.eye(4).flip(0)
    matrix = functools.reduce(torch.kron, [factor] * (group.bit_length() // 2))
    return (rows.unflatten(-1, (-1, group)) @ matrix).flatten(-2)


def rounded(rows: torch.Tensor) -> torch.Tensor:
    scales = rows.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
    return (rows / scales).round() * scales


def errors(network: torch.nn.Module, run: Callable[[], torch.Tensor], *, rotates: bool) -> tuple[list[float], float]:
    """Of each layer on the exact network's inputs, and of the whole network with every layer in int8."""
    exact = run()
    by_layer: list[float] = []

    def prepare(rows: torch.Tensor) -> torch.Tensor:
        return rounded(rotated(rows) if rotates else rows)

    def in_int8(layer: torch.nn.Linear, inputs: tuple[torch.Tensor], _: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(prepare(inputs[0]), prepare(layer.weight), layer.bias)

    def measure(layer: torch.nn.Linear, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        by_layer.append(float((in_int8(layer, inputs, output) - output).norm() / output.norm()))

    for hook in (measure, in_int8):
        handles = [each.register_forward_hook(hook) for each in network.modules() if isinstance(each, torch.nn.Linear)]
        result = run()
        for handle in handles:
            handle.remove()
    return by_layer, float((result - exact).norm() / exact.norm())


@torch.no_grad()
def main() -> None:
    t5 = T5EncoderModel.from_pretrained("google/flan-t5-base")
    tokens = AutoTokenizer.from_pretrained("google/flan-t5-base")(PROMPT, return_tensors="pt")
    dino = AutoModel.from_pretrained("facebook/dinov2-small")
    levels = torch.frombuffer(
        bytearray(Image.open(PHOTO).convert("RGB").resize((224, 224)).tobytes()), dtype=torch.uint8
    )
    pixels = (levels.view(1, 224, 224, 3).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225

    print("| Network | Rotated | Median layer | Worst layer | Output |\n|---|---|---|---|---|")
    for name, network, run in (
        ("flan-t5-base", t5, lambda: t5(**tokens).last_hidden_state),
        ("DINOv2 small", dino, lambda: dino(pixels).last_hidden_state),
    ):
        for rotates in (False, True):
            layers, whole = errors(network, run, rotates=rotates)
            print(f"| {name} | {rotates} | {statistics.median(layers):.1e} | {max(layers):.1e} | {whole:.1e} |")


if __name__ == "__main__":
    main()
