"""Write tests/data/samplers: what diffusers' pipeline draws in fp32 with each sampler and each schedule.

python tools/references/sampler_pictures.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from clip_tokenizers import PADDING, clip_merges, write_tokenizers
from diffusers import StableDiffusionXLPipeline
from folders import DATA, MODELS, NETWORKS, load_network
from PIL import Image
from schedulers import make_scheduler
from transformers import CLIPTokenizer

MODEL = MODELS["miniature"]
PROMPT = "a yellow square on a purple background"
SIDE = 128
STEPS = 6
# Sampler, schedule, seed and guidance. Rounding each layer to fp16 leaves each of these pictures at 56 dB or more,
# where some seeds fall to 35.
CASES = [
    ("euler", "sgm-uniform", 8, 7.5),
    ("euler-a", "ays", 3, 7.5),
    ("dpm++2m", "karras", 3, 3),
    ("dpm++sde", "karras", 2, 7.5),
    ("dpm++2m-sde", "leading", 4, 7.5),
    ("dpm++3m-sde", "exponential", 5, 3),
    ("ddim", "linspace", 1, 7.5),
    ("unipc", "trailing", 12, 7.5),
    ("lcm", "leading", 2, 3),
]


def load_parts() -> dict[str, Any]:
    networks = {name: load_network(MODEL, name) for name in NETWORKS}
    with tempfile.TemporaryDirectory() as folder:
        write_tokenizers(Path(folder), clip_merges())
        return networks | {name: CLIPTokenizer.from_pretrained(Path(folder) / name) for name in PADDING}


def draw(parts: dict[str, Any], sampler: str, schedule: str, seed: int, guidance: float) -> Image.Image:
    config = json.loads((MODEL / "scheduler" / "scheduler_config.json").read_text())
    generator = torch.Generator("cpu").manual_seed(seed)
    side = SIDE >> (len(parts["vae"].config.block_out_channels) - 1)
    scheduler = make_scheduler(config, sampler, schedule, STEPS, (1, 4, side, side), generator)
    pipeline = StableDiffusionXLPipeline(**parts, scheduler=scheduler, add_watermarker=False)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline(
        PROMPT, width=SIDE, height=SIDE, num_inference_steps=STEPS, guidance_scale=guidance, generator=generator
    ).images[0]


def main() -> None:
    output = DATA / "samplers"
    output.mkdir(exist_ok=True)
    parts = load_parts()
    cases = []
    for sampler, schedule, seed, guidance in CASES:
        draw(parts, sampler, schedule, seed, guidance).save(output / f"{sampler}.png", optimize=True)
        options = {"size": f"{SIDE}x{SIDE}", "steps": STEPS, "guidance": guidance, "seed": seed}
        options |= {"sampler": sampler, "schedule": schedule}
        cases.append({"name": sampler, "model": "miniature", "prompt": PROMPT, "options": options})
    (output / "cases.json").write_text(json.dumps(cases, indent=2) + "\n")


if __name__ == "__main__":
    main()
