"""A bad option gives status 2, a message with the thing, the value seen and the way out, and no output."""

import shlex

import pytest
from pictures import TINY
from program import CPU


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ("--size 1001x768", ["--size", "1001x768", "multiple of 8", "try 1000x768"]),
        ("--size 8192x8192", ["--size", "8192x8192", "4096"]),
        ("--size 0x512", ["--size", "0x512", "64"]),
        ("--size large", ["--size", "large", "1024x768"]),
        ("--steps 0", ["--steps", "1 to 1000"]),
        ("--steps 1001", ["--steps", "1001", "1 to 1000"]),
        ("--steps 2.5", ["--steps", "2.5", "whole number"]),
        ("--guidance nan", ["--guidance", "nan"]),
        ("--seed -2", ["--seed", "-2"]),
        ("--count 10001", ["--count", "10001", "10000"]),
        ("--sampler eulr", ["--sampler", "eulr", "euler"]),
        ("--precision fp64", ["--precision", "fp64", "fp32"]),
        ("--stpes 4", ["--stpes"]),
        ("--prompts prompts.txt", ["--prompts", "not both"]),
        ("-o out.jpg", ["out.jpg", "PNG"]),
        ("--devices 0,5", ["--devices", "5", "0, 1"]),
        ("--devices 1,1", ["--devices", "1", "twice"]),
        ("--link-limit fast", ["--link-limit", "fast"]),
        ("--max-memory lots", ["--max-memory", "lots"]),
        ("--max-memory=-1GiB", ["--max-memory", "-1GiB"]),
        ("--max-memory 7=1GiB", ["--max-memory", "device 7"]),
        ("--max-memory ram=1GiB", ["--max-memory", "ram=1GiB", "cpu="]),
        ("--mode shards", ["--mode", "shards", "replicate"]),
        ("--balance random", ["--balance", "random", "round-robin"]),
        ("--group-size 3", ["--group-size 3", "2 devices"]),
        ("--no-split ResNet", ["--no-split", "ResNet", "ResnetBlock2D"]),
        ("--device-map even", ["--device-map", "even", "balanced"]),
        ("--device-map absent.json", ["absent.json"]),
        ("""--device-map '{"unet": 0'""", ["--device-map", "JSON"]),
        ("""--device-map '{"unet.up_block": 1}'""", ["'unet.up_block'", "did you mean 'unet.up_blocks'"]),
        ("""--device-map '{"unet": 2}'""", ["unet", "device 2", "0, 1"]),
        ("""--device-map '{"unet": "mps"}'""", ["unet", "mps", "cuda:N"]),
        ("""--device-map '{"unet": 0}' --mode shard""", ["--device-map", "--mode"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_option(tandem, options, parts):
    message = tandem.error(TINY.prompt, "--model=miniature", CPU.slices(2), *shlex.split(options))
    for part in parts:
        assert part in message


@pytest.mark.parametrize("slices", ["cpu", "cpu:0", "cpu:17", "cpu:two", "tpu:2"])
def test_bad_slices(tandem, slices):
    assert f"--slices '{slices}'" in tandem.error(*TINY.arguments(), f"--slices={slices}")


def test_device_that_the_machine_lacks(tandem):
    assert "99" in tandem.error(*TINY.arguments(), "--devices=99")


@pytest.mark.parametrize("name", ["./absent", "nobody/nothing"])
def test_absent_model(tandem, name):
    assert name in tandem.error(*TINY.but(model=name).arguments(), CPU.single)


def test_no_prompt(tandem):
    assert "no prompt" in tandem.error("--model=miniature", CPU.single)


@pytest.mark.parametrize(
    ("prompt", "count"), [("red " * 5000, "20000 bytes"), ("7" * 5000, "5000 tokens")], ids=["bytes", "tokens"]
)
def test_prompt_too_long(tandem, prompt, count):
    message = tandem.error(prompt, "--model=miniature", CPU.single)
    assert "prompt" in message
    assert count in message


def test_bad_line_stops_a_prompts_file_before_its_first_image(tandem):
    (tandem.folder / "prompts.txt").write_text('a red circle\n{"prompt": "a square", "size": "65x64"}\n')
    message = tandem.error("--prompts=prompts.txt", "--model=miniature", CPU.single)
    assert "prompts.txt:2" in message
    assert "65x64" in message


def test_output_inside_a_file(tandem):
    (tandem.folder / "notes").touch()
    assert "notes is a file" in tandem.error(*TINY.arguments(), CPU.single, "-o", "notes/out.png")
