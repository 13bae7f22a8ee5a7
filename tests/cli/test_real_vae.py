"""SDXL's own VAE, from the hub, on a photograph. The first run downloads 335 MB into .cache/hub."""

import os
from urllib.request import urlopen

import numpy as np
import pytest
from checkpoints import DATA, ROOT
from pictures import TINY, assert_near, read_picture
from serving import png_of

NAME = "stabilityai/sdxl-vae"
CACHE = ROOT / ".cache/hub"
FOLDER = DATA / "real_vae"
LEAST_DB = {"cpu": 70, "cuda": 52}


@pytest.fixture(scope="module")
def hub_settings():
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    settings = {"HF_HUB_CACHE": str(CACHE), "HF_ENDPOINT": endpoint}
    if any(CACHE.glob("models--stabilityai--sdxl-vae/snapshots/*/*.safetensors")):
        return settings
    try:
        urlopen(f"{endpoint}/{NAME}/resolve/main/config.json", timeout=20).close()
    except OSError as error:
        pytest.skip(f"{NAME} is not cached, and the hub cannot be reached: {error}")
    return settings | {"HF_HUB_OFFLINE": "0"}


@pytest.fixture
def case(tandem):
    """Where a mask keeps everything, the last latents are the encoder's."""
    (tandem.folder / "black.png").write_bytes(png_of(np.zeros((192, 160))))
    return TINY.but(size="160x192", vae=NAME, image=FOLDER / "photo.png", mask="black.png", no_overlay=True)


@pytest.mark.parametrize("banded", [False, True], ids=["whole", "in bands"])
def test_a_photograph_comes_through_as_in_diffusers(tandem, processor, hub_settings, case, banded):
    tandem, options = tandem.with_environment(**hub_settings), [processor.slices(1)]
    if banded:
        options.append(f"--max-memory={tandem.minimum_bytes(case, *options)}")
    picture = tandem.draw(case, *options).picture
    assert any("in bands" in reason for reason in tandem.plan(case, *options)["reasons"]) == banded
    assert_near(picture, read_picture(FOLDER / "decoded.png"), LEAST_DB[processor.kind], "from diffusers")
    assert_near(picture, read_picture(FOLDER / "photo.png"), 25, "from the photograph")


@pytest.mark.parametrize("kernel", ["mma-128x128-fp16-sums", "mma-64x96-fp16-sums", "cudnn"])
def test_it_does_with_the_kernels_that_another_card_may_choose(tandem, gpu, hub_settings, case, kernel):
    drawing = tandem.with_environment(**hub_settings, TANDEM_CUDA_KERNEL=kernel).draw(case, gpu.single)
    assert kernel in drawing.by_device("kernels")[0]
    assert_near(drawing.picture, read_picture(FOLDER / "decoded.png"), LEAST_DB["cuda"], "from diffusers")
