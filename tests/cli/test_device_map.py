"""A device map puts modules where it says, wherever it cuts, and leaves the picture unchanged."""

import json

import pytest
from checkpoints import outside_file
from pictures import CASES, QUICK

WRITTEN_IN_PYTHON = (
    "{'add_embedding': 1, 'decoder': 1, 'encoder': 1, 'conv_in': 1, 'conv_out': 1, 'post_quant_conv': 1, "
    "'text_model': 1, 'conv_norm_out': 1, 'quant_conv': 1, 'time_embedding': 1, 'text_projection': 1, "
    "'up_blocks': 2, 'mid_block': 2, 'down_blocks': 2,}"
)
BLOCK = "mid_block.attentions.0.transformer_blocks.0"


def assert_placed(plan, expected):
    """Reads the plan's map by accelerate's rule, that the longest dotted prefix wins."""

    def device_of(module):
        prefixes = [key for key in plan["device_map"] if key == "" or f"{module}.".startswith(f"{key}.")]
        return plan["device_map"][max(prefixes, key=len)]

    assert {module: device_of(module) for module in expected} == expected


def test_map_written_in_python(tandem, processor, assert_unchanged):
    case, options = CASES["one-step"], [processor.slices(3), "--device-map", WRITTEN_IN_PYTHON]
    placed = {"text_encoder": 1, "text_encoder_2": 1, "unet.conv_in": 1, "unet.mid_block": 2, "vae.decoder": 1}
    assert_placed(tandem.plan(case, *options), placed)
    drawing = tandem.draw(case, *options)
    assert drawing.groups == [[1, 2]]
    assert drawing.by_device("peak_bytes")[0] == 0
    assert_unchanged(drawing, case)


@pytest.mark.parametrize("component", ["unet.", ""], ids=["with-component", "without-component"])
def test_cut_inside_attention(tandem, processor, assert_unchanged, component):
    cuts = {"attn1.to_q": 1, "attn1.to_k": 0, "attn1.to_v": 1, "attn2.to_q": 0, "attn2.to_k": 1, "ff.net.2": 1}
    device_map = {"": 0} | {f"{component}{BLOCK}.{module}": device for module, device in cuts.items()}
    options = [processor.slices(2), "--device-map", json.dumps(device_map)]
    assert_placed(tandem.plan(QUICK, *options), {f"unet.{BLOCK}.{module}": device for module, device in cuts.items()})
    assert_unchanged(tandem.draw(QUICK, *options), QUICK)


def test_what_a_map_leaves_out_joins_its_neighbours(tandem, processor, assert_unchanged):
    options = [processor.slices(2), "--device-map", '{"unet.down_blocks": "cuda:1", "unet.up_blocks": 0}']
    placed = {"unet.conv_in": 1, "unet.down_blocks": 1, "unet.up_blocks": 0, "unet.conv_out": 0}
    assert_placed(tandem.plan(QUICK, *options), placed)
    assert_unchanged(tandem.draw(QUICK, *options), QUICK)


def test_map_in_a_file_saved_on_windows(tandem, processor, assert_unchanged):
    device_map = {"text_encoder": 1, "text_encoder_2": 0, "unet": 1, "vae": 0}
    (tandem.folder / "map.json").write_text(json.dumps(device_map, indent=2), encoding="utf-8-sig", newline="\r\n")
    options = [processor.slices(2), "--device-map=map.json"]
    assert tandem.plan(QUICK, *options)["device_map"] == device_map
    assert_unchanged(tandem.draw(QUICK, *options), QUICK)


def test_weights_kept_in_ram_and_on_disk_stream(tandem, processor, assert_unchanged):
    device_map = {"": 0, "text_encoder_2": "disk", "unet.mid_block": "cpu", "unet.up_blocks": 1}
    device_map |= {"unet.up_blocks.1": "disk", "vae": "cpu"}
    options = [processor.slices(2), "--device-map", json.dumps(device_map)]
    assert_placed(tandem.plan(QUICK, *options), {"unet.mid_block": "cpu", "unet.up_blocks.1": "disk", "vae": "cpu"})
    drawing = tandem.draw(QUICK, *options)
    assert all(streamed > 0 for streamed in drawing.by_device("streamed_bytes_per_step"))
    assert_unchanged(drawing, QUICK)


@pytest.mark.parametrize(("name", "mode"), [("auto", "auto"), ("balanced", "shard")])
def test_name_stands_for_a_mode(tandem, processor, assert_unchanged, name, mode):
    options = [processor.slices(2), f"--device-map={name}"]
    named, moded = tandem.plan(QUICK, *options), tandem.plan(QUICK, processor.slices(2), f"--mode={mode}")
    assert (named["groups"], named["device_map"]) == (moded["groups"], moded["device_map"])
    assert_unchanged(tandem.draw(QUICK, *options), QUICK)


def test_balanced_low_0_spares_the_first_device(tandem, processor, assert_unchanged):
    drawing = tandem.draw(QUICK, processor.slices(3), "--device-map=balanced_low_0")
    first, *others = drawing.by_device("resident_weight_bytes")
    assert first < min(others)
    assert_unchanged(drawing, QUICK)


def test_sequential_fills_devices_in_order(tandem, processor, assert_unchanged):
    options = [processor.slices(2), "--device-map=sequential"]
    roomy = tandem.plan(QUICK, *options)
    assert set(roomy["device_map"].values()) == {0}

    first = roomy["devices"][0]
    options.append(f"--max-memory=0={first['planned_bytes'] - first['resident_weight_bytes'] // 3}")
    devices = list(tandem.plan(QUICK, *options)["device_map"].values())
    assert (devices[0], devices[-1]) == (0, 1)
    assert_unchanged(tandem.draw(QUICK, *options), QUICK)


def test_printed_map_can_be_fed_back(tandem, processor, assert_unchanged):
    printed = tandem.plan(QUICK, processor.slices(3), "--mode=shard")["device_map"]
    options = [processor.slices(3), "--device-map", json.dumps(printed)]
    assert set(printed.values()) == {0, 1, 2}
    assert tandem.plan(QUICK, *options)["device_map"] == printed
    assert_unchanged(tandem.draw(QUICK, *options), QUICK)


@pytest.mark.parametrize("whole", [False, True], ids=["its map", "the whole plan"])
@pytest.mark.parametrize(
    "options",
    [["2x3060"], ["2x3060", "--count=8"], ["4x3060", "--count=2"], ["rtx4090,rtx3060", "--count=8"]],
    ids=" ".join,
)
def test_a_saved_plan_gives_that_plan_again(tandem, options, whole):
    options = [*options, "--model", outside_file("sdxl-base")]
    saved = tandem.json("plan", "--hardware", *options)
    (tandem.folder / "saved.json").write_text(json.dumps(saved if whole else saved["device_map"]))
    again = tandem.json("plan", "--hardware", *options, "--device-map=saved.json")
    for key in ("groups", "strategy", "device_map", "seconds_per_image"):
        assert again[key] == saved[key]
