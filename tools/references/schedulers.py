"""The reference for each of Tandem's samplers and schedules, as a scheduler that diffusers' pipelines can run."""

import importlib
import importlib.util
import math
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import diffusers
import numpy as np
import torch
from diffusers.schedulers import AysSchedules

type Config = dict[str, Any]

SPACINGS = ["leading", "trailing", "linspace"]
CURVES = ["karras", "exponential"]
SCHEDULES = [*SPACINGS, *CURVES, "sgm-uniform", "ays"]
MULTISTEP = diffusers.DPMSolverMultistepScheduler
SAMPLERS: dict[str, tuple[Any, Config]] = {
    "euler": (diffusers.EulerDiscreteScheduler, {}),
    "euler-a": (diffusers.EulerAncestralDiscreteScheduler, {}),
    "dpm++2m": (MULTISTEP, {"algorithm_type": "dpmsolver++", "solver_order": 2}),
    "dpm++sde": (diffusers.DPMSolverSDEScheduler, {}),
    "dpm++2m-sde": (MULTISTEP, {"algorithm_type": "sde-dpmsolver++", "solver_order": 2}),
    # For its levels alone: this class's third-order step has -0.5 where k-diffusion's has +0.5.
    "dpm++3m-sde": (MULTISTEP, {"algorithm_type": "sde-dpmsolver++", "solver_order": 3}),
    "ddim": (diffusers.DDIMScheduler, {"clip_sample": False}),
    "unipc": (diffusers.UniPCMultistepScheduler, {}),
    "lcm": (diffusers.LCMScheduler, {}),
}


def import_k_diffusion() -> tuple[Any, Any]:
    """Its samplers and its mapping of sigmas to timesteps, without the packages that only its training needs."""
    spec = importlib.util.find_spec("k_diffusion")
    assert spec is not None, "pip install --no-deps k-diffusion"
    sys.modules["k_diffusion"] = importlib.util.module_from_spec(spec)
    unused = [name for name in ("torchdiffeq", "torchvision", "torchvision.transforms") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(unused, mock.MagicMock()))
    modules = importlib.import_module("k_diffusion.sampling"), importlib.import_module("k_diffusion.external")
    for name in unused:
        del sys.modules[name]
    return modules


k_sampling, k_external = import_k_diffusion()
# Each class warns of the settings that belong to the others.
diffusers.logging.set_verbosity_error()


class KDiffusion(diffusers.EulerDiscreteScheduler):
    """Takes a step by running one of k-diffusion's loops again from the start, on the answers recorded so far."""

    def follow(self, loop: Callable[..., torch.Tensor]) -> None:
        self.loop = loop
        self.answers: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.noises: dict[float, torch.Tensor] = {}

    def step(
        self, output: torch.Tensor, timestep: torch.Tensor, sample: torch.Tensor, generator: Any, **_: Any
    ) -> tuple[torch.Tensor]:
        self.answers.append((sample, super().step(output, timestep, sample).pred_original_sample))
        answers = iter(self.answers)

        def denoise(x: torch.Tensor, _sigma: torch.Tensor) -> torch.Tensor:
            seen, denoised = next(answers)
            x.copy_(seen)  # Inpainting changes x between steps.
            return denoised

        def noise(sigma: torch.Tensor, _next: torch.Tensor) -> torch.Tensor:
            if sigma.item() not in self.noises:
                self.noises[sigma.item()] = torch.randn(sample.shape, generator=generator)
            return self.noises[sigma.item()]

        sigmas = self.sigmas[self.step_index - len(self.answers) : self.step_index + 1]
        # The third-order loop fails on a lone step to a clean image, which is Euler's in any sampler.
        if self.loop is k_sampling.sample_euler or sigmas[1] == 0:
            return (k_sampling.sample_euler(denoise, sample.clone(), sigmas, disable=True),)
        return (self.loop(denoise, sample.clone(), sigmas, disable=True, noise_sampler=noise),)


class BrownianPath:
    """Stands in for the Brownian tree: a path in falling sigma whose increments are a generator's successive draws."""

    def __init__(self, shape: tuple[int, ...], generator: torch.Generator) -> None:
        self.shape, self.generator = shape, generator
        self.origin = self.reached = math.nan
        self.travelled = torch.zeros(shape)

    def __call__(self, start: torch.Tensor, end: torch.Tensor) -> torch.Tensor:
        if start.item() != self.origin:
            self.origin = self.reached = start.item()
            self.travelled = torch.zeros(self.shape)
        self.travelled += math.sqrt(self.reached - end.item()) * torch.randn(self.shape, generator=self.generator)
        self.reached = end.item()
        return self.travelled / math.sqrt(self.origin - self.reached)


def foreign_levels(config: Config, schedule: str, steps: int) -> Any:
    """An Euler scheduler at the levels of a schedule that another class lacks."""
    euler = diffusers.EulerDiscreteScheduler.from_config(config)
    if schedule in CURVES:
        euler.set_timesteps(steps)
        return euler
    if schedule == "sgm-uniform":
        model = k_external.DiscreteSchedule(euler.sigmas[:-1].flip(0), quantize=False)
        sigmas = model.t_to_sigma(torch.linspace(len(model.sigmas) - 1, 0, steps + 1)).tolist()
    else:
        # NVIDIA's list ends at 0.029, where diffusers' has put the 0 that ends a run.
        known = np.log([*AysSchedules["StableDiffusionXLSigmas"][:-1], 0.029])
        sigmas = np.exp(np.interp(np.linspace(0, 1, steps + 1), np.linspace(0, 1, len(known)), known)).tolist()
    euler.set_timesteps(sigmas=[*sigmas[:-1], 0])
    return euler


def give_levels_to_lcm(lcm: Any, timesteps: torch.Tensor, sigmas: torch.Tensor) -> None:
    """The class looks its levels up by whole timesteps."""
    table = {t.item(): 1 / (1 + sigma.double() ** 2) for t, sigma in zip(timesteps, sigmas, strict=False)}
    lcm.alphas_cumprod = mock.MagicMock()
    lcm.alphas_cumprod.to.return_value = lcm.alphas_cumprod
    lcm.alphas_cumprod.__getitem__.side_effect = lambda t: table[t.item()]
    lcm.timesteps = timesteps


def give_levels(scheduler: Any, sampler: str, schedule: str, euler: Any) -> None:
    timesteps, sigmas = euler.timesteps, euler.sigmas
    if sampler == "dpm++sde":
        scheduler.register_to_config(use_karras_sigmas=True)
        with mock.patch.object(scheduler, "_convert_to_karras", return_value=sigmas[:-1].double().numpy()):
            scheduler.set_timesteps(len(timesteps))
    elif schedule == "ays" and isinstance(scheduler, MULTISTEP | diffusers.LCMScheduler):
        scheduler.set_timesteps(timesteps=timesteps.round().int().tolist())
    elif schedule == "ays" and sampler == "unipc":
        euler.set_timesteps(timesteps=timesteps.round().tolist())
        scheduler.timesteps, scheduler.sigmas = euler.timesteps, euler.sigmas
    elif sampler == "lcm":
        give_levels_to_lcm(scheduler, timesteps, sigmas)
    else:
        scheduler.timesteps, scheduler.sigmas = timesteps, sigmas


def make_scheduler(
    config: Config, sampler: str, schedule: str, steps: int, shape: tuple[int, ...], generator: torch.Generator
) -> Any:
    """A scheduler for one run on latents of `shape`. Its timesteps are set, and setting them again changes nothing."""
    if schedule in SPACINGS:
        config = config | {"timestep_spacing": schedule}
    config = config | {f"use_{curve}_sigmas": curve == schedule for curve in CURVES}
    kind, options = SAMPLERS[sampler]
    scheduler = kind.from_config(config | options)
    if sampler == "dpm++sde":  # The class has no zero terminal SNR.
        scheduler.alphas_cumprod = diffusers.EulerDiscreteScheduler.from_config(config).alphas_cumprod
    scheduler.set_timesteps(steps)

    lacks_curves = sampler in ("euler-a", "ddim", "lcm")
    foreign = schedule not in SPACINGS and (schedule not in CURVES or lacks_curves)
    if foreign:
        give_levels(scheduler, sampler, schedule, foreign_levels(config, schedule, steps))
    if sampler == "dpm++3m-sde" or (sampler == "ddim" and foreign):
        levels, scheduler = scheduler, KDiffusion.from_config(config)
        scheduler.follow(k_sampling.sample_euler if sampler == "ddim" else k_sampling.sample_dpmpp_3m_sde)
        scheduler.timesteps, scheduler.sigmas = levels.timesteps.float(), levels.sigmas
    if sampler == "dpm++sde":
        scheduler.noise_sampler = BrownianPath(shape, generator)
    scheduler.set_timesteps = lambda *_, **__: None
    return scheduler
