"""Z-Image, FLUX.1 and FLUX.2 klein against diffusers, alone and under every placement."""

import json
import re
import shutil

import pytest
from checkpoints import DATA, outside_file
from families import CASES, FOLDER, LEAST_DB, QUICK
from pictures import TINY, assert_near, decibels
from program import DOES_NOT_FIT

Z_IMAGE, FLUX, KLEIN = QUICK
PHOTO = DATA / "features/inputs/photo.png"
each_family = pytest.mark.parametrize("case", QUICK, ids=lambda case: case.name)


def assert_as_diffusers(picture, case, processor):
    assert_near(picture, case.reference(), LEAST_DB[processor.kind], f"{case.name} on {processor.kind}")


@pytest.mark.parametrize("name", CASES)
def test_matches_diffusers(tandem, processor, name):
    assert_as_diffusers(tandem.draw(CASES[name], processor.single).picture, CASES[name], processor)


@each_family
@pytest.mark.parametrize("mode", ["rows", "shard"])
def test_three_devices_share_an_image(tandem, processor, case, mode):
    drawing = tandem.draw(case, processor.slices(3), f"--mode={mode}")
    assert drawing.meshes == [{"cfg": 1, "rows": 3 if mode == "rows" else 1, "stages": 3 if mode == "shard" else 1}]
    assert_as_diffusers(drawing.picture, case, processor)


@pytest.mark.parametrize("name", ["z-image-cfg", "flux-schnell-cfg", "klein-cfg", "klein-references", "klein-inpaint"])
@pytest.mark.parametrize("mesh", [{"rows": 4}, {"cfg": 2, "rows": 2}, {"rows": 2, "stages": 2}], ids=str)
def test_on_a_mesh(tandem, processor, name, mesh):
    placement = json.dumps({"groups": [[0, 1, 2, 3]], "mesh": mesh})
    drawing = tandem.draw(CASES[name], processor.slices(4), f"--device-map={placement}")
    assert drawing.groups == [[0, 1, 2, 3]]
    assert_as_diffusers(drawing.picture, CASES[name], processor)


@each_family
def test_streams_in_the_least_memory(tandem, processor, case):
    one = processor.slices(1)
    drawing = tandem.draw(case, one, f"--max-memory={tandem.minimum_bytes(case, one)}")
    assert drawing.by_device("streamed_bytes_per_step")[0] > 0
    assert_as_diffusers(drawing.picture, case, processor)


@each_family
def test_an_encoder_lives_on_another_device(tandem, processor, case):
    drawing = tandem.draw(case, processor.slices(2), '--device-map={"": 0, "text_encoder": 1}')
    assert drawing.groups == [[0, 1]]
    assert_as_diffusers(drawing.picture, case, processor)


@each_family
@pytest.mark.parametrize(("precision", "least_db"), [("fp16", 45), ("int8", 33), ("fp8", 25)])
def test_each_precision_alone_and_by_rows(tandem, processor, case, precision, least_db):
    tandem.needs_precision(precision, processor)
    for options in ([processor.single], [processor.slices(2), "--mode=rows"]):
        assert_near(tandem.draw(case.but(precision=precision), *options).picture, case.reference(), least_db, precision)


@each_family
def test_the_hires_pass_is_img2img_of_the_latents(tandem, case):
    # At full strength the second pass forgets the first, and A1111 gives it the seed's own noise.
    options = {"conventions": "a1111", "hires_steps": 3, "hires_strength": 1}
    enlarged = tandem.draw(case.but(size="64x64", hires_size="80x112", **options), "--slices=cpu:2", "--mode=rows")
    assert_near(enlarged.picture, case.reference(), LEAST_DB["cpu"], "a hires pass")


@each_family
def test_prompts_are_prose(tandem, case):
    prompt = '{"style": "ink", "sky": [red:blue:0.5]} (rain:900) [sun|moon] BREAK'
    drawn, literal = (tandem.generate(prompt, *case.arguments()[1:], *more).picture for more in ([], ["--literal"]))
    assert (drawn == literal).all()
    assert decibels(drawn, case.reference()) < 45


@each_family
def test_a_prompt_that_is_cut_gets_a_warning(tandem, case):
    run = tandem.generate("a cat " * 300, *case.but(steps=1).arguments()[1:])
    assert "reads only the first" in run.report["images"][0]["warnings"][0]


@each_family
def test_the_size_that_a_refusal_offers_fits(tandem, case):
    options = ["--slices=cpu:1", f"--max-memory={tandem.minimum_bytes(case.but(size='608x416'), '--slices=cpu:1')}"]
    message = tandem.run("generate", *case.but(size="2432x1664").arguments(), *options, status=DOES_NOT_FIT).stderr
    (size,) = re.findall(r"largest size that fits is (\d+x\d+)", message)
    assert tandem.plan(case.but(size=size), *options)["groups"]


@each_family
def test_plans_from_the_configs_alone(tandem, case, tmp_path):
    shutil.copytree(case.model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors*"))
    plans = [tandem.plan(each, "--hardware=2x3060") for each in (case, case.but(model=str(tmp_path / "bare")))]
    assert plans[0]["devices"] == plans[1]["devices"]


def test_a_much_slower_card_still_takes_a_band(tandem):
    plan = tandem.json(
        "plan", "--model", outside_file("families/FLUX.1-dev"), "--hardware=4090,3060", "--max-memory=cpu=64GiB"
    )
    assert plan["mesh"]["rows"] == 2


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (FLUX.but(size="88x64"), "multiple of 16; try 96x64"),
        (KLEIN.but(hires_size="136x128"), "hires-size 136x128"),
        (FLUX.but(reference=PHOTO), "FLUX.1 takes no reference"),
        (TINY.but(reference=PHOTO), "SDXL takes no reference"),
        (TINY.but(model_type="base"), "model-type is for FLUX and Z-Image"),
        (Z_IMAGE.but(refiner="miniature"), "Z-Image takes no refiner"),
        (TINY.but(refiner=FOLDER / "klein"), "cannot refine"),
        (KLEIN.but(clip_skip=3), "takes no clip-skip"),
        (FLUX.but(prediction="v"), "takes no prediction"),
        (FLUX.but(controlnet=DATA / "adapters/controlnet-small", control_image=PHOTO), "FLUX.1 takes no ControlNet"),
        (Z_IMAGE.but(schedule="ays"), "ays"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_a_family_cannot_take_is_refused_by_name(tandem, case, words):
    assert words in tandem.error(*case.arguments())
