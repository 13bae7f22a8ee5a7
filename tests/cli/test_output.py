"""What `tandem generate` leaves behind: file names, stdout, the report and the PNG's parameters."""

import numpy as np
import pytest
from pictures import TINY, read_picture
from PIL import Image
from program import CPU


def generate(tandem, *options):
    return tandem.run("generate", *TINY.arguments(), CPU.single, *options)


def parameters(path):
    with Image.open(path) as image:
        return image.text["parameters"]


@pytest.mark.parametrize(
    ("options", "paths"),
    [
        pytest.param([], ["0001.png"], id="default"),
        pytest.param(["-o", "très bien.png"], ["très bien.png"], id="file"),
        pytest.param(["-o", "new/deep/OUT.PNG"], ["new/deep/OUT.PNG"], id="file-in-new-folders"),
        pytest.param(["-o", "out.png", "--count=2"], ["out-0001.png", "out-0002.png"], id="file-for-several"),
        pytest.param(["-o", "out", "--count=2"], ["out/0001.png", "out/0002.png"], id="folder"),
        pytest.param(["-o", "v1.5/"], ["v1.5/0001.png"], id="folder-with-a-dot"),
    ],
)
def test_stdout_lists_exactly_the_files_written(tandem, options, paths):
    assert generate(tandem, *options).stdout == "".join(f"{path}\n" for path in paths)
    assert tandem.files() == paths


def test_automatic_names_never_overwrite(tandem):
    for name in ("0001.png", "0003.png"):
        (tandem.folder / name).write_text("precious")
    assert generate(tandem, "--count=2").stdout.split() == ["0004.png", "0005.png"]
    assert [(tandem.folder / name).read_text() for name in ("0001.png", "0003.png")] == ["precious"] * 2


def test_two_runs_in_one_folder_keep_all_their_images(tandem):
    command = ["generate", *TINY.arguments(), CPU.single, "--count=3"]
    with tandem.start(*command) as first, tandem.start(*command) as second:
        paths = first.communicate()[0].split() + second.communicate()[0].split()
    assert len(paths) == 6
    assert tandem.files() == sorted(paths)


def test_a_named_file_is_replaced(tandem):
    (tandem.folder / "out.png").write_text("old")
    generate(tandem, "-o", "out.png")
    assert tandem.files() == ["out.png"]
    assert read_picture(tandem.folder / "out.png").shape == (64, 64, 3)


def test_quiet_prints_only_the_path(tandem):
    result = generate(tandem, "--quiet")
    assert (result.stdout, result.stderr) == ("0001.png\n", "")


def test_report(tandem, processor):
    report = tandem.draw(TINY, processor.slices(2), "--mode=shard", "--count=2", "-o", "out").report
    images = [(image["path"], image["seed"], image["devices"]) for image in report["images"]]
    assert images == [("out/0001.png", 7, [0, 1]), ("out/0002.png", 8, [0, 1])]
    assert all(image["seconds"] > 0 for image in report["images"])
    assert [device["id"] for device in report["devices"]] == [0, 1]
    for device in report["devices"]:
        assert 0 < device["resident_weight_bytes"] < device["peak_bytes"]


def test_a_random_seed_is_recorded_and_repeats(tandem):
    random = tandem.draw(TINY.but(seed=-1), CPU.single)
    seed = random.report["images"][0]["seed"]
    assert f"Seed: {seed}," in parameters(tandem.folder / "0001.png")
    assert np.array_equal(random.picture, tandem.draw(TINY.but(seed=seed), CPU.single).picture)


@pytest.mark.parametrize("prompt", ["a red circle", "très", "très 中 🙂"], ids=["ascii", "latin-1", "beyond"])
def test_png_holds_a1111_parameters(tandem, prompt):
    request = "--negative=blurry --size=72x64 --steps=2 --guidance=4.5 --seed=7 --sampler=euler-a --schedule=karras"
    tandem.generate(prompt, *request.split(), "--count=2", "--model=miniature", CPU.single)
    first, negative, settings = parameters(tandem.folder / "0002.png").split("\n")
    assert (first, negative) == (prompt, "Negative prompt: blurry")
    assert settings.startswith(
        "Steps: 2, Sampler: Euler a, Schedule type: Karras, CFG scale: 4.5, Seed: 8, Size: 72x64, Model: miniature, "
    )


def test_prompts_file_saved_on_windows(tandem):
    (tandem.folder / "prompts.txt").write_text("a red circle\n\nun carré\n", encoding="utf-8-sig", newline="\r\n")
    drawing = tandem.generate("--prompts=prompts.txt", *TINY.arguments()[1:], CPU.single)
    images = [
        (parameters(tandem.folder / each["path"]).split("\n")[0], each["seed"]) for each in drawing.report["images"]
    ]
    assert images == [("a red circle", 7), ("un carré", 8)]
