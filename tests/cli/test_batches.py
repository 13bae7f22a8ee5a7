"""Files of prompts whose lines differ in their pictures, adapters and models."""

import json
import resource

import pytest
from checkpoints import MINIATURE
from features import INPUTS
from pictures import TINY
from program import CPU, DOES_NOT_FIT

PHOTO = str(INPUTS / "photo.png")


@pytest.fixture
def batch(tandem):
    """Writes the lines, and gives the options that draw them."""

    def write(*lines):
        (tandem.folder / "p.jsonl").write_text("\n".join(json.dumps({"prompt": "a"} | line) for line in lines))
        return ["--prompts=p.jsonl", "--model=miniature", *TINY.flags()]

    return write


def test_a_line_completes_the_command_line(tandem, batch, adapters):
    options = [f"--controlnet={adapters / 'controlnet'}", "--strength=1", CPU.single]
    alone = tandem.draw(TINY, f"--image={PHOTO}", *options).picture
    assert (tandem.generate(*batch({"prompt": TINY.prompt, "image": PHOTO}), *options).picture == alone).all()


def test_an_error_that_needs_the_model_names_its_line(tandem, batch):
    assert tandem.error(*batch({}, {"image": PHOTO, "strength": 0.1})).startswith("p.jsonl:2: strength 0.1")


def test_the_least_cap_for_mixed_replicas_is_enough(tandem, batch, adapters):
    heavy = {"controlnet": [{"name": str(adapters / "controlnet"), "image": PHOTO}] * 4, "size": "184x192"}
    options = [*batch({"size": "192x192"}, heavy), CPU.slices(2), "--mode=replicate"]
    least = tandem.json("plan", *options, "--max-memory=1KiB", status=DOES_NOT_FIT)["minimum_bytes"]
    assert tandem.json("plan", *options, f"--max-memory={least}")["fits"]
    assert tandem.json("plan", *options, f"--max-memory=0={least - 1}")["fits"]


def test_models_that_take_turns_are_each_opened_once(tandem, batch):
    for number in range(6):
        (tandem.folder / f"m{number}").symlink_to(MINIATURE)
    options = batch(*({"model": f"m{number % 6}"} for number in range(120)))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert tandem.json("plan", *options, CPU.single)["fits"]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_map_that_was_printed_for_adapters_is_taken_back(tandem, batch, adapters):
    control = {"name": str(adapters / "union"), "image": PHOTO, "type": "depth"}
    options = [*batch({"controlnet": [control] * 2}), CPU.slices(4)]
    printed = tandem.json("plan", *options, "--mode=shard")["device_map"] | {"controlnet_2.add_time_proj": 0}
    assert tandem.json("plan", *options, f"--device-map={json.dumps(printed)}")["fits"]
