"""What the tests of the package share. It runs nothing."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from pictures import assert_near, read_picture
from scripts import DATA

import tandem

LEAST_DB = 60
TINY = {"width": 64, "height": 64, "num_inference_steps": 2}
# It outlasts any test that stops it.
ENDLESS = {"width": 256, "height": 256, "num_inference_steps": 900, "num_images_per_prompt": 50}


def pixels(image):
    return np.asarray(image).astype(np.int32)


def assert_as_diffusers(images, name):
    assert len(images) == len(list((DATA / "python").glob(f"{name}-*.png"))) > 0
    for index, image in enumerate(images):
        assert_near(pixels(image), read_picture(DATA / f"python/{name}-{index}.png"), LEAST_DB, f"{name} {index}")


def assert_agree(image, other):
    assert image.size == other.size
    assert np.abs(pixels(image) - pixels(other)).max() <= 1


def start_python(code, **variables):
    """A new interpreter that has the package, with pipes for its output."""
    path = f"{Path(tandem.__file__).parents[1]}:{Path(__file__).parent}:{Path(__file__).parents[1] / 'cli'}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path} | variables, **pipes)


def run_python(code, **variables):
    with start_python(code, **variables) as process:
        try:
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
    assert process.returncode == 0, stderr
    return stdout
