"""Write tests/data/families/schedules.json: the sigmas of flow models, and whole runs of each sampler on a toy model.

    python tools/references/flow_schedules.py COMFYUI

COMFYUI is a checkout of ComfyUI 0.3.64, whose samplers need `pip install torchsde scipy`. diffusers gives the default
sigmas, `linspace`, the curves that a config asks for, and `unipc`. ComfyUI gives the rest.
"""

import argparse
import contextlib
import importlib
import json
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import diffusers
import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, UniPCMultistepScheduler
from diffusers.pipelines.flux.pipeline_flux import calculate_shift
from family_folders import FAMILIES, read_json
from family_pictures import DEV, KLEIN, MODELS, SCHNELL, Z_IMAGE, parts_of

type Record = dict[str, Any]

IMAGE = torch.tensor([[0.7, -0.4, 1.1]], dtype=torch.float64)
# The dynamic shift of the runs and schedules that use FLUX.1-dev.
TOKENS = 2304
SAMPLERS = {
    "euler": "euler",
    "euler-a": "euler_ancestral_RF",
    "dpm++2m": "dpmpp_2m",
    "dpm++sde": "dpmpp_sde",
    "dpm++2m-sde": "dpmpp_2m_sde",
    "dpm++3m-sde": "dpmpp_3m_sde",
    "ddim": "euler",
    "lcm": "lcm",
    "heun": "heun",
    "dpm++2s-a": "dpmpp_2s_ancestral_RF",
}
SCHEDULES = {
    "karras": "karras",
    "exponential": "exponential",
    "sgm-uniform": "sgm_uniform",
    "uniform": "normal",
    "simple": "simple",
    "ddim-uniform": "ddim_uniform",
    "beta": "beta",
}
# A model, a schedule, its steps and the first that runs.
RUNS = [
    *((Z_IMAGE, "trailing", steps, 0) for steps in (1, 2, 8)),
    (Z_IMAGE, "trailing", 9, 4),
    (DEV, "trailing", 20, 0),
    (DEV, "karras", 5, 0),
    (SCHNELL, "simple", 6, 0),
    (SCHNELL, "ddim-uniform", 4, 0),
]
# What ComfyUI's samplers import and do not use here.
UNUSED = "model_patcher model_management sampler_helpers patcher_extension hooks context_windows utils"


def import_comfyui(checkout: Path) -> Any:
    sys.path.append(str(checkout))
    comfy = importlib.import_module("comfy")
    for name in (*UNUSED.split(), "ldm.modules.diffusionmodules.util"):
        sys.modules[f"comfy.{name}"] = mock.MagicMock()
    importlib.import_module("comfy.samplers")
    return comfy


def short(values: torch.Tensor) -> list[float]:
    return [float(f"{value:.8g}") for value in values.flatten().tolist()]


def draws() -> Iterator[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    while True:
        yield torch.randn(IMAGE.shape, generator=generator).double()


def scheduler_of(model: str, **changes: Any) -> Any:
    config = read_json(FAMILIES / model / "scheduler" / "scheduler_config.json")
    return FlowMatchEulerDiscreteScheduler.from_config(config | changes)


def pipeline_sigmas(model: str, width: int, height: int, steps: int) -> Record:
    """Runs the model's pipeline until it has set its timesteps."""
    pipeline = getattr(diffusers, f"{MODELS[model][0]}Pipeline")(**parts_of(model) | {"scheduler": scheduler_of(model)})
    scheduler = pipeline.scheduler
    with (
        mock.patch.object(pipeline, "progress_bar", side_effect=InterruptedError),
        mock.patch.object(scheduler, "time_shift", wraps=scheduler.time_shift) as time_shift,
        contextlib.suppress(InterruptedError),
    ):
        pipeline(prompt="", width=width, height=height, num_inference_steps=steps, guidance_scale=0)
    size = {"shift": math.exp(time_shift.call_args[0][0])} if model == KLEIN else {"tokens": width * height // 256}
    return {"model": model, **size, "steps": steps, "sigmas": short(scheduler.sigmas[:-1])}


def model_sampling(comfy: Any, model: str) -> Any:
    """ComfyUI's class for the model, with diffusers' shift."""
    config, classes = scheduler_of(model).config, comfy.model_sampling
    levels = classes.ModelSamplingFlux if config.use_dynamic_shifting else classes.ModelSamplingDiscreteFlow
    sampling = type("ModelSampling", (levels, classes.CONST), {})()
    sampling.set_parameters(shift=calculate_shift(TOKENS) if config.use_dynamic_shifting else config.shift)
    return sampling


def sigmas_of(comfy: Any, model: str, schedule: str, steps: int, changes: Record) -> torch.Tensor:
    """They end in 0."""
    if schedule in SCHEDULES and not changes:
        return comfy.samplers.calculate_sigmas(model_sampling(comfy, model), SCHEDULES[schedule], steps)
    scheduler = scheduler_of(model, **changes)
    given = None if schedule == "linspace" else np.linspace(1, 1 / steps, steps)
    scheduler.set_timesteps(steps, sigmas=given, mu=calculate_shift(TOKENS))
    return scheduler.sigmas


def schedules(comfy: Any) -> Iterator[Record]:
    kinds: list[tuple[str, Record]] = [(schedule, {}) for schedule in (*SCHEDULES, "linspace")]
    kinds += [(curve, {f"use_{curve}_sigmas": True}) for curve in ("karras", "exponential")]
    for model in (Z_IMAGE, DEV):
        for schedule, changes in kinds:
            # One step of ddim_uniform would begin at the lowest sigma. Tandem's begins at the highest.
            for steps in (2 if schedule == "ddim-uniform" else 1, 7, 12):
                sigmas = short(sigmas_of(comfy, model, schedule, steps, changes)[:-1])
                case = {"model": model, "tokens": TOKENS, "changes": changes, "schedule": schedule, "steps": steps}
                yield case | {"sigmas": sigmas}


class Noise:
    """Stands in for the Brownian tree: a path in falling sigma whose increments are successive draws."""

    def __init__(self) -> None:
        self.draws, self.drawn = draws(), 0
        self.origin = self.reached = math.nan
        self.travelled = torch.zeros_like(IMAGE)

    def draw(self) -> torch.Tensor:
        self.drawn += 1
        return next(self.draws)

    def __call__(self, start: torch.Tensor, end: torch.Tensor) -> torch.Tensor:
        if start.item() != self.origin:
            self.origin = self.reached = start.item()
            self.travelled = torch.zeros_like(IMAGE)
        self.travelled += math.sqrt(self.reached - end.item()) * self.draw()
        self.reached = end.item()
        return self.travelled / math.sqrt(self.origin - self.reached)


def run_unipc(velocity: Callable[..., torch.Tensor], x: torch.Tensor, sigmas: torch.Tensor) -> torch.Tensor:
    """The class rounds its sigmas to float32 and its timesteps down, which are both undone here."""
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)
    with mock.patch.object(np, "float32", np.float64):
        scheduler.set_timesteps(sigmas=sigmas[:-1].numpy())
    scheduler.set_begin_index(0)
    for timestep, sigma in zip(scheduler.timesteps, scheduler.sigmas, strict=False):
        x = scheduler.step(velocity(x, sigma), timestep, x).prev_sample
    return x


def run(comfy: Any, sampler: str, model: str, schedule: str, steps: int, begin: int) -> Record:
    """In float64, since float32 keeps only three digits of the signal at the first sigma."""
    sampling, noise, calls = model_sampling(comfy, model), Noise(), []
    sigmas = sigmas_of(comfy, model, schedule, steps, {})[begin:].double()
    if abs(sigmas[0] - 1) < 1e-6:
        sigmas[0] = 1

    def velocity(x: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        calls.append(short(1000 * sigma) + short(x))
        return (2 * sigma - 1) * x + 0.6 * torch.sin(x.roll(-1, -1) + 3 * sigma)

    denoiser = mock.Mock(side_effect=lambda x, sigma: sampling.calculate_denoised(sigma, velocity(x, sigma), x))
    denoiser.inner_model.model_patcher.get_model_object.return_value = sampling
    denoiser.inner_model.inner_model.model_sampling = sampling
    x = sampling.noise_scaling(sigmas[0], noise.draw(), IMAGE if begin else torch.zeros_like(IMAGE))
    if sampler == "unipc":
        x = run_unipc(velocity, x, sigmas)
    else:
        options = {} if sampler in ("euler", "ddim", "dpm++2m", "heun") else {"noise_sampler": noise}
        loop = getattr(comfy.k_diffusion.sampling, f"sample_{SAMPLERS[sampler]}")
        x = loop(denoiser, x, sigmas, disable=True, **options)
    case = {"sampler": sampler, "model": model, "tokens": TOKENS, "schedule": schedule, "steps": steps, "begin": begin}
    return case | {"calls": calls, "result": short(x), "drawn": noise.drawn}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comfyui", type=Path)
    comfy = import_comfyui(parser.parse_args().comfyui)
    noise = Noise()
    sizes = [(96, 128, 1), (96, 128, 4), (1024, 1024, 8), (1536, 1024, 28)]
    lists: dict[str, list[Any]] = {
        "image": short(IMAGE),
        "draws": [short(noise.draw()) for _ in range(40)],
        "pipelines": [pipeline_sigmas(model, *size) for model in MODELS for size in sizes],
        "schedules": list(schedules(comfy)),
        "runs": [run(comfy, sampler, *case) for sampler in (*SAMPLERS, "unipc") for case in RUNS],
    }
    parts = (
        f'"{name}": [\n' + ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows) + "\n]"
        for name, rows in lists.items()
    )
    (FAMILIES / "schedules.json").write_text("{" + ",\n".join(parts) + "}\n")


if __name__ == "__main__":
    main()
