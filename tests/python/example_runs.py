"""How each example is run: the same for it and for its twin."""

import os
import runpy
import sys
from pathlib import Path
from unittest import mock

from PIL import Image
from scripts import CIRCLE, DATA, SQUARE

EXAMPLES = Path(__file__).parents[2] / "examples"
PROMPTS = [CIRCLE, SQUARE, "a green triangle on a white background", "a white cross on a black background"]
STEPS = 6


def run_script(name, suffix, model, adapters, folder):
    arguments = {
        "device_map": [CIRCLE, f"--output={folder}/0.png"],
        "instantid": [
            *(CIRCLE, DATA / "faces/portrait.json", f"--instantid={adapters}/instantid"),
            *("--side=256", f"--output={folder}/0.png"),
        ],
        "load_balancer": [*PROMPTS, f"--output={folder}"],
    }[name]
    with mock.patch.object(sys, "argv", [name, *map(str, arguments), f"--model={model}", f"--steps={STEPS}"]):
        runpy.run_path(EXAMPLES / f"{name}{suffix}.py", run_name="__main__")
    return [Image.open(file) for file in sorted(folder.glob("*.png"))]


def run_app(suffix, model, strategy):
    """Presses Generate, and gives the page."""
    from streamlit.testing.v1 import AppTest

    with mock.patch.dict(os.environ, MODEL=str(model)):
        page = AppTest.from_file(EXAMPLES / f"app{suffix}.py", default_timeout=300).run()
        page.sidebar.radio[0].set_value(strategy)
        page.slider[0].set_value(STEPS)
        page.button[0].click().run()
    assert not page.exception and not page.error
    return page
