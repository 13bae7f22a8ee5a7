"""Tests of the node pack. Those that need ComfyUI take it from TANDEM_COMFYUI and TANDEM_COMFYUI_PYTHON."""

import os
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

pytest.register_assert_rewrite("comfy_server")

from checkpoints import DATA  # noqa: E402
from comfy_server import KEY, ComfyUI  # noqa: E402
from features import INPUTS, assemble_adapters  # noqa: E402
from PIL import Image  # noqa: E402
from program import BINARY, Tandem, environment_in  # noqa: E402
from serving import Server, lay_out_models  # noqa: E402


@pytest.fixture(scope="session")
def models_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    lay_out_models(root, assemble_adapters(root / "adapters"))
    (root / "models/checkpoints/klein").symlink_to(DATA / "families/klein")
    (root / "models/controlnet/union").symlink_to(root / "adapters/union")
    (root / "models/loras/detail.safetensors").symlink_to(DATA / "loras/loha.safetensors")
    return root


@pytest.fixture(scope="session")
def server(tmp_path_factory, models_dir):
    options = ["--devices=cpu", f"--models-dir={models_dir}"]
    running = Server(tmp_path_factory.mktemp("server"), *options, environment={"TANDEM_API_KEY": KEY})
    running.headers = {"Authorization": f"Bearer {KEY}"}
    with running:
        yield running


@pytest.fixture(scope="session")
def closed_url():
    """A port that is held, so that nothing else can answer on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    """Makes a ComfyUI for the Tandem server at an address."""
    if not os.environ.get("TANDEM_COMFYUI"):
        pytest.skip("set TANDEM_COMFYUI to ComfyUI's folder, and TANDEM_COMFYUI_PYTHON to its Python")
    checkout = Path(os.environ["TANDEM_COMFYUI"]).absolute()
    python = shutil.which(os.environ.get("TANDEM_COMFYUI_PYTHON", "python3"))
    assert python, "TANDEM_COMFYUI_PYTHON names no program"
    return lambda url: ComfyUI(checkout, Path(python).absolute(), tmp_path_factory.mktemp("comfyui"), url)


@pytest.fixture(scope="session")
def started(launch, server):
    with launch(server.url) as running:
        running.start()
        yield running


@pytest.fixture
def comfy(started, server):
    yield started
    started.use(server.url)


@pytest.fixture
def comfy_alone(launch, closed_url):
    """One that has never seen a Tandem server."""
    with launch(closed_url) as running:
        running.start()
        yield running


@pytest.fixture
def expected(models_dir, tmp_path):
    """The pictures of `tandem generate`. An option's underscores stand for dashes, and a list repeats it."""
    tandem = Tandem(BINARY, environment_in(tmp_path), tmp_path)

    def generate(prompt, **options):
        flags = [
            f"--{name.replace('_', '-')}={value}"
            for name, values in ({"model": "miniature"} | options).items()
            for value in (values if isinstance(values, list) else [values])
        ]
        return tandem.generate(prompt, "--devices=cpu", f"--models-dir={models_dir}", *flags).pictures

    return generate


@pytest.fixture
def painted(tmp_path):
    """The photo with a hole, as ComfyUI's mask editor saves it, and the same hole as white on black."""
    with Image.open(INPUTS / "photo.png") as photo:
        hole = np.zeros((photo.height, photo.width), np.uint8)
        hole[20:60, 30:110] = 255
        Image.fromarray(np.dstack([photo, 255 - hole])).save(tmp_path / "painted.png")
    Image.fromarray(hole).save(tmp_path / "hole.png")
    return tmp_path / "painted.png", tmp_path / "hole.png"
