"""The commands that draw nothing for the user: --help, devices, plan and bench."""

import re
import shlex

import pytest
from checkpoints import outside_file
from pictures import QUICK, TINY
from program import BAD_INPUT, CPU, DOES_NOT_FIT

GIB = 2**30


@pytest.fixture
def sdxl():
    return f"--model={outside_file('sdxl-base')}"


@pytest.fixture
def configs(model):
    for file in list(model.glob("*/*.safetensors")):
        file.unlink()
    return QUICK.but(model=model)


def test_help_lists_the_commands(tandem):
    text = tandem.run("--help").stdout
    for command in ("generate", "plan", "devices", "bench"):
        assert re.search(rf"^ +{command} ", text, re.MULTILINE)
    assert "generate" in tandem.run(status=BAD_INPUT).stderr


@pytest.mark.parametrize("command", ["generate", "plan"])
def test_help_has_examples_that_can_be_pasted(tandem, command):
    examples = tandem.run(command, "--help").stdout.partition("Examples:\n")[2].partition("\n\n")[0].splitlines()
    assert len(examples) >= 3
    for example in examples:
        assert shlex.split(example)[:2] == ["tandem", command]


def test_devices_as_json(tandem, processor):
    devices = tandem.json("devices", processor.slices(3))["devices"]
    assert [(device["id"], device["kind"]) for device in devices] == [(i, processor.kind) for i in range(3)]
    for device in devices:
        assert device["name"]
        assert 0 < device["free_bytes"] <= device["total_bytes"]
        assert isinstance(device["nvidia_smi_index"], int) == (processor.kind == "cuda")


def test_devices_as_a_table(tandem, processor):
    (device,) = tandem.json("devices", processor.single)["devices"]
    heading, row = tandem.run("devices", processor.single).stdout.splitlines()
    assert heading.split() == ["Device", "nvidia-smi", "Total", "Free", "Name"]
    assert re.match(rf"{processor.one_device} +(-|\d+)( +[\d.]+ [MGT]iB){{2}} +{re.escape(device['name'])}", row)


def test_plan_needs_no_weights(tandem, configs):
    plan = tandem.plan(configs, "--hardware=8GiB,4GiB", "--mode=shard")
    assert (plan["fits"], plan["groups"]) == (True, [[0, 1]])
    assert set(plan["device_map"].values()) == {0, 1}
    assert plan["seconds_per_image"] > 0
    assert [(device["id"], device["limit_bytes"]) for device in plan["devices"]] == [(0, 8 * GIB), (1, 4 * GIB)]
    for device in plan["devices"]:
        assert 0 < device["resident_weight_bytes"] < device["planned_bytes"] <= device["limit_bytes"]
        assert device["streamed_bytes_per_step"] == 0
    assert tandem.files() == []
    assert "safetensors" in tandem.error(*configs.arguments(), CPU.single)


def test_plan_shows_a_bar_for_each_card_and_its_reason(tandem, configs):
    text = tandem.run("plan", *configs.arguments(), "--hardware=rtx3060,rtx4090", "--mode=shard").stdout
    assert re.findall(r"^Device \d: (.*)\n +[█▓░]{10,} .* of .*GiB", text, re.MULTILINE) == ["RTX 3060", "RTX 4090"]
    assert "Devices 0, 1: the denoiser in" in text


def test_plan_names_an_unknown_card(tandem):
    result = tandem.run("plan", *QUICK.arguments(), "--hardware=voodoo2", status=BAD_INPUT)
    assert result.stdout == ""
    assert re.search("voodoo2.*RTX 3060", result.stderr)


def test_plan_is_what_generate_does(tandem, processor):
    options = [processor.slices(2), "--mode=shard", "--max-memory=1GiB"]
    planned, reported = tandem.plan(TINY, *options)["devices"], tandem.draw(TINY, *options).report["devices"]
    after_running = {"peak_bytes": None, "kernels": None}
    assert [device | after_running for device in planned] == [device | after_running for device in reported]


@pytest.mark.parametrize("size", ["1024x1024", "2048x2048"])
def test_sdxl_puts_a_second_equal_card_to_work(tandem, sdxl, size):
    plan = tandem.json("plan", sdxl, "--hardware=8GiB,8GiB", f"--size={size}")
    assert all(device["planned_bytes"] <= 8 * GIB for device in plan["devices"])
    assert plan["groups"] == [[0, 1]], plan["reasons"]


def test_sdxl_on_two_4_gib_cards_streams_nothing(tandem, sdxl):
    devices = tandem.json("plan", sdxl, "--hardware=4GiB,4GiB", "--mode=shard")["devices"]
    assert [device["streamed_bytes_per_step"] for device in devices] == [0, 0]


def test_sdxl_refusal_gives_a_cap_and_a_size_that_fit(tandem, sdxl):
    plan = ["plan", sdxl, "--max-memory=cpu=64GiB"]
    refusal = tandem.json(*plan, "--hardware=2GiB", "--size=4096x4096", status=DOES_NOT_FIT)
    assert not refusal["fits"]
    assert tandem.json(*plan, f"--hardware={refusal['minimum_bytes']}", "--size=4096x4096")["fits"]
    assert tandem.json(*plan, "--hardware=2GiB", f"--size={refusal['largest_size']}")["fits"]


def test_bench_compares_one_device_with_two(tandem):
    rows = tandem.json("bench", *TINY.arguments(), CPU.slices(2), "--runs=2")["results"]
    devices = {row["name"]: row["devices"] for row in rows}
    assert devices == {"one card": [0], "replicas": [0, 1], "shards": [0, 1], "rows": [0, 1], "auto": [0, 1]}
    for row in rows:
        assert row["fits"]
        assert min(row["one_image_seconds"], row["five_images_seconds"], row["peak_bytes"]) > 0
        fastest, slowest = row["one_image_runs"]
        assert fastest <= row["one_image_seconds"] <= slowest
        assert re.fullmatch(r"\d+x\d+", row["largest_size"])
    assert tandem.files() == []
