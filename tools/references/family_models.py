"""Write the listings of tests/data/families: random weights for the configs that are there.

    python tools/references/family_models.py

The configs have the keys of the released ones, with fewer and narrower layers. What tensors cannot tell, such as the
width of a head or the axes of RoPE, has its real value. Tensors have the releases' names, and are all in bf16.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from family_folders import FAMILIES, network_classes
from listings import Random, Shape, layer, write_listing

# The releases store these once, as the embedding that they are tied to.
TIED = ("lm_head.weight", "encoder.embed_tokens.weight")
# The releases have these prefixes, which the classes that read them have not.
PREFIXES = {"CLIPTextModel": "text_model.", "Qwen3Model": "model."}
# Where queries are normalised, the norm's weight is what makes attention pick tokens rather than average them.
QUERY_NORMS = ("q_norm.weight", "norm_q.weight", "norm_added_q.weight")
# T5 does not scale its scores. Qwen's many layers would make all its tokens alike. A transformer's few must carry
# the prompt and the positions into the picture.
GAINS = {
    "SelfAttention.q.weight": 0.25,
    "o_proj.weight": 0.3,
    "down_proj.weight": 0.5,
    "double_stream_modulation_img.linear.weight": 2,
    "single_stream_modulation.linear.weight": 2,
    "attn.to_out.0.weight": 2,
}


def describe(name: str, shape: Shape) -> Random:
    if name.endswith("num_batches_tracked"):
        return Random(shape, 0)
    if name.endswith(QUERY_NORMS):
        return Random(shape, 0.5, mean=2)
    if name.endswith(("embed_tokens.weight", "shared.weight", "pad_token", "relative_attention_bias.weight")):
        return Random(shape, 1)
    if name.endswith("running_mean"):
        return Random(shape, 0.3)
    if name.endswith("running_var"):
        return Random(shape, 0.7, mean=2)
    return layer(name, shape).times(next((gain for suffix, gain in GAINS.items() if name.endswith(suffix)), 1))


def shapes_of(network_class: Any, folder: Path) -> dict[str, Shape]:
    with torch.device("meta"):
        if folder.name.startswith("text"):
            network = network_class(network_class.config_class.from_pretrained(folder))
        else:
            network = network_class.from_config(network_class.load_config(folder))
    prefix = PREFIXES.get(network_class.__name__, "")
    return {prefix + name: tuple(weight.shape) for name, weight in network.state_dict().items() if name not in TIED}


def with_braces(tensors: dict[str, Random]) -> dict[str, Random]:
    """Joins the rows that differ in only one part of their names."""
    for place in range(max(name.count(".") for name in tensors) + 1):
        alike = defaultdict(list)
        for name, tensor in tensors.items():
            parts = name.split(".")
            alike[tuple(parts[:place]), tuple(parts[place + 1 :]), len(parts), tensor] += parts[place : place + 1]
        tensors = {}
        for (before, after, _, tensor), words in alike.items():
            middle = ["{" + ",".join(words) + "}"] if len(words) > 1 else words
            tensors[".".join([*before, *middle, *after])] = tensor
    return tensors


def main() -> None:
    for index in sorted(FAMILIES.glob("*/model_index.json")):
        for name, network_class in network_classes(index.parent).items():
            folder = index.parent / name
            tensors = {key: describe(key, shape) for key, shape in shapes_of(network_class, folder).items()}
            stem = "model" if name.startswith("text") else "diffusion_pytorch_model"
            write_listing(folder / f"{stem}.safetensors", with_braces(tensors), "BF16")


if __name__ == "__main__":
    main()
