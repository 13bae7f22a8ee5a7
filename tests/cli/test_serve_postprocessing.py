"""Upscalers, the detailer, wildcards, variations and grids through the server's APIs."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from checkpoints import DATA
from features import INPUTS
from pictures import TINY, assert_near, read_picture
from PIL import Image
from serving import Server, encoded, pixels, request_for

UPSCALERS = DATA / "upscalers"
PHOTO = UPSCALERS / "photo.png"
CROWD = DATA / "detailer/crowd.png"
BODY = {"prompt": "a red circle", "width": 64, "height": 64, "steps": 2, "seed": 7}
AS_A1111 = TINY.but(steps=2, conventions="a1111", rng="cuda")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for source in (UPSCALERS / "ESRGAN", DATA / "detailer/adetailer"):
        shutil.copytree(source, root / source.name)
    (root / "wildcards").mkdir()
    (root / "wildcards/colour.txt").write_text("red\ngreen\nblue\n")
    return root


@pytest.fixture(scope="module")
def server(tmp_path_factory, folder):
    with Server(tmp_path_factory.mktemp("server"), f"--models-dir={folder}") as running:
        yield running


@pytest.fixture
def command(tandem, folder):
    return lambda case: tandem.draw(case, f"--models-dir={folder}", "--devices=cpu").picture


def a1111(server, route, body):
    reply = server.post(f"/sdapi/v1/{route}", body)
    return [pixels(base64.b64decode(image)) for image in reply["images"]], json.loads(reply["info"])


def test_a_job_goes_through_every_pass_as_the_command_does(server, command):
    case = TINY.but(steps=3, hires_scale=1.5, hires_upscaler="2x-Blind", detailer=True, upscale=2, redraw=0.5)
    assert_near(server.draw(request_for(case)), command(case), 55, "from the command")


def test_progress_never_falls_between_passes_and_tiles(server):
    with server.events() as events:
        server.submit(request_for(TINY.but(steps=4, upscale=2, upscaler="2x-Blind", redraw=0.5, tile_size=64)))
        done = []
        for name, value in events:
            if name == "job" and value["finished"]:
                break
            done += [value["done"]] if name == "progress" else []
    assert done == sorted(done)
    assert done[-1] > 4


def test_each_image_has_its_own_wildcards_and_keeps_them(server):
    job = server.ended(server.submit(request_for(TINY) | {"prompt": "a __colour__ circle", "count": 12}))
    assert job["request"]["prompt"] == "a __colour__ circle"
    assert {image["request"]["prompt"] for image in job["images"]} == {
        f"a {c} circle" for c in ("red", "green", "blue")
    }


def test_a_grid_has_an_image_for_each_cell_and_a_sheet(server, command):
    job = server.ended(server.submit(request_for(TINY) | {"grid": ["steps=1,2", {"axis": "guidance=2,3,4"}]}))
    assert [(image["request"]["steps"], image["request"]["guidance"]) for image in job["images"]] == [
        (steps, guidance) for guidance in (2, 3, 4) for steps in (1, 2)
    ]
    assert_near(server.pictures(job["id"])[3], command(TINY.but(steps=2, guidance=3)), 55, "a cell")
    sheet = Image.open(io.BytesIO(server.call("GET", job["sheet"]).body))
    assert sheet.width > 2 * 64
    assert sheet.height > 3 * 64
    assert server.call("GET", job["sheet"].replace(job["id"], server.submit(request_for(TINY)))).status == 404


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grid": f"image={PHOTO}"}, "cannot vary image"),
        ({"grid": f"model={DATA / 'second'}"}, "among those listed"),
        ({"prompt": "__color__"}, "did you mean 'colour'"),
        ({"upscale": 2, "upscaler": str(UPSCALERS / "ESRGAN/2x-Blind.safetensors")}, "among those listed"),
    ],
)
def test_a_job_names_no_path_and_nothing_unknown(server, fields, message):
    reply = server.call("POST", "/api/v1/jobs", request_for(TINY) | fields)
    assert reply.status in (400, 404)
    assert message in reply.error[2]


def test_a_picture_gives_back_the_settings_of_its_passes(server):
    fields = {
        "steps": 3,
        "hires-size": "96x96",
        "hires-upscaler": "2x-Blind",
        "detailer": True,
        "detailer-prompt": "a: b, c",
        "upscale": 1.5,
        "upscaler": "Lanczos",
        "redraw": 0.5,
        "variation-strength": 0.25,
        "variation-seed": 4,
    }
    job = server.ended(server.submit(request_for(TINY) | fields))
    restored = server.post("/api/v1/parameters", server.call("GET", job["images"][0]["url"]).body)
    assert restored["warnings"] == []
    assert fields.items() <= restored["request"].items()
    assert np.array_equal(server.draw(restored["request"]), server.pictures(job["id"])[0])


def test_a1111_lists_the_upscalers_and_enlarges_a_picture(server):
    assert [each["name"] for each in server.get("/sdapi/v1/upscalers")] == ["None", "Lanczos", "2x-Blind", "4x-Sharp"]

    def enlarged(**body):
        return pixels(
            base64.b64decode(server.post("/sdapi/v1/extra-single-image", {"image": encoded(PHOTO)} | body)["image"])
        )

    assert_near(enlarged(upscaler_1="4x-Sharp", upscaling_resize=4), read_picture(UPSCALERS / "4x-Sharp.png"), 70, "4x")
    assert enlarged(resize_mode=1, upscaling_resize_w=81, upscaling_resize_h=105).shape == (105, 81, 3)
    refused = server.call("POST", "/sdapi/v1/extra-single-image", {"image": encoded(PHOTO), "gfpgan_visibility": 1})
    assert "face restoration" in refused.body.decode()


def test_a1111s_hires_upscaler_and_subseeds(server, command):
    fields = {
        "enable_hr": True,
        "hr_scale": 2,
        "hr_upscaler": "2x-Blind",
        "denoising_strength": 0.5,
        "subseed": 4,
        "subseed_strength": 0.2,
    }
    pictures, info = a1111(server, "txt2img", BODY | fields | {"batch_size": 2})
    assert (info["all_seeds"], info["all_subseeds"]) == ([7, 7], [4, 5])
    case = AS_A1111.but(
        hires_scale=2, hires_upscaler="2x-Blind", hires_strength=0.5, variation_seed=5, variation_strength=0.2
    )
    assert_near(pictures[1], command(case), 55, "from the command")


def test_adetailers_basic_fields(server, command):
    unit = {
        "ad_model": "face_yolov8n.pt",
        "ad_prompt": "a green square",
        "ad_denoising_strength": 0.6,
        "ad_mask_k": 2,
        "ad_dilate_erode": 8,
        "ad_mask_blur": 2,
        "ad_confidence": 0.6,
        "ad_use_steps": True,
        "ad_steps": 3,
    }
    body = BODY | {"init_images": [encoded(CROWD)], "width": 640, "height": 640}
    (picture,), _ = a1111(
        server,
        "img2img",
        body | {"alwayson_scripts": {"ADetailer": {"args": [True, True, unit, {"ad_model": "None"}]}}},
    )
    case = AS_A1111.but(
        size=None,
        image=CROWD,
        strength=0,
        detailer=True,
        detailer_prompt="a green square",
        detailer_strength=0.6,
        detailer_faces=2,
        detailer_dilation=8,
        detailer_blur=2,
        detailer_confidence=0.6,
        detailer_steps=3,
    )
    assert_near(picture, command(case), 55, "from the command")
    hands = server.call(
        "POST",
        "/sdapi/v1/txt2img",
        BODY | {"alwayson_scripts": {"ADetailer": {"args": [{"ad_model": "hand_yolov8n.pt"}]}}},
    )
    assert "hand_yolov8n.pt" in hands.body.decode()
    assert hands.status >= 400


def test_a_job_that_is_cancelled_between_its_passes_leaves_the_server_working(server):
    id = server.running(server.submit(request_for(TINY) | {"steps": 200, "upscale": 8, "redraw": 1, "tile-size": 64}))
    server.post(f"/api/v1/jobs/{id}/cancel")
    assert server.ended(id)["status"] == "cancelled"
    assert server.draw(request_for(TINY)).shape == (64, 64, 3)


def test_a_worker_gets_the_prompt_as_expanded_and_finds_its_own_upscaler(cluster, folder, command):
    server = cluster.serve(f"--models-dir={folder}")
    cluster.join("only", f"--models-dir={folder}")
    case = TINY.but(upscale=2, upscaler="2x-Blind")
    case.prompt = "a __colour__ circle"
    assert_near(server.draw(request_for(case)), command(case), 55, "from the command")


def test_lanczos_alone_needs_no_prompt_and_troubles_no_engine(server):
    before = server.log.read_text().count("warning")
    picture = server.draw({"image": encoded(PHOTO), "strength": 0, "upscale": 2})
    assert picture.shape[0] == 2 * read_picture(PHOTO).shape[0]
    assert server.log.read_text().count("warning") == before


@pytest.mark.parametrize("only_masked", [False, True])
def test_the_infotext_of_inpainting_draws_it_again(server, only_masked):
    pictures = {"init_images": [encoded(INPUTS / "photo.png")], "mask": encoded(INPUTS / "mask.png")}
    mask = {"mask_blur": 2, "inpainting_fill": int(only_masked), "inpaint_full_res": only_masked}
    first = server.post("/sdapi/v1/img2img", BODY | pictures | mask | {"inpaint_full_res_padding": 6})
    again = server.post("/sdapi/v1/img2img", pictures | {"infotext": json.loads(first["info"])["infotexts"][0]})
    assert np.array_equal(pixels(first["images"][0]), pixels(again["images"][0]))
