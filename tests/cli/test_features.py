"""Each adapter, editing mode and piece of prompt syntax draws what diffusers draws, under every placement."""

import json

import pytest
from features import LISTED

# Every feature, in the form that has the most to move between devices.
PLACED = [
    "img2img-euler-a",
    "inpaint-dpm",
    "inpaint-nine",
    "hires",
    "refiner",
    "vae-img2img",
    "controlnet-two",
    "union",
    "ip-both",
    "instantid",
    "break",
    "clip-skip",
    "rescale",
    "embedding-negative",
]
MAPS = {
    "inpaint": {"": 0, "vae.encoder": 1, "unet.up_blocks": 1, "unet.conv_out": 1},
    "inpaint-nine": {"": 1, "vae": 0, "unet.conv_in": 0},
    "controlnet": {"": 0, "controlnet": 1},
    "controlnet-inpaint": {"": 0, "down_blocks": 1, "encoder": 1, "mid_block": "cpu"},
}


@pytest.mark.parametrize("name", LISTED)
def test_alone(processor, alone, features, name):
    features[name].assert_drawn(alone(processor, features[name]), processor)


@pytest.mark.parametrize("name", PLACED)
def test_sharded(tandem, processor, features, name):
    drawing = tandem.draw(features[name], processor.slices(2), "--mode=shard")
    assert drawing.groups == [[0, 1]]
    assert all(drawing.by_device("resident_weight_bytes"))
    features[name].assert_drawn(drawing.picture, processor)


@pytest.mark.parametrize("name", PLACED)
def test_by_rows(tandem, processor, features, name):
    drawing = tandem.draw(features[name], processor.slices(3), "--mode=rows")
    assert drawing.meshes == [{"cfg": 1, "rows": 3, "stages": 1}]
    features[name].assert_drawn(drawing.picture, processor)


@pytest.mark.parametrize("name", PLACED)
def test_streamed(tandem, processor, features, name):
    case, device = features[name], processor.slices(1)
    drawing = tandem.draw(case, device, f"--max-memory={tandem.minimum_bytes(case, device)}")
    assert all(drawing.by_device("streamed_bytes_per_step"))
    case.assert_drawn(drawing.picture, processor)


@pytest.mark.parametrize("name", MAPS)
def test_under_a_device_map(tandem, processor, features, name):
    drawing = tandem.draw(features[name], processor.slices(2), "--device-map", json.dumps(MAPS[name]))
    assert drawing.groups == [[0, 1]]
    features[name].assert_drawn(drawing.picture, processor)


def test_queued_images_keep_their_own_features(tandem, processor, features):
    names = ["controlnet", "controlnet-canny", "inpaint", "embedding", "vae", "ip", "ip-other-image", "controlnet"]
    cases = [features[name] for name in names]
    lines = [json.dumps({"prompt": case.prompt} | one_of_each(case.options)) for case in cases]
    (tandem.folder / "prompts.jsonl").write_text("\n".join(lines))
    drawing = tandem.generate("--prompts=prompts.jsonl", "--model=miniature", processor.slices(2), "--mode=shard")
    for picture, case in zip(drawing.pictures, cases, strict=True):
        case.assert_drawn(picture, processor)


def one_of_each(options):
    return {name: value[0] if isinstance(value, list) else value for name, value in options.items()}
