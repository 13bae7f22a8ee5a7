"""Copy an SDXL folder, with outlier channels planted in its UNet as real networks have them.

    python bench/outliers.py build/sdxl build/sdxl-outliers

Four channels of each transformer block's norms become 16 times as large, and the weights that read them as much
smaller. So the UNet computes the same function, and the original's references hold for the copy.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

CHANNELS, FACTOR = 4, 16
READERS = {"norm1": ("attn1.to_q", "attn1.to_k", "attn1.to_v"), "norm2": ("attn2.to_q",), "norm3": ("ff.net.0.proj",)}


def plant(weights: dict[str, torch.Tensor]) -> None:
    for block in sorted(name.removesuffix("norm3.weight") for name in weights if name.endswith("norm3.weight")):
        for norm, readers in READERS.items():
            channels = torch.randperm(len(weights[f"{block}{norm}.weight"]))[:CHANNELS]
            weights[f"{block}{norm}.weight"][channels] *= FACTOR
            weights[f"{block}{norm}.bias"][channels] *= FACTOR
            for reader in readers:
                weights[f"{block}{reader}.weight"][:, channels] /= FACTOR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a diffusers folder, as from random_model.py")
    parser.add_argument("copy", type=Path, help="the folder to write, whose other files are links")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    for file in filter(Path.is_file, arguments.model.rglob("*")):
        target = arguments.copy / file.relative_to(arguments.model)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if file.parent.name == "unet" and file.suffix == ".safetensors":
            weights = load_file(file)
            plant(weights)
            save_file(weights, target, {"format": "pt"})
        else:
            target.symlink_to(file.absolute())


if __name__ == "__main__":
    main()
