"""Caps hold, a refusal says what would fit, and streaming and bands leave the picture unchanged."""

import mmap
import re

import pytest
from pictures import CASES, QUICK
from program import DOES_NOT_FIT

# 65 rows of latents, which divide evenly into neither bands nor the UNet's levels.
ODD = QUICK.but(size="512x520", steps=2)


def streams(drawing):
    return sum(drawing.by_device("streamed_bytes_per_step")) > 0


@pytest.mark.parametrize("devices", [1, 2])
def test_the_minimum_fits_and_less_does_not(tandem, processor, assert_unchanged, devices):
    options = [processor.slices(devices), "--mode=shard"]
    minimum = tandem.minimum_bytes(QUICK, *options)
    for cap in (minimum - 1, minimum - mmap.PAGESIZE):
        refusal = tandem.plan(QUICK, *options, f"--max-memory={cap}", status=DOES_NOT_FIT)
        assert (refusal["fits"], refusal["minimum_bytes"]) == (False, minimum)
        assert "does not fit" in tandem.error(*QUICK.arguments(), *options, f"--max-memory={cap}", status=DOES_NOT_FIT)

    drawing = tandem.draw(QUICK, *options, f"--max-memory={minimum}")
    assert drawing.by_device("limit_bytes") == [minimum] * devices
    assert_unchanged(drawing, QUICK)


def test_a_refusal_names_a_cap_and_a_size_that_fit(tandem, processor):
    device, large = processor.slices(1), QUICK.but(size="2048x2048")
    cap = f"--max-memory={tandem.minimum_bytes(ODD, device)}"
    message = tandem.error(*large.arguments(), device, cap, status=DOES_NOT_FIT)
    least_cap = re.search(r"at least (\w+)", message)[1]
    largest_size = re.search(r"largest size that fits is (\w+)", message)[1]
    assert tandem.plan(large, device, f"--max-memory={least_cap}")["fits"]
    assert tandem.plan(large.but(size=largest_size), device, cap)["fits"]


@pytest.mark.parametrize("devices", [1, 2])
def test_streaming_and_bands_at_an_odd_size(tandem, processor, alone, devices):
    options = [processor.slices(devices), "--mode=shard"]
    drawing = tandem.draw(ODD, *options, f"--max-memory={tandem.minimum_bytes(ODD, *options)}")
    assert streams(drawing)
    assert "in bands" in drawing.log
    processor.assert_plans_agree(drawing.picture, alone(processor, ODD))


def test_unequal_caps_hold(tandem, processor, assert_unchanged):
    options = [processor.slices(2), "--mode=shard"]
    small = tandem.minimum_bytes(QUICK, *options)
    drawing = tandem.draw(QUICK, *options, f"--max-memory=0={2 * small},1={small}")
    assert drawing.by_device("limit_bytes") == [2 * small, small]
    assert_unchanged(drawing, QUICK)


def test_a_refusal_names_a_host_cap_that_fits(tandem, processor):
    device = processor.slices(1)
    cap = f"--max-memory=0={tandem.minimum_bytes(QUICK, device)}"
    message = tandem.error(*QUICK.arguments(), device, f"{cap},cpu=1KiB", status=DOES_NOT_FIT)
    least_host_cap = re.search(r"(\w+) of host memory", message)[1]
    assert tandem.plan(QUICK, device, f"{cap},cpu={least_host_cap}")["fits"]


def test_past_the_host_cap_weights_stream_from_disk(tandem, processor, assert_unchanged):
    device, host_cap = processor.slices(1), "cpu=1MiB"
    refusal = tandem.plan(QUICK, device, f"--max-memory=0=1KiB,{host_cap}", status=DOES_NOT_FIT)
    caps = f"--max-memory=0={refusal['minimum_bytes']},{host_cap}"
    drawing = tandem.draw(QUICK, device, caps, "--offload-folder=offload")
    assert streams(drawing)
    assert "disk" in drawing.log
    assert list((tandem.folder / "offload").iterdir()) == []
    assert_unchanged(drawing, QUICK)


def test_shards_stream_without_pinned_memory(tandem, gpu, alone):
    case, device_map = CASES["tall"], '{"": 0, "unet.mid_block": "cpu", "unet.up_blocks": 1}'
    unpinned = tandem.with_environment(TANDEM_CUDA_WITHOUT="pinning")
    drawing = unpinned.draw(case, gpu.slices(2), "--device-map", device_map)
    assert streams(drawing)
    gpu.assert_matches_diffusers(drawing.picture, case)
    gpu.assert_plans_agree(drawing.picture, alone(gpu, case))
