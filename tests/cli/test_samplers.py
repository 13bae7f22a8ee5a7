"""Each sampler and each schedule draws what diffusers draws, under any placement."""

import json
from dataclasses import replace

import numpy as np
import pytest
from checkpoints import DATA, edit_config
from pictures import TINY, Case, read_picture


class SamplerCase(Case):
    def reference(self):
        return read_picture(DATA / "samplers" / f"{self.name}.png")


CASES = {case["name"]: SamplerCase(**case) for case in json.loads((DATA / "samplers/cases.json").read_bytes())}
# The most history with fresh noise, and two turns for a step.
WITH_HISTORY = ["dpm++3m-sde", "dpm++sde"]


def unscheduled(case):
    return replace(case, options={name: value for name, value in case.options.items() if name != "schedule"})


@pytest.mark.parametrize("name", CASES)
def test_sampler_matches_diffusers(processor, alone, name):
    processor.assert_matches_diffusers(alone(processor, CASES[name]), CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_plain_euler_draws_another_picture(processor, alone, name):
    case = CASES[name]
    euler = case.but(schedule="leading") if name == "euler" else case.but(sampler="euler")
    # That is 30 dB.
    assert np.sqrt(np.mean((alone(processor, euler) - case.reference()) ** 2)) > 8


@pytest.mark.parametrize("name", WITH_HISTORY)
def test_shards_keep_each_images_history(tandem, processor, alone, name):
    case = CASES[name]
    drawing = tandem.draw(case.but(seed=case.options["seed"] - 1), processor.slices(2), "--mode=shard", "--count=2")
    assert drawing.groups == [[0, 1]] * 2
    processor.assert_matches_diffusers(drawing.pictures[1], case)
    processor.assert_plans_agree(drawing.pictures[1], alone(processor, case))


@pytest.mark.parametrize("name", WITH_HISTORY)
def test_history_survives_streaming(tandem, processor, assert_unchanged, name):
    case, device = CASES[name], processor.slices(1)
    drawing = tandem.draw(case, device, f"--max-memory={tandem.minimum_bytes(case, device)}")
    assert sum(drawing.by_device("streamed_bytes_per_step")) > 0
    assert_unchanged(drawing, case)


def test_an_old_a1111_name_gives_the_schedule_too(tandem, processor):
    case = CASES["dpm++2m"]
    drawing = tandem.draw(unscheduled(case).but(sampler="DPM++ 2M Karras"), processor.single)
    processor.assert_matches_diffusers(drawing.picture, case)


def test_a_model_brings_its_own_sampler(tandem, processor, model):
    case = CASES["dpm++2m"]
    settings = {"_class_name": "DPMSolverMultistepScheduler", "use_karras_sigmas": True}
    edit_config(model / "scheduler/scheduler_config.json", settings)
    drawing = tandem.draw(unscheduled(case).but(model=model, sampler="automatic"), processor.single)
    processor.assert_matches_diffusers(drawing.picture, case)


def test_a_setting_that_cannot_be_followed_stops_only_its_sampler(tandem, model):
    edit_config(model / "scheduler/scheduler_config.json", {"clip_sample": True})
    case = TINY.but(model=model)
    assert "'clip_sample' is true" in tandem.error(*case.but(sampler="ddim").arguments(), "--devices=cpu")
    assert tandem.draw(case.but(sampler="unipc"), "--devices=cpu").picture.shape == (64, 64, 3)
