"""The transformer families from the files that people hold."""

import re
from pathlib import Path

import family_files
import pytest
from families import CASES, LEAST_DB, QUICK
from pictures import assert_near, decibels

Z_IMAGE, FLUX, KLEIN = QUICK
each_family = pytest.mark.parametrize("case", QUICK, ids=lambda case: case.name)
# Their types are told by these names, or for FLUX.1 by its tensors.
NAMES = {Z_IMAGE.name: "z_image_turbo_bf16", FLUX.name: "mine", KLEIN.name: "flux-2-klein-4b"}


def assert_as_diffusers(drawing, case):
    assert_near(drawing.picture, case.reference(), LEAST_DB["cpu"], case.name)


@each_family
def test_an_all_in_one_checkpoint(tandem, case):
    file = family_files.write_all_in_one(Path(case.model), tandem.folder / f"{NAMES[case.name]}.safetensors")
    drawing = tandem.draw(case.but(model=str(file)), "--devices=cpu")
    assert f"is a {'base' if case is FLUX else 'distilled'} " in drawing.log
    assert_as_diffusers(drawing, case)


@each_family
def test_comfyuis_split_files_are_found_by_their_tensors(tandem, case):
    family_files.write_split(Path(case.model), tandem.folder / "models", NAMES[case.name])
    assert_as_diffusers(tandem.draw(case.but(model=NAMES[case.name]), "--models-dir=models", "--devices=cpu"), case)


def test_a_missing_part_is_named_and_can_be_given(tandem, tmp_path_factory):
    lone = FLUX.but(model=str(family_files.write_denoiser(Path(FLUX.model), tandem.folder / "lone.safetensors")))
    assert "t5xxl" in tandem.error(*lone.arguments())
    encoders, vae = family_files.write_parts(Path(FLUX.model), tmp_path_factory.mktemp("elsewhere") / "parts")
    assert_as_diffusers(tandem.draw(lone.but(text_encoder=encoders[::-1], vae=vae), "--devices=cpu"), FLUX)


def test_a_damaged_part_is_named(tandem):
    case = Z_IMAGE
    family_files.write_split(Path(case.model), tandem.folder / "models", NAMES[case.name])
    (encoder,) = (tandem.folder / "models/text_encoders").iterdir()
    encoder.write_bytes(encoder.read_bytes()[:-100])
    error = tandem.error(*case.but(model=NAMES[case.name]).arguments(), "--models-dir=models")
    assert re.search(f"{encoder.name}.*truncated", error.partition("passed over")[2])


def test_a_file_that_does_not_say_its_type(tandem):
    case = CASES["z-image"]
    file = family_files.write_all_in_one(Path(case.model), tandem.folder / "finetune.safetensors")
    unknown = case.but(model=str(file), devices="cpu")
    assert "--steps and --guidance" in tandem.error(*unknown.arguments())
    assert_as_diffusers(tandem.draw(unknown.but(steps=8, guidance=1)), case)
    file.with_suffix(".tandem.json").write_text('{"model-type": "distilled"}')
    drawing = tandem.draw(unknown)
    assert "by its .tandem.json" in drawing.log
    assert_as_diffusers(drawing, case)
    # The base model has another shift.
    assert decibels(tandem.draw(unknown.but(model_type="base", steps=8, guidance=1)).picture, case.reference()) < 45


@each_family
@pytest.mark.parametrize(
    ("write", "least_db"),
    [(family_files.write_scaled_fp8, 55), (family_files.write_gguf, 55), (family_files.write_convrot, 38)],
    ids=["scaled fp8", "gguf", "convrot"],
)
def test_a_quantised_file_gives_the_picture_of_its_values(tandem, processor, case, write, least_db):
    """Its values are held in fp16. Those in rotated int8 are run as they are, so their inputs are rounded too."""
    models = tandem.folder / "models"
    family_files.write_parts(Path(case.model), models)
    (models / "unet").mkdir()
    suffix = "gguf" if write is family_files.write_gguf else "safetensors"
    write(Path(case.model), models / f"unet/{NAMES[case.name]}.{suffix}", twin=tandem.folder / "twin")
    expected = tandem.draw(case.but(model="./twin"), "--devices=cpu").picture
    drawing = tandem.draw(case.but(model=NAMES[case.name]), "--models-dir=models", processor.single)
    assert_near(drawing.picture, expected, min(least_db, LEAST_DB[processor.kind]), case.name)


def test_convrot_is_held_in_eight_bits(tandem):
    family_files.write_parts(Path(FLUX.model), tandem.folder / "models")
    held = []
    for write in (family_files.write_denoiser, family_files.write_convrot):
        file = write(Path(FLUX.model), tandem.folder / f"{write.__name__}.safetensors")
        plan = tandem.plan(FLUX.but(model=str(file)), "--models-dir=models", "--hardware=3060")
        held.append(plan["devices"][0]["resident_weight_bytes"])
    assert held[1] < 0.9 * held[0]


@each_family
def test_a_lora_in_a_prompts_tag(tandem, processor, case):
    """The merged weights are held in bf16, as the model's are, and the twin's in fp32."""
    (tandem.folder / "loras").mkdir()
    family_files.write_kohya_lora(
        Path(case.model), tandem.folder / "loras/style.safetensors", tandem.folder / "twin", 0.7
    )
    expected = tandem.draw(case.but(model="./twin"), "--devices=cpu").picture
    assert decibels(expected, case.reference()) < 35
    tagged = f"{case.prompt} <lora:style:0.7>"
    drawing = tandem.generate(tagged, *case.arguments()[1:], "--models-dir=.", processor.single)
    assert_near(drawing.picture, expected, min(55, LEAST_DB[processor.kind]), case.name)
