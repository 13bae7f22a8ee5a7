"""The packages that people call A1111 and OpenAI with, against the server."""

import base64

import pytest

webuiapi = pytest.importorskip("webuiapi")
openai = pytest.importorskip("openai")

import numpy as np  # noqa: E402
from features import INPUTS, assemble_adapters  # noqa: E402
from PIL import Image  # noqa: E402
from serving import SMALL, Server, encoded, lay_out_models, pixels, png_of  # noqa: E402

KEY = "secret"
TINY = {"prompt": SMALL["prompt"], "width": 64, "height": 64, "steps": 2, "seed": 7}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    models = lay_out_models(folder, assemble_adapters(folder / "adapters"))
    with Server(folder, f"--models-dir={models}", f"--api-key={KEY}", "--steps=2") as running:
        running.headers = {"Authorization": f"Bearer {KEY}"}
        yield running


@pytest.fixture
def a1111(server):
    return webuiapi.WebUIApi(baseurl=server.url + "/sdapi/v1", username="anyone", password=KEY)


@pytest.fixture
def images(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=KEY).images


def test_webuiapi_draws_what_the_own_api_does(server, a1111):
    result = a1111.txt2img(**TINY)
    own = {"sampler": "euler-a", "rng": "cuda", "guidance": 7, "conventions": "a1111"}
    assert (np.asarray(result.image) == server.draw(SMALL | own)).all()
    assert result.info["seed"] == 7
    assert a1111.png_info(result.image).info == result.info["infotexts"][0]
    assert a1111.txt2img(**TINY, enable_hr=True).image.size == (128, 128)


def test_webuiapi_edits(a1111):
    photo = Image.open(INPUTS / "photo.png")
    assert a1111.img2img([photo], **TINY).image.size == (64, 64)
    assert a1111.img2img([photo], mask_image=Image.open(INPUTS / "mask.png"), **TINY).image.size == photo.size


@pytest.mark.parametrize(("model", "module"), [("lines", "canny"), ("likeness", "ip-adapter_clip_sdxl")])
def test_webuiapi_controls(a1111, model, module):
    unit = webuiapi.ControlNetUnit(image=Image.open(INPUTS / "photo.png"), model=model, module=module)
    assert a1111.txt2img(**TINY, controlnet_units=[unit]).image.tobytes() != a1111.txt2img(**TINY).image.tobytes()


def test_webuiapi_lists_and_switches(a1111):
    assert [lora["name"] for lora in a1111.get_loras()] == ["ink"]
    assert "Euler a" in a1111.util_get_sampler_names()
    assert a1111.get_memory()["ram"]["total"] > 0
    a1111.util_set_model("second")
    a1111.util_wait_for_ready()
    assert a1111.util_get_current_model() == "second"
    a1111.util_set_model("miniature")


def test_openai_generates(server, images):
    reply = images.generate(model="dall-e-3", prompt="a red circle", size="256x256", n=2, output_format="webp")
    assert [pixels(image.b64_json).shape for image in reply.data] == [(256, 256, 3)] * 2
    (image,) = images.generate(prompt=SMALL["prompt"], response_format="url", extra_body=SMALL).data
    assert (pixels(server.ok("GET", image.url.removeprefix(server.url)).body) == server.draw(SMALL)).all()


def test_openai_edits_and_varies(server, images):
    photo = INPUTS / "photo.png"
    holes = np.full((114, 146, 4), 255)
    holes[:, :32, 3] = 0
    (edited,) = images.edit(image=photo, mask=("mask.png", png_of(holes)), prompt="a", extra_body=SMALL).data
    mask = base64.b64encode(png_of(255 - holes[..., 3])).decode()
    assert (pixels(edited.b64_json) == server.draw(SMALL | {"image": encoded(photo), "mask": mask})).all()
    assert pixels(images.create_variation(image=photo).data[0].b64_json).shape == (112, 144, 3), (
        "its 146x114, in multiples of 8"
    )


def test_openai_errors(server, images):
    with pytest.raises(openai.BadRequestError, match="multiple of 8"):
        images.generate(prompt="a", size="100x100")
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=server.url + "/v1", api_key="wrong").models.list()
