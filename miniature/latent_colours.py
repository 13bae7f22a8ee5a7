"""Fit the colours of a trained miniature's previews, and write them to its VAE's config.

python miniature/latent_colours.py miniature/model
"""

import json
import sys
from pathlib import Path

import torch
from diffusers import AutoencoderKL
from train import DEVICE, SCENES, draw

PICTURES = 48


@torch.no_grad()
def main() -> None:
    folder = Path(sys.argv[1], "vae")
    vae = AutoencoderKL.from_pretrained(folder, variant="fp16").to(DEVICE)
    torch.manual_seed(0)
    pictures = draw(torch.randint(len(SCENES), (PICTURES,), device=DEVICE), jitter=0)
    latents = vae.encode(pictures).latent_dist.mean * vae.config.scaling_factor
    colours = torch.nn.functional.adaptive_avg_pool2d(pictures, latents.shape[2:])
    terms = torch.cat([latents, torch.ones_like(latents[:, :1])], 1)
    fit = torch.linalg.lstsq(*(x.movedim(1, -1).flatten(0, 2) for x in (terms, colours))).solution

    config = json.loads((folder / "config.json").read_bytes())
    config["_latent_colours"] = [round(factor, 3) for factor in fit.T.flatten().tolist()]
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
