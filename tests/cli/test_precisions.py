"""The 8-bit precisions: what they cost in quality, what they save, and that any placement can have them."""

import json
import statistics

import pytest
from pictures import CASES, QUICK, assert_near, decibels
from program import BAD_INPUT

EIGHT = [CASES[f"eight-{i}"] for i in range(8)]
LEAST_MEDIAN_DB = {"fp8": 46, "int8": 51}
# For the one seed of QUICK, which loses more than most.
LEAST_DB = {"fp8": 35, "int8": 45}


@pytest.mark.parametrize("precision", LEAST_MEDIAN_DB)
def test_the_median_of_eight_seeds_is_near_diffusers(tandem, processor, precision):
    tandem.needs_precision(precision, processor)
    drawing = tandem.draw(EIGHT[0], processor.single, "--count=8", f"--precision={precision}")
    figures = [decibels(picture, case.reference()) for picture, case in zip(drawing.pictures, EIGHT, strict=True)]
    print(f"{precision}: median {statistics.median(figures):.1f} dB of", *(f"{db:.1f}" for db in figures))
    assert statistics.median(figures) >= LEAST_MEDIAN_DB[precision]


@pytest.mark.parametrize("precision", LEAST_DB)
def test_shards_rows_and_streams(tandem, processor, precision):
    tandem.needs_precision(precision, processor)
    case = QUICK.but(precision=precision)
    one, two = processor.slices(1), processor.slices(2)
    least = f"--max-memory={tandem.minimum_bytes(case, one)}"
    for options in ([two, "--mode=shard"], [two, "--mode=rows"], [one, least]):
        assert_near(tandem.draw(case, *options).picture, QUICK.reference(), LEAST_DB[precision], precision)


def plan(tandem, card, *options):
    return tandem.json("plan", "--model=miniature", f"--hardware={card}", *options)


def test_int8_holds_fewer_bytes_on_any_card(tandem, model):
    # At SDXL's widths. The miniature's rows are shorter than the cache line that holds a row's scale.
    for file in model.glob("*/*.safetensors"):
        file.unlink()
    config = model / "unet/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"block_out_channels": [320, 640, 1280]}))
    options = ["plan", f"--model={model}", "--hardware=t4"]
    wide, narrow = (tandem.json(*options, f"--precision={each}")["devices"][0] for each in ("fp16", "int8"))
    assert narrow["resident_weight_bytes"] < 0.6 * wide["resident_weight_bytes"]


@pytest.mark.parametrize("precision", LEAST_DB)
def test_plans_alike_without_the_weights(tandem, model, precision):
    options = ["plan", f"--model={model}", "--hardware=rtx4090", f"--precision={precision}"]
    whole = tandem.json(*options)["devices"][0]["resident_weight_bytes"]
    for file in model.glob("*/*.safetensors"):
        file.unlink()
    assert tandem.json(*options)["devices"][0]["resident_weight_bytes"] == whole


def test_fp8_names_the_card_that_lacks_it(tandem):
    assert plan(tandem, "rtx4090", "--precision=FP8")["fits"]
    options = ["--model=miniature", "--hardware=rtx4090,rtx3060", "--precision=fp8"]
    message = tandem.run("plan", *options, status=BAD_INPUT).stderr
    assert "device 1 (RTX 3060)" in message
    assert "int8" in message
