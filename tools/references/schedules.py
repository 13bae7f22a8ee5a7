"""Write tests/data/schedules.json: whole runs of each reference scheduler on a toy model, in the pipelines' own way.

python tools/references/schedules.py
"""

import inspect
import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from diffusers import EulerDiscreteScheduler, StableDiffusionXLInpaintPipeline
from diffusers.schedulers import AysSchedules
from folders import DATA
from schedulers import SAMPLERS, SCHEDULES, Config, make_scheduler

SHAPE = (1, 1, 1, 3)
IMAGE = torch.tensor([0.7, -0.4, 1.1]).reshape(SHAPE)
BASE: Config = {
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "scaled_linear",
    "set_alpha_to_one": False,
    "steps_offset": 1,
    "timestep_spacing": "leading",
}
VELOCITY: Config = {"prediction_type": "v_prediction"}
ZERO_SNR = VELOCITY | {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}
SIGMA_MIN: Config = {"final_sigmas_type": "sigma_min"}
RANGE: Config = {"sigma_min": 0.05, "sigma_max": 10.0}
COSINE: Config = {"beta_schedule": "squaredcos_cap_v2"}
LINEAR: Config = {"beta_schedule": "linear", "beta_start": 0.0001, "beta_end": 0.02}
TRAINED: Config = {"num_train_timesteps": 12, "trained_betas": [i / 50 for i in range(1, 13)]}
SECOND_ORDER = ["dpm++2m", "dpm++2m-sde", "unipc"]


@dataclass
class Case:
    sampler: str
    schedule: str
    steps: int
    changes: Config = field(default_factory=dict)
    # A late start is from IMAGE, whose first value is kept as in inpainting.
    begin: int = 0
    # Stop where a refiner would take over.
    fraction: float | None = None


def cases_of(sampler: str) -> list[Case]:
    return [
        *(Case(sampler, schedule, 7) for schedule in SCHEDULES),
        *(Case(sampler, schedule, steps) for schedule in ("trailing", "karras") for steps in (1, 2)),
        Case(sampler, "leading", 30),
        Case(sampler, "karras", 35),
        Case(sampler, "ays", 10),
        Case(sampler, "leading", 9, begin=4),
        Case(sampler, "karras", 9, begin=3),
        Case(sampler, "linspace", 4, begin=3),
        *(Case(sampler, "leading", 10, fraction=fraction) for fraction in (0.62, 0.67, 0.8)),
        Case(sampler, "karras", 10, begin=2, fraction=0.8),
        Case(sampler, "linspace", 6, VELOCITY),
        *(Case(sampler, schedule, 8, ZERO_SNR) for schedule in ("trailing", "karras")),
    ]


CASES = [
    *(case for sampler in SAMPLERS for case in cases_of(sampler)),
    *(Case("euler", schedule, 1) for schedule in SCHEDULES),
    *(Case(sampler, "leading", 4, SIGMA_MIN) for sampler in ("euler", "euler-a", *SECOND_ORDER)),
    *(Case(sampler, "leading", 16, SIGMA_MIN) for sampler in SECOND_ORDER),
    *(Case(sampler, "trailing", 4, SIGMA_MIN | {"lower_order_final": False}) for sampler in SECOND_ORDER),
    *(Case(sampler, "karras", 4, SIGMA_MIN | RANGE) for sampler in ("euler", "dpm++sde", *SECOND_ORDER)),
    *(Case(sampler, "leading", 6, {"solver_type": "heun"}) for sampler in SECOND_ORDER),
    *(Case(sampler, "leading", 6, SIGMA_MIN | {"solver_type": "bh1"}) for sampler in SECOND_ORDER),
    *(Case(sampler, "karras", 5, VELOCITY | COSINE | RANGE) for sampler in ("dpm++2m", "unipc")),
    Case("dpm++2m", "leading", 16, SIGMA_MIN | {"euler_at_final": True}),
    Case("dpm++2m", "exponential", 30),
    Case("dpm++sde", "exponential", 4, RANGE),
    Case("ddim", "leading", 4, {"set_alpha_to_one": True}),
    Case("lcm", "leading", 4, {"original_inference_steps": 30, "timestep_scaling": 0.01}),
    Case("euler", "linspace", 5, VELOCITY | LINEAR),
    Case("euler", "leading", 5, COSINE),
    Case("euler-a", "trailing", 5, TRAINED),
    Case("euler", "exponential", 4, {"timestep_spacing": "linspace"}),
]


def toy_model(x: torch.Tensor, timestep: torch.Tensor, velocity: bool) -> torch.Tensor:
    """Like a real model, it answers mostly x as the noise at a high timestep, and little of x as the velocity."""
    x, time = x.double(), timestep.item() / 1000
    bend = torch.sin(x.roll(-1, -1) + 3 * time)
    return (0.6 * bend if velocity else time * x + 0.4 * (1.1 - time) * bend).float()


def short(values: torch.Tensor) -> list[float]:
    return [float(f"{value:.8g}") for value in values.flatten().tolist()]


def timesteps_of(case: Case, scheduler: Any) -> torch.Tensor:
    pipeline = SimpleNamespace(scheduler=scheduler)
    choose = StableDiffusionXLInpaintPipeline.get_timesteps
    left_out = 0 if case.fraction is None else len(choose(pipeline, case.steps, 1, "cpu", case.fraction)[0])
    timesteps, _ = choose(pipeline, case.steps, (case.steps - case.begin + 0.5) / case.steps, "cpu")
    return timesteps[: len(timesteps) - left_out]


def precision_for(case: Case, scheduler: Any) -> AbstractContextManager[Any]:
    """Euler's first step from zero SNR subtracts numbers near 4096, so in float32 it keeps only four digits."""
    if case.changes != ZERO_SNR or not case.sampler.startswith("euler"):
        return nullcontext()
    scheduler.sigmas = scheduler.sigmas.double()
    return mock.patch.object(torch, "float32", torch.float64)


def record(case: Case) -> Config:
    generator = torch.Generator().manual_seed(0)
    scheduler = make_scheduler(BASE | case.changes, case.sampler, case.schedule, case.steps, SHAPE, generator)
    timesteps = timesteps_of(case, scheduler)
    options = {"generator": generator} if "generator" in inspect.signature(scheduler.step).parameters else {}
    noise = torch.randn(SHAPE, generator=generator)
    x = scheduler.add_noise(IMAGE, noise, timesteps[:1]) if case.begin else noise * scheduler.init_noise_sigma
    turns = []
    for i, timestep in enumerate(timesteps):
        seen = scheduler.scale_model_input(x, timestep)
        turns.append(short(timestep) + short(seen))
        output = toy_model(seen, timestep, "prediction_type" in case.changes)
        with precision_for(case, scheduler):
            x = scheduler.step(output, timestep, x, **options, return_dict=False)[0].float()
        if case.begin and i + 1 < len(timesteps):
            x[..., 0] = scheduler.add_noise(IMAGE, noise, timesteps[i + 1 : i + 2])[..., 0]
    next_draw = short(torch.randn(SHAPE, generator=generator))
    return asdict(case) | {"turns": turns, "result": short(x), "next_draw": next_draw}


def trailing_sums(most_steps: int) -> list[int]:
    """The sum of the timesteps for each count of steps. For some, diffusers appends a stray one, left out here."""
    scheduler = EulerDiscreteScheduler(timestep_spacing="trailing")
    sums = []
    for steps in range(1, most_steps + 1):
        scheduler.set_timesteps(steps)
        sums.append(int(scheduler.timesteps[:steps].sum()))
    return sums


def main() -> None:
    generator = torch.Generator().manual_seed(0)
    shared = {
        "config": BASE,
        "image": short(IMAGE),
        "draws": [short(torch.randn(SHAPE, generator=generator)) for _ in range(72)],
        "trailing_sums": trailing_sums(250),
        "ays_timesteps": AysSchedules["StableDiffusionXLTimesteps"],
    }
    cases = ",\n".join(json.dumps(record(case), separators=(",", ":")) for case in CASES)
    (DATA / "schedules.json").write_text(f'{json.dumps(shared)[:-1]},\n"cases": [\n{cases}\n]}}\n')


if __name__ == "__main__":
    main()
