"""Write tests/data/schedules.json: the coefficients that diffusers' Euler schedulers apply, found by calling `step`.

python tools/references/schedules.py
"""

import json
from typing import Any
from unittest import mock

import torch
from diffusers import EulerAncestralDiscreteScheduler, EulerDiscreteScheduler
from diffusers.schedulers import scheduling_euler_ancestral_discrete
from folders import DATA

type Config = dict[str, Any]

BASE: Config = {
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "scaled_linear",
    "steps_offset": 1,
    "timestep_spacing": "leading",
}
VELOCITY = BASE | {"prediction_type": "v_prediction"}
ZERO_SNR = VELOCITY | {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}
TRAINED: Config = {"num_train_timesteps": 12, "trained_betas": [i / 50 for i in range(1, 13)]}
SCHEDULES = ["leading", "trailing", "linspace", "karras", "exponential"]

CASES: list[tuple[Config, str, str, int]] = [
    (BASE, "euler", "leading", 30),
    *((BASE, sampler, schedule, 7) for sampler in ("euler", "euler-a") for schedule in SCHEDULES),
    *((BASE, "euler", schedule, 1) for schedule in SCHEDULES),
    (BASE, "euler-a", "trailing", 1),
    (VELOCITY, "euler", "leading", 5),
    (VELOCITY, "euler-a", "linspace", 5),
    (ZERO_SNR, "euler", "trailing", 8),
    (ZERO_SNR, "euler-a", "trailing", 8),
    (ZERO_SNR, "euler", "karras", 8),
    ({}, "euler", "linspace", 5),
    ({"beta_schedule": "squaredcos_cap_v2"}, "euler", "leading", 5),
    (TRAINED, "euler-a", "trailing", 5),
    (BASE | {"final_sigmas_type": "sigma_min"}, "euler", "leading", 3),
    (BASE | {"final_sigmas_type": "sigma_min"}, "euler-a", "leading", 3),
    (BASE | {"sigma_min": 0.002, "sigma_max": 20.0}, "euler", "karras", 3),
    (BASE | {"timestep_spacing": "linspace"}, "euler", "exponential", 4),
]


def make_scheduler(config: Config, sampler: str, schedule: str, steps: int) -> Any:
    spaced = schedule not in ("karras", "exponential")
    config = config | ({"timestep_spacing": schedule} if spaced else {f"use_{schedule}_sigmas": True})
    euler = EulerDiscreteScheduler.from_config(config)
    euler.set_timesteps(steps)
    if sampler == "euler":
        return euler
    ancestral = EulerAncestralDiscreteScheduler.from_config(config)
    ancestral.set_timesteps(steps)
    if not spaced:
        ancestral.sigmas, ancestral.timesteps = euler.sigmas, euler.timesteps
    return ancestral


def short(value: torch.Tensor) -> float:
    return float(f"{value.item():.9g}")


def record(config: Config, sampler: str, schedule: str, steps: int) -> Config:
    scheduler = make_scheduler(config, sampler, schedule, steps)
    # A step is linear in these three, so unit vectors bring out its coefficients.
    sample, output, noise = torch.eye(3)
    rows = []
    with mock.patch.object(scheduling_euler_ancestral_discrete, "randn_tensor", return_value=noise):
        for timestep in scheduler.timesteps:
            input_scale = scheduler.scale_model_input(sample, timestep)[0]
            coefficients = scheduler.step(output, timestep, sample).prev_sample
            rows.append([short(value) for value in (timestep, input_scale, *coefficients)])
    initial_scale = short(scheduler.init_noise_sigma)
    return {"config": config, "sampler": sampler, "schedule": schedule, "initial_scale": initial_scale, "steps": rows}


def trailing_sums(most_steps: int) -> list[int]:
    """The sum of the timesteps for each count of steps. For some, diffusers appends a stray one, left out here."""
    scheduler = EulerDiscreteScheduler(timestep_spacing="trailing")
    sums = []
    for steps in range(1, most_steps + 1):
        scheduler.set_timesteps(steps)
        sums.append(int(scheduler.timesteps[:steps].sum()))
    return sums


def main() -> None:
    cases = ",\n".join(json.dumps(record(*case)) for case in CASES)
    (DATA / "schedules.json").write_text(f'{{"cases": [\n{cases}\n],\n"trailing_sums": {trailing_sums(250)}}}\n')


if __name__ == "__main__":
    main()
