"""One device draws what diffusers draws in fp32. `pytest -rP` shows how closely."""

import pytest
from checkpoints import edit_config
from pictures import CASES, assert_near

# The usual request, odd sides, and another architecture.
FEW = ["default", "wide", "second"]
POISED = [name for name, case in CASES.items() if case.needs_fp32]


@pytest.mark.parametrize("name", [name for name in CASES if name not in POISED])
def test_picture_matches_diffusers(processor, alone, model, name):
    case = CASES[name]
    if case.scheduler_config:
        edit_config(model / "scheduler/scheduler_config.json", case.scheduler_config)
        case = case.but(model=model)
    processor.assert_matches_diffusers(alone(processor, case), case)


@pytest.mark.parametrize("name", POISED)
def test_seeds_that_magnify_any_error_match_in_fp32(tandem, processor, name):
    picture = tandem.draw(CASES[name], processor.single, "--precision=fp32").picture
    assert_near(picture, CASES[name].reference(), 60, f"{name} in fp32")


@pytest.mark.parametrize("name", FEW)
def test_fp32_is_as_exact_as_without_a_gpu(tandem, gpu, name):
    picture = tandem.draw(CASES[name], gpu.single, "--precision=fp32").picture
    assert_near(picture, CASES[name].reference(), 60, f"{name} in fp32")


@pytest.mark.parametrize("name", FEW)
@pytest.mark.parametrize("generation", ["75", "86", "89"])
def test_each_generation_matches_diffusers_with_its_own_kernels(tandem, gpu, generation, name):
    drawing = tandem.with_environment(TANDEM_CUDA_AS=generation).draw(CASES[name], gpu.single)
    gpu.assert_matches_diffusers(drawing.picture, CASES[name])
    (kernels,) = drawing.by_device("kernels")
    assert any(kernel.startswith("mma-") for kernel in kernels)
    assert not any(kernel.startswith("hopper") for kernel in kernels)


@pytest.mark.parametrize("name", FEW)
def test_fp16_sums_match_diffusers(tandem, gpu, name):
    """A GeForce card's tuner chooses these, and an H100's has no reason to."""
    kernel = "mma-128x128-fp16-sums"
    drawing = tandem.with_environment(TANDEM_CUDA_KERNEL=kernel).draw(CASES[name], gpu.single)
    gpu.assert_matches_diffusers(drawing.picture, CASES[name])
    assert kernel in drawing.by_device("kernels")[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"TANDEM_CUDA_AS": "3060"}, "expected 75, 86, 89 or 120"),
        ({"TANDEM_CUDA_KERNEL": "ampere"}, "has only"),
        ({"TANDEM_CUDA_AS": "75", "TANDEM_CUDA_KERNEL": "few-keys"}, "has only"),
        ({"TANDEM_CUDA_WITHOUT": "bf16"}, "TANDEM_CUDA_AS"),
    ],
)
def test_an_unknown_or_unsuited_switch_is_an_error(tandem, gpu, settings, message):
    assert message in tandem.with_environment(**settings).error(*CASES["one-step"].arguments(), gpu.single)


def test_bf16_draws_the_same_scene(tandem, gpu):
    # bf16 has three bits fewer than fp16, and 30 steps compound the difference.
    tandem.needs_precision("bf16", gpu)
    picture = tandem.draw(CASES["default"], gpu.single, "--precision=bf16").picture
    assert_near(picture, CASES["default"].reference(), 25, "default in bf16")
