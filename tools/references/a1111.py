"""Write tests/data/a1111: k-diffusion's sigmas for A1111's samplers, and what its loops draw with the miniature.

    python tools/references/a1111.py

The schedules and the loops are k-diffusion's. Which of them A1111 1.10 calls, and with what, was read from its source.
The SDE samplers get the seed's successive draws in place of a Brownian tree.
"""

import json
from typing import Any

import numpy as np
import torch
from diffusers import EulerDiscreteScheduler, StableDiffusionXLPipeline
from feature_pipelines import enlarged
from folders import DATA, MODELS
from PIL import Image
from sampler_pictures import load_parts
from schedulers import BrownianPath, k_external, k_sampling

type Body = dict[str, Any]

OUTPUT = DATA / "a1111"
STEPS = (1, 4, 20)
PHOTO = "features/inputs/photo.png"
# Each sampler's own schedule, and its loop where k-diffusion has it. Without noise, DDIM's steps are Euler's.
SAMPLERS = {
    "Euler": ("Uniform", k_sampling.sample_euler),
    "Euler a": ("Uniform", k_sampling.sample_euler_ancestral),
    "DPM++ 2M": ("Karras", k_sampling.sample_dpmpp_2m),
    "DPM++ SDE": ("Karras", k_sampling.sample_dpmpp_sde),
    "DPM++ 2M SDE": ("Exponential", k_sampling.sample_dpmpp_2m_sde),
    "DPM++ 3M SDE": ("Exponential", k_sampling.sample_dpmpp_3m_sde),
    "DDIM": ("Uniform", k_sampling.sample_euler),
    "Heun": ("Uniform", k_sampling.sample_heun),
    "DPM++ 2S a": ("Karras", k_sampling.sample_dpmpp_2s_ancestral),
    "UniPC": ("Uniform", None),
    "LCM": ("Uniform", None),
}
BASE = {"prompt": "a red circle on a blue background", "width": 96, "height": 96, "seed": 7, "cfg_scale": 3}
HIRES = {"sampler_name": "Euler a", "steps": 4, "enable_hr": True, "hr_second_pass_steps": 8}
EDIT = {"sampler_name": "Euler", "steps": 4, "init_images": [PHOTO]}
BODIES: dict[str, Body] = {
    **{
        f"{name.lower().replace(' ', '-')}-{steps}": {"sampler_name": name, "steps": steps}
        for name, (_, loop) in SAMPLERS.items()
        for steps in STEPS
        if loop
    },
    "unguided": {"sampler_name": "Euler a", "steps": 1, "cfg_scale": 1},
    "karras": {"sampler_name": "Euler", "steps": 2, "scheduler": "Karras"},
    "beta": {"sampler_name": "Euler", "steps": 6, "scheduler": "Beta"},
    "hires": HIRES | {"denoising_strength": 0.25, "hr_resize_x": 192, "hr_resize_y": 192},
    "hires-cropped": HIRES | {"denoising_strength": 0.5, "hr_resize_x": 192, "hr_resize_y": 128},
    **{f"img2img-{strength}": EDIT | {"denoising_strength": strength} for strength in (0, 0.2, 0.6, 1)},
}


def training_sigmas() -> torch.Tensor:
    alphas = EulerDiscreteScheduler.from_pretrained(MODELS["miniature"] / "scheduler").alphas_cumprod
    return ((1 - alphas) / alphas).sqrt()


def levels(sampler: str, schedule: str, steps: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The sigmas with their final zero, and the timestep that the model is told at each of the others."""
    stride = 20 if sampler == "LCM" else 1
    table = k_external.DiscreteSchedule(training_sigmas()[stride - 1 :: stride], quantize=sampler == "LCM")
    schedule = SAMPLERS[sampler][0] if schedule == "Automatic" else schedule
    discards = sampler == "DPM++ 3M SDE"
    if schedule == "Uniform":
        sigmas = table.get_sigmas(steps + discards)
    elif schedule == "Beta":  # diffusers has A1111's formula.
        falling = EulerDiscreteScheduler()._convert_to_beta(table.sigmas.flip(0), steps + discards)
        sigmas = k_sampling.append_zero(torch.tensor(falling, dtype=torch.float32))
    else:
        curve = k_sampling.get_sigmas_karras if schedule == "Karras" else k_sampling.get_sigmas_exponential
        sigmas = curve(steps + discards, table.sigma_min.item(), table.sigma_max.item())
    if discards:
        sigmas = torch.cat([sigmas[:-2], sigmas[-1:]])
    return sigmas, table.sigma_to_t(sigmas[:-1]) * stride + stride - 1


def run_pass(pipeline: Any, body: Body, start: torch.Tensor, steps: int, count: int) -> torch.Tensor:
    """The last `count` of `steps`, with the seed's noise from its beginning."""
    context, negative, pooled, negative_pooled = pipeline.encode_prompt(body["prompt"])
    size = [8 * side for side in start.shape[2:]]
    conditions = {
        "text_embeds": torch.cat([negative_pooled, pooled]),
        "time_ids": torch.tensor([[*size, 0, 0, *size]] * 2),
    }

    def predict_noise(x: torch.Tensor, timestep: torch.Tensor) -> torch.Tensor:
        both = pipeline.unet(
            torch.cat([x, x]), timestep[0], torch.cat([negative, context]), added_cond_kwargs=conditions
        )
        return torch.lerp(both.sample[:1], both.sample[1:], body["cfg_scale"])

    name = body["sampler_name"]
    denoiser = k_external.DiscreteEpsDDPMDenoiser(predict_noise, 1 / (1 + training_sigmas() ** 2), quantize=False)
    sigmas = levels(name, body.get("scheduler", "Automatic"), steps)[0][steps - count :]
    generator = torch.Generator("cpu").manual_seed(body["seed"])
    x = start + sigmas[0] * torch.randn(start.shape, generator=generator)
    # The third-order loop fails on a lone step to a clean image, which is Euler's in any sampler.
    loop: Any = SAMPLERS[name][1] if count > 1 else k_sampling.sample_euler
    if loop in (k_sampling.sample_euler, k_sampling.sample_heun, k_sampling.sample_dpmpp_2m):
        return loop(denoiser, x, sigmas, disable=True)
    path = BrownianPath(tuple(start.shape), generator)
    noise = path if name == "DPM++ SDE" else lambda *_: torch.randn(start.shape, generator=generator)
    return loop(denoiser, x, sigmas, disable=True, noise_sampler=noise)


def draw(pipeline: Any, body: Body) -> tuple[Image.Image, int]:
    """The picture, and the steps that ran."""
    scale, steps = pipeline.vae.config.scaling_factor, body["steps"]
    strength = min(body.get("denoising_strength", 1), 0.999)
    start, count = torch.zeros(1, 4, body["height"] // 8, body["width"] // 8), steps
    if "init_images" in body:
        photo = Image.open(DATA / PHOTO).resize((body["width"], body["height"]), Image.Resampling.LANCZOS)
        start = pipeline.vae.encode(pipeline.image_processor.preprocess(photo)).latent_dist.mean * scale
        count = int(strength * steps) + 1
    latents = run_pass(pipeline, body, start, steps, count)
    if body.get("enable_hr"):
        more = body["hr_second_pass_steps"]
        start = enlarged(latents, body["hr_resize_x"] // 8, body["hr_resize_y"] // 8)
        latents, count = run_pass(pipeline, body, start, int(more / strength), more), count + more
    return pipeline.image_processor.postprocess(pipeline.vae.decode(latents / scale).sample)[0], count


def write_rows(name: str, rows: list[Body]) -> None:
    (OUTPUT / name).write_text("[" + ",\n".join(map(json.dumps, rows)) + "]\n")


def sigma_row(sampler: str, schedule: str, steps: int) -> Body:
    sigmas, timesteps = (np.round(values.double().numpy(), 7).tolist() for values in levels(sampler, schedule, steps))
    return {"sampler": sampler, "schedule": schedule, "steps": steps, "sigmas": sigmas[:-1], "timesteps": timesteps}


@torch.no_grad()
def main() -> None:
    OUTPUT.mkdir(exist_ok=True)
    schedules = ("Automatic", "Uniform", "Karras", "Exponential", "Beta")
    write_rows("sigmas.json", [sigma_row(a, b, steps) for a in SAMPLERS for b in schedules for steps in STEPS])
    pipeline = StableDiffusionXLPipeline(**load_parts(), scheduler=EulerDiscreteScheduler(), add_watermarker=False)
    cases = []
    for name, changes in BODIES.items():
        picture, steps_run = draw(pipeline, BASE | changes)
        picture.save(OUTPUT / f"{name}.png", optimize=True)
        cases.append({"name": name, "steps_run": steps_run, "body": BASE | changes})
    write_rows("cases.json", cases)


if __name__ == "__main__":
    main()
